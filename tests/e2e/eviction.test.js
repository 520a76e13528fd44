// A full table evicts its oldest entry, and keeps the others.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { serveHttp, startManager, startServer } from '../harness/index.js';

test('the oldest ended session is evicted', async (t) => {
    const MAX_ENDED_SESSIONS = 1000;
    const server = await startServer(t, { env: { SANDPIT_POOL_SIZE: '0' } });
    const sendRequest = async (method, params, headers) => {
        const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method, params });
        const response = await server.post('a', { body, headers });
        await response.arrayBuffer();
        return response;
    };
    const sessions = [];
    for (let i = 0; i <= MAX_ENDED_SESSIONS; i++) {
        const response = await sendRequest('initialize', { protocolVersion: '2025-11-25' });
        const headers = { 'mcp-session-id': response.headers.get('mcp-session-id') };
        await (await server.fetch('a', '/mcp', { method: 'DELETE', headers })).arrayBuffer();
        sessions.push(headers);
    }
    const statuses = [];
    for (const index of [0, 1, 500, -2, -1])
        statuses.push((await sendRequest('ping', {}, sessions.at(index))).status);
    assert.deepEqual(statuses, [200, 404, 404, 404, 404]);
});

test('the least recently used host name is evicted', async (t) => {
    const MAX_NAMES = 4096;
    const { port } = await serveHttp(t, (request, response) => response.end());
    // Each name is a spelling of 127.0.0.1 with leading zeros, which resolves without a DNS server.
    const names = Array.from({ length: MAX_NAMES + 1 }, (_, index) =>
        ['177', '0', '0', '1']
            .map(
                (octet, position) =>
                    '0'.repeat(1 + (Math.floor(index / 9 ** position) % 9)) + octet,
            )
            .join('.'),
    );
    const allow = names.map((name) => `${name}:${port}`);
    const sandpit = await startManager(t, { config: { allow, poolSize: 0 } });
    const code = `
        import { resolve4 } from 'node:dns/promises';
        const isReachable = (address) => fetch('http://' + address + ':${port}').then(() => true, () => false);
        const addresses = [];
        for (const name of ${JSON.stringify(names)}) {
            addresses.push(...(await resolve4(name)));
            if (addresses.length === 100) await isReachable(addresses[0]);
        }
        const reachable = [];
        for (const index of [0, 1, 2, 2000, -2, -1]) reachable.push(await isReachable(addresses.at(index)));
        console.log(JSON.stringify(reachable));`;
    const reply = await sandpit.run(code, { timeoutMs: 120_000 });
    assert.deepEqual(reply.assertOk().json, [true, false, true, true, true, true]);
});
