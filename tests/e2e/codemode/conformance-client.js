// The client that the conformance package runs: Sandpit, with the scenario's server as its
// upstream, and a script that calls that server's tools.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';

import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';

const { SANDPIT_BIN, SANDPIT_CONFIG, MCP_CONFORMANCE_SCENARIO, MCP_CONFORMANCE_CONTEXT } =
    process.env;

const config = { mcpServers: { s: { url: process.argv.at(-1) } }, approval: { never: ['*'] } };
writeFileSync(SANDPIT_CONFIG, JSON.stringify(config));

const callAllTools = `
    const samples = { string: "us-west1", number: 1, integer: 1 };
    for (const { path } of await tools.search({ query: "", limit: 100 })) {
        const { required = [], properties } = (await tools.describe.tool({ path })).inputSchema;
        const input = required.map((name) => [name, samples[properties[name].type as "string"]]);
        await (tools as any)[path](Object.fromEntries(input));
    }`;

const scripts = {
    // Validation would reject the null that this scenario suggests, so that argument is omitted.
    'http-custom-headers': `
        for (const call of data.toolCalls) {
            const input = Object.entries(call.arguments).filter(([, value]) => value !== null);
            await (tools.s as any)[call.name](Object.fromEntries(input));
        }`,
    'json-schema-2020-12-preservation': `
        const { inputSchema } = await tools.describe.tool({ path: "s.json_schema_2020_12_tool" });
        await tools.s.json_schema_echo({ schema: inputSchema });`,
    'json-schema-ref-no-deref': 'await tools.search({ query: "" })',
};

const client = new Client({ name: 'sandpit-tests', version: '1' });
await client.connect(
    new StdioClientTransport({ command: SANDPIT_BIN, args: ['mcp'], env: process.env }),
);
const { content, structuredContent } = await client.callTool({
    name: 'run',
    arguments: {
        // A script that names a server waits longer for that server to start.
        script: `/* tools.s */ ${scripts[MCP_CONFORMANCE_SCENARIO] ?? callAllTools}`,
        data: JSON.parse(MCP_CONFORMANCE_CONTEXT ?? '{}'),
    },
});
await client.close();
assert.ok(structuredContent?.success && !structuredContent.warnings, content[0].text);
