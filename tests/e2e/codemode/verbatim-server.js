// A legacy server that never parses the numbers in a call. As a program it uses stdio:
//
//     node verbatim-server.js [TOOLS_FILE]
//
// `reply` returns its argument `json` as the result. Every other tool returns the text "got " and
// the JSON of its arguments.

import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';

const keepDigits = (_, value, { source }) =>
    typeof value === 'number' ? JSON.rawJSON(source) : value;

/** Returns the response to the JSON-RPC message `text`, or undefined for a notification. */
export function handleMessage(text, extraTools = []) {
    const { id, method, params } = JSON.parse(text, keepDigits);
    if (id === undefined) return undefined;
    const respond = (member) => `{"jsonrpc":"2.0","id":${JSON.stringify(id)},${member}}`;
    if (params?.name === 'reply') return respond(`"result":${params.arguments.json}`);

    const tools = [{ name: 'reply' }, { name: 'show' }, ...extraTools];
    const result = {
        initialize: { protocolVersion: '2025-06-18', capabilities: { tools: {} } },
        'tools/list': {
            tools: tools.map((tool) => ({ annotations: { readOnlyHint: true }, ...tool })),
        },
        'tools/call': {
            content: [{ type: 'text', text: `got ${JSON.stringify(params?.arguments)}` }],
        },
    }[method];
    return respond(
        result ? `"result":${JSON.stringify(result)}` : '"error":{"code":-32601,"message":"no"}',
    );
}

if (import.meta.main) {
    const tools = process.argv[2] ? JSON.parse(readFileSync(process.argv[2])) : [];
    createInterface(process.stdin).on('line', (line) => {
        const response = handleMessage(line, tools);
        if (response) console.log(response);
    });
}
