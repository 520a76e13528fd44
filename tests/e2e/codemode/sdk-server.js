// Serves a toolset with the official SDK of either protocol revision. As a program it uses stdio:
//
//     node sdk-server.js legacy|modern TOOLSET [COUNT]

import { randomUUID } from 'node:crypto';
import { Readable } from 'node:stream';

import { toolsets } from './toolsets.js';

const serverInfo = { name: 'upstream', version: '1' };
const options = { capabilities: { tools: { listChanged: true } } };

const listTools = (tools) => ({ tools: tools.map((tool) => ({ ...tool, run: undefined })) });
const callTool = (tools, { params }, signal) =>
    tools.find(({ name }) => name === params.name).run(params.arguments, signal);

async function createLegacyServer(tools) {
    const { Server } = await import('@modelcontextprotocol/sdk/server/index.js');
    const types = await import('@modelcontextprotocol/sdk/types.js');
    const server = new Server(serverInfo, options);
    server.setRequestHandler(types.ListToolsRequestSchema, () => listTools(tools));
    server.setRequestHandler(types.CallToolRequestSchema, (request, { signal }) =>
        callTool(tools, request, signal),
    );
    return server;
}

async function createModernServer(tools) {
    const { Server } = await import('@modelcontextprotocol/server');
    const server = new Server(serverInfo, options);
    server.setRequestHandler('tools/list', () => listTools(tools));
    server.setRequestHandler('tools/call', (request, { mcpReq }) =>
        callTool(tools, request, mcpReq.signal),
    );
    return server;
}

/** Returns a node:http handler with sessions. Its `clearSessions` simulates a restart. */
async function createLegacyHandler(createTools) {
    const http = await import('@modelcontextprotocol/sdk/server/streamableHttp.js');
    const sessions = new Map();
    let server;
    const tools = createTools(() => server.sendToolListChanged());

    async function handleRequest(request, response) {
        const id = request.headers['mcp-session-id'];
        if (id && !sessions.has(id)) return response.writeHead(404).end();
        if (id) return sessions.get(id).handleRequest(request, response);

        const transport = new http.StreamableHTTPServerTransport({
            sessionIdGenerator: randomUUID,
            onsessioninitialized: (created) => sessions.set(created, transport),
        });
        server = await createLegacyServer(tools);
        await server.connect(transport);
        return transport.handleRequest(request, response);
    }
    return Object.assign(handleRequest, { clearSessions: () => sessions.clear() });
}

async function createModernHandler(createTools) {
    const { createMcpHandler } = await import('@modelcontextprotocol/server');
    const tools = createTools(() => handler.notify.toolsChanged());
    const handler = createMcpHandler(() => createModernServer(tools), { legacy: 'reject' });

    return async (request, response) => {
        const { method, headers } = request;
        const controller = new AbortController();
        response.on('close', () => response.writableFinished || controller.abort());
        const body = method === 'POST' ? Buffer.concat(await request.toArray()) : undefined;
        const sdkResponse = await handler.fetch(
            new Request(`http://${headers.host}/`, {
                method,
                headers,
                body,
                signal: controller.signal,
            }),
        );
        response
            .writeHead(sdkResponse.status, Object.fromEntries(sdkResponse.headers))
            .flushHeaders();
        Readable.from(sdkResponse.body ?? []).pipe(response);
    };
}

export const createHttpHandler = (revision, name) =>
    (revision === 'legacy' ? createLegacyHandler : createModernHandler)(toolsets[name]);

async function serveStdio(revision, name, count) {
    let server;
    const tools = toolsets[name](() => server.sendToolListChanged(), Number(count));
    if (revision === 'legacy') {
        const stdio = await import('@modelcontextprotocol/sdk/server/stdio.js');
        server = await createLegacyServer(tools);
        await server.connect(new stdio.StdioServerTransport());
    } else {
        const stdio = await import('@modelcontextprotocol/server/stdio');
        stdio.serveStdio(async () => (server = await createModernServer(tools)), {
            legacy: 'reject',
        });
    }
}

if (import.meta.main) await serveStdio(...process.argv.slice(2));
