// Oversized, slow and malformed requests, while another client is served.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { describe, test } from 'node:test';

import { fileScope, startServer, waitUntil } from '../harness/index.js';
import { buildModernRequest, getTokenSecret } from '../harness/serve.js';
import { formatRequestHead, openRawConnection } from '../harness/wire.js';

const MiB = 2 ** 20;
const env = { SANDPIT_POOL_SIZE: '0' };
const server = await startServer(fileScope, { tokens: ['a', 'b'], env });
const discover = buildModernRequest('server/discover');

const formatPost = (headers, { body } = discover) =>
    formatRequestHead('POST /mcp', {
        authorization: `Bearer ${getTokenSecret('a')}`,
        'content-type': 'application/json',
        'content-length': body.length,
        ...discover.headers,
        ...headers,
    });
const chunked = formatPost({ 'content-length': undefined, 'transfer-encoding': 'chunked' });

async function assertOtherTokenIsServed(target = server) {
    assert.equal((await target.post('b', discover)).status, 200);
}

describe('a request', { concurrency: true }, () => {
    const manyHeaders = Object.fromEntries(Array.from({ length: 101 }, (_, i) => [`x-${i}`, i]));
    const cases = {
        'that is not HTTP': ['\x16\x03\x01\x02\x00', 400, /malformed HTTP\/1.1/],
        'with an unsupported HTTP version': ['GET /healthz HTTP/2.0\r\n\r\n', 400, /HTTP\/1.1`/],
        'with bare line feeds': ['GET /healthz HTTP/1.1\nHost: x\n\n', 400, /CRLF/],
        'with a folded header': ['GET /healthz HTTP/1.1\r\nA: b\r\n c\r\n\r\n', 400, /Name: value/],
        'with a space before a colon': [formatPost({ 'content-length ': 1 }), 400, /Name: value/],
        'with two lengths': [formatPost({ 'transfer-encoding': 'chunked' }), 400, /more than once/],
        'with a signed length': [formatPost({ 'content-length': '+1' }), 400, /not a number/],
        'with an unsupported transfer encoding': [
            chunked.replace('chunked', 'gzip'),
            400,
            /chunked/,
        ],
        'with an invalid chunk size': [`${chunked}-1\r\n`, 400, /its size/],
        'with a chunk longer than its size': [`${chunked}1\r\n{}\r\n`, 400, /longer than/],
        'with oversized headers': [formatPost({ x: 'x'.repeat(33_000) }), 431, /32 KiB/],
        'with too many headers': [formatPost(manyHeaders), 431, /100 headers/],
        'that declares an oversized body': [
            formatPost({ 'content-length': 128 * MiB + 1 }),
            413,
            /128 MiB/,
        ],
        'with an unsupported content type': [
            formatPost({ 'content-type': 'text/plain' }),
            415,
            /application\/json/,
        ],
        'whose headers stall': ['POST /mcp HTTP/1.1\r\nHost:', 408, /10 s/],
        'whose body stalls': [`${formatPost()}{`, 408, /KiB a second/],
    };
    for (const [name, [bytes, status, message]] of Object.entries(cases)) {
        test(`${name} gets ${status}, and its connection is closed`, async (t) => {
            const socket = await openRawConnection(t, server.url);
            socket.write(bytes, 'latin1');
            await assertOtherTokenIsServed();
            await socket.ended;
            assert.match(socket.received, RegExp(`^HTTP/1.1 ${status} `));
            assert.match(socket.received, message);
        });
    }

    test('whose body arrives too slowly gets 408', async (t) => {
        const socket = await openRawConnection(t, server.url);
        socket.write(formatPost({ 'content-length': 1000 }));
        const trickle = setInterval(() => socket.write(' '), 500);
        await socket.ended.finally(() => clearInterval(trickle));
        assert.match(socket.received, /^HTTP\/1.1 408 /);
    });

    test('that is never sent has its connection closed', async (t) => {
        const socket = await openRawConnection(t, server.url);
        await socket.ended;
        assert.equal(socket.received, '');
    });

    test('that is not JSON or not JSON-RPC gets the matching error code', async () => {
        for (const [body, code] of [
            ['{', -32700],
            ['', -32700],
            ['['.repeat(1e5), -32700],
            ['7', -32600],
            ['[]', -32600],
        ]) {
            const response = await server.post('a', { ...discover, body });
            assert.deepEqual([response.status, (await response.json()).error.code], [400, code]);
        }
    });

    test('may be chunked, expect 100-continue, or be pipelined', async (t) => {
        const socket = await openRawConnection(t, server.url);
        socket.write(formatPost({ expect: '100-continue' }));
        await socket.waitForData(/^HTTP\/1.1 100 /);
        const chunks = discover.body
            .match(/.{1,20}/g)
            .map((text) => `${text.length.toString(16)};x\r\n${text}\r\n`);
        socket.write(`${discover.body}${chunked}${chunks.join('')}0\r\nTrailer: x\r\n\r\n`);
        socket.write(formatPost({ connection: 'close' }) + discover.body);
        await socket.ended;
        assert.equal(socket.received.match(/supportedVersions/g).length, 3);
    });
});

test('batch size and id length are limited', async () => {
    const postMessage = (message, headers) =>
        server.post('a', { headers, body: JSON.stringify(message) });
    const makePing = (id) => ({ jsonrpc: '2.0', id, method: 'ping' });
    const params = { protocolVersion: '2025-03-26' };
    const opened = await postMessage({ ...makePing(0), method: 'initialize', params });
    const session = { 'mcp-session-id': opened.headers.get('mcp-session-id') };
    const makePings = (length) => Array.from({ length }, (_, i) => makePing(i));

    assert.equal((await (await postMessage(makePings(20), session)).json()).length, 20);
    assert.equal((await postMessage(makePing('x'.repeat(1024)), session)).status, 200);
    for (const [message, cause] of [
        [makePings(21), /20 messages/],
        [[JSON.parse(discover.body)], /all legacy/],
        [makePing('x'.repeat(1025)), /1 KiB/],
    ]) {
        const response = await postMessage(message, session);
        assert.equal(response.status, 400);
        assert.match(await response.text(), cause);
    }
});

test('a disconnect is detected, even with unread input after the request', async (t) => {
    const testServer = await startServer(t, { env });
    const waitForRequestCount = (count) =>
        waitUntil(
            `${count} requests are open`,
            async () => (await testServer.getMetrics('a')).sandpit_requests === count,
        );
    const listen = buildModernRequest('subscriptions/listen', { notifications: {} });
    const socket = await openRawConnection(t, testServer.url);
    socket.write(`${formatPost(listen.headers, listen)}${listen.body}\r\n`);
    await waitForRequestCount(1);
    socket.destroy();
    await waitForRequestCount(0);
});

test('an unread log blocks neither calls nor shutdown', async (t) => {
    const testServer = await startServer(t, { tokens: ['a', 'b'], env });
    testServer.child.stderr.pause();
    const call = buildModernRequest('tools/call', { name: 'x'.repeat(200) });
    for (let round = 0; round < 30; round++)
        await Promise.all(
            Array.from({ length: 50 }, async () => (await testServer.post('a', call)).text()),
        );
    testServer.user.writeConfig('invalid JSON, which logs a warning');
    await assertOtherTokenIsServed(testServer);
    testServer.child.kill();
    assert.deepEqual(await once(testServer.child, 'exit'), [0, null]);
    testServer.child.stderr.resume();
});

test('a small body with too many JSON values gets 413', async () => {
    const response = await server.post('a', { ...discover, body: `[${'{},'.repeat(MiB)}0]` });
    assert.equal(response.status, 413);
    assert.match(await response.text(), /1048576 JSON values/);
});

test('an oversized chunked body gets 413', async (t) => {
    const socket = await openRawConnection(t, server.url);
    socket.write(chunked);
    const chunk = `100000\r\n${' '.repeat(MiB)}\r\n`;
    for (let sent = 0; sent <= 128; sent++) socket.write(chunk) || (await once(socket, 'drain'));
    await socket.waitForData(/^HTTP\/1.1 413 /);
});

test('one token cannot exhaust the requests, nor unauthenticated clients the connections', async (t) => {
    const testServer = await startServer(t, { tokens: ['a', 'b'], env });
    const listen = buildModernRequest('subscriptions/listen', { notifications: {} });
    const request =
        formatPost({ ...listen.headers, accept: 'text/event-stream' }, listen) + listen.body;
    async function openConnections(count, bytes) {
        const sockets = [];
        while (sockets.length < count) {
            const batch = await Promise.all(
                Array.from({ length: 100 }, () => openRawConnection(t, testServer.url)),
            );
            if (bytes)
                await Promise.all(
                    batch.map((socket) => (socket.write(bytes), once(socket, 'data'))),
                );
            sockets.push(...batch);
        }
        return sockets;
    }

    const idleMetrics = await testServer.getMetrics('b');
    const authenticated = await openConnections(1600, request);
    const admitted = authenticated.filter(({ received }) => received.startsWith('HTTP/1.1 200'));
    assert.equal(admitted.length, 1500);
    assert.match(authenticated.at(-1).received, /^HTTP\/1.1 429 .*Retry-After.*its quota/s);

    const unauthenticated = await openConnections(2800);
    await unauthenticated[0].ended;
    await assertOtherTokenIsServed(testServer);
    assert.ok(admitted.every((socket) => !socket.destroyed));

    for (const socket of [...authenticated, ...unauthenticated]) socket.destroy();
    await waitUntil('the requests and fibers are released', async () => {
        const metrics = await testServer.getMetrics('b');
        return (
            metrics.sandpit_requests === 0 &&
            metrics.sandpit_fibers <= idleMetrics.sandpit_fibers + 2
        );
    });
});
