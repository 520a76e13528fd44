// MCP client requirements that the official servers do not exercise.

import assert from 'node:assert/strict';
import { text } from 'node:stream/consumers';
import { test } from 'node:test';

import { startCodeMode } from './codemode/index.js';
import { fileScope, serveHttp, waitUntil } from '../harness/index.js';

const makeTool = (name, extraFields) => ({
    name,
    annotations: { readOnlyHint: true },
    ...extraFields,
});
const makeTextReply = (value) => ({ result: { content: [{ type: 'text', text: value }] } });
const formatEvent = (message) => `data: ${JSON.stringify({ jsonrpc: '2.0', ...message })}\n\n`;
const startEventStream = (response) =>
    response.writeHead(200, { 'content-type': 'text/event-stream' });

const makeDiscoverHandler = (tools = {}) => ({
    'server/discover': () => ({
        result: { supportedVersions: ['2026-07-28'], capabilities: { tools } },
    }),
});

/**
 * Starts an upstream server. `methods` maps a JSON-RPC or HTTP method to a handler, which returns
 * the reply or writes the response itself.
 */
async function startUpstream(methods) {
    const receivedMethods = [];
    const { url } = await serveHttp(fileScope, async (request, response) => {
        const { id, method = request.method } = JSON.parse((await text(request)) || '{}');
        receivedMethods.push(method);
        if (!methods[method]) return response.writeHead(id ? 400 : 202).end();
        const reply = methods[method]({ id, headers: request.headers, response });
        if (response.headersSent) return;
        response.writeHead(reply.error ? 400 : 200);
        response.end(JSON.stringify({ jsonrpc: '2.0', id, ...reply }));
    });
    return {
        url,
        countRequests: (method) => receivedMethods.filter((received) => received === method).length,
    };
}

const region = { type: 'string' };
const uncachedTools = [makeTool('first')];
const disconnects = { remaining: 2 };

const servers = {
    changing: await startUpstream({
        ...makeDiscoverHandler(),
        'tools/list': () => ({
            result: { tools: [makeTool('query', { inputSchema: { properties: { region } } })] },
        }),
        'tools/call': ({ headers }) =>
            headers['mcp-param-region']
                ? makeTextReply(headers['mcp-param-region'])
                : { error: { code: -32020, message: 'no Mcp-Param-Region' } },
    }),
    uncached: await startUpstream({
        ...makeDiscoverHandler(),
        'tools/list': () => ({ result: { tools: uncachedTools, ttlMs: 0 } }),
    }),
    unsubscribed: await startUpstream({
        ...makeDiscoverHandler({ listChanged: true }),
        'subscriptions/listen': ({ response }) =>
            startEventStream(response).write(
                formatEvent({
                    method: 'notifications/subscriptions/acknowledged',
                    params: { notifications: {} },
                }),
            ),
        'tools/list': () => ({ result: { tools: uncachedTools, ttlMs: 0 } }),
    }),
    future: await startUpstream({
        'server/discover': () => ({
            error: { code: -32022, message: 'no', data: { supported: ['2099-01-01'] } },
        }),
    }),
    bigint: await startUpstream({
        ...makeDiscoverHandler(),
        'tools/list': () => ({ result: { tools: [makeTool('count')] } }),
        'tools/call': () => ({ result: { content: [], structuredContent: { atoms: 1e20 } } }),
    }),
    flaky: await startUpstream({
        initialize: () => ({
            result: { protocolVersion: '2025-11-25', capabilities: { tools: {} } },
        }),
        'tools/list': () => ({ result: { tools: [makeTool('wait')] } }),
        'tools/call'({ id, response }) {
            disconnects.id = id;
            startEventStream(response).end('id: 1\nretry: 1\ndata:\n\n');
        },
        GET({ response }) {
            if (disconnects.remaining--)
                startEventStream(response).write(':\n\n', () => response.destroy());
            else
                startEventStream(response).end(
                    formatEvent({ id: disconnects.id, ...makeTextReply('at last') }),
                );
        },
    }),
};

const entries = Object.entries(servers).map(([name, { url }]) => [name, { url }]);
const sandpit = await startCodeMode(fileScope, { mcpServers: Object.fromEntries(entries) });

test('a call with outdated parameter headers is retried with the new schema', async () => {
    const call = `changingQuery({ region: 'west' })`;
    assert.match(await sandpit.getRejection(call), /no Mcp-Param-Region/);
    assert.equal(servers.changing.countRequests('tools/call'), 2);

    region['x-mcp-header'] = 'Region';
    assert.equal(await sandpit.evaluate(`return ${call}`), 'west');
});

test('a tool list expires after ttlMs, unless the server notifies of changes', async () => {
    const listToolNames = (server) => sandpit.evaluate(`return Object.keys(tools.${server})`);
    assert.deepEqual(
        [await listToolNames('uncached'), await listToolNames('unsubscribed')],
        [['first'], ['first']],
    );
    uncachedTools.push(makeTool('second'));
    assert.deepEqual(await listToolNames('uncached'), ['first', 'second']);
    await waitUntil(
        'the declined subscription falls back to ttlMs',
        async () => (await listToolNames('unsubscribed')).length === 2,
    );
});

test('a server that supports only later revisions is not treated as legacy', async () => {
    const { warnings } = await sandpit.runScript('tools.future.a()');
    assert.match(warnings.join(), /"future".*2099-01-01.*upgrade/);
    assert.equal(servers.future.countRequests('initialize'), 0);
});

test('a reply with an integer beyond 64 bits is still matched to its request', async () => {
    assert.deepEqual(await sandpit.evaluate('return bigintCount()'), { atoms: 1e20 });
});

test('a stream is resumed after each disconnect, and its call is sent once', async () => {
    assert.equal(await sandpit.evaluate('return flakyWait()'), 'at last');
    assert.deepEqual(
        [servers.flaky.countRequests('tools/call'), servers.flaky.countRequests('GET')],
        [1, 3],
    );
});
