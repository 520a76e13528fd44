// A minimal server on the official SDK: the baseline for start-up time.

import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';

const server = new McpServer({ name: 'minimal', version: '1' });
server.registerTool('nothing', { description: 'Does nothing.' }, () => ({ content: [] }));
await server.connect(new StdioServerTransport());
