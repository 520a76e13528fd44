// A legacy stdio server with protocol faults that the official SDK cannot produce.
//
//     node faulty-server.js FAULT [TOOLS_FILE]

import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';

const [fault, toolsFile] = process.argv.slice(2);
const printLine = (line) => process.stdout.write(`${line}\n`);
const sendMessage = (message) => printLine(JSON.stringify({ jsonrpc: '2.0', ...message }));
const makeTextResult = (value) => ({ content: [{ type: 'text', text: value }] });

const toolHandlers = {
    succeed: (id) => sendMessage({ id, result: makeTextResult('fine') }),
    logToStdout(id) {
        printLine('Listening { on: "stdio" }');
        toolHandlers.succeed(id);
    },
    sendInvalidJson: (id) => printLine(`{"jsonrpc":"2.0","id":${id},"result":{"content":[}`),
    sendOversized: (id) => sendMessage({ id, result: makeTextResult('x'.repeat(33 << 20)) }),
    sendInvalidResult: (id) => sendMessage({ id, result: 7 }),
    sendError: (id) => sendMessage({ id, error: { code: -32603, message: 'the disk is on fire' } }),
    ignoreCall() {},
};

const tools = (
    toolsFile
        ? JSON.parse(readFileSync(toolsFile))
        : Object.keys(toolHandlers).map((name) => ({ name }))
).map((tool) => ({ annotations: { readOnlyHint: true }, ...tool }));

function listTools(cursor) {
    if (fault === 'repeats-cursor') return { tools: tools.slice(0, 2), nextCursor: 'again' };
    if (fault !== 'one-a-page') return { tools };
    // The cursor of the second page is the empty string.
    const page = cursor === undefined ? 0 : cursor.length + 1;
    return { tools: [tools[page]], nextCursor: tools[page + 1] && '+'.repeat(page) };
}

const methods = {
    'server/discover'(id) {
        if (fault === 'exits-on-probe') process.exit(1);
        if (fault === 'exits-late-on-probe') methods.initialize = () => process.exit(1);
        else if (fault !== 'ignores-probe')
            sendMessage({ id, error: { code: -32601, message: 'unknown' } });
    },
    initialize: (id) =>
        sendMessage({ id, result: { protocolVersion: '2024-11-05', capabilities: { tools: {} } } }),
    'tools/list': (id, params) => sendMessage({ id, result: listTools(params.cursor) }),
    'tools/call': (id, params) =>
        toolsFile
            ? sendMessage({ id, result: makeTextResult(JSON.stringify(params)) })
            : toolHandlers[params.name](id),
};

if (fault === 'crashes') {
    console.error(`cannot log in with ${process.env.SECRET}`);
    process.exit(2);
}
createInterface(process.stdin).on('line', (line) => {
    const { id, method, params } = JSON.parse(line);
    if (fault !== 'never-answers') methods[method]?.(id, params);
});
