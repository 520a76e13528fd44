// MCP over stdio at the message level: input that no SDK sends, and output that SDKs hide.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { startRawSession, waitUntil, waitForContainerRemoval } from '../harness/index.js';
import { Reply } from '../harness/reply.js';

const NO_ENGINE = { DOCKER_HOST: 'unix:///nonexistent/docker.sock' };

const makeModernParams = (version = '2026-07-28') => ({
    _meta: {
        'io.modelcontextprotocol/protocolVersion': version,
        'io.modelcontextprotocol/clientCapabilities': {},
    },
});

const makeRunParams = (code) => ({ name: 'run_js_ephemeral', arguments: { code } });

test('initialize accepts each legacy revision, and otherwise offers the newest', async (t) => {
    const revisions = ['2024-11-05', '2025-03-26', '2025-06-18', '2025-11-25'];
    for (const requested of [...revisions, '1999-01-01']) {
        const session = startRawSession(t, { env: NO_ENGINE });
        const { protocolVersion, capabilities } = await session.initialize(requested);
        assert.equal(protocolVersion, revisions.includes(requested) ? requested : revisions.at(-1));
        assert.ok(capabilities.tools && capabilities.resources && capabilities.prompts);
        assert.deepEqual((await session.sendRequest('ping')).result, {});
    }
});

test('modern requests need no handshake, and their results have cache metadata', async (t) => {
    const session = startRawSession(t, { env: NO_ENGINE });
    const lists = ['tools', 'prompts', 'resources', 'resources/templates'].map(
        (prefix) => `${prefix}/list`,
    );
    for (const method of ['server/discover', ...lists]) {
        const { result } = await session.sendRequest(method, makeModernParams());
        assert.equal(result.resultType, 'complete', method);
        assert.ok(Number.isInteger(result.ttlMs), method);
        assert.match(result.cacheScope, /^(public|private)$/, method);
    }

    const { error } = await session.sendRequest('tools/list', makeModernParams('2099-01-01'));
    assert.equal(error.code, -32022);
    assert.ok(error.data.supported.includes('2026-07-28'));
    assert.equal((await session.sendRequest('initialize', makeModernParams())).error.code, -32601);
});

test('malformed input gets an error, and does not terminate the server', async (t) => {
    const session = startRawSession(t, { env: NO_ENGINE });
    await session.initialize();

    const cases = [
        ['{"jsonrpc":', -32700],
        ['not json', -32700],
        [Buffer.from([0x22, 0xff, 0xfe, 0x00, 0x22]), -32700],
        ['['.repeat(100_000), -32700],
        ['42', -32600],
        ['[]', -32600],
        [{ id: 'a', method: 7 }, -32600],
        [{ id: { nested: true }, method: 'ping' }, -32600],
        [{ id: 'b', method: 'no/such/method' }, -32601],
        [{ id: 'c', method: 'tools/call' }, -32602],
        [{ id: 'd', method: 'tools/call', params: { name: 5 } }, -32602],
        [{ id: 'e', method: 'resources/read', params: {} }, -32602],
    ];
    for (const [input, code] of cases) {
        const count = session.messages.length;
        session.send(input);
        const response = await waitUntil('a response arrives', () => session.messages[count]);
        assert.equal(response.error?.code, code, JSON.stringify(input).slice(0, 80));
    }

    session.send('');
    session.send({ method: 'notifications/unheard-of' });
    session.send({ method: 'notifications/cancelled', params: { requestId: 'nobody' } });
    assert.deepEqual((await session.sendRequest('ping')).result, {});
    assert.equal(await session.close(), 0);
});

test('a batch is answered in the revision that supports batches', async (t) => {
    const session = startRawSession(t, { env: NO_ENGINE });
    await session.initialize('2025-03-26');
    session.send(JSON.stringify(['x', 'y'].map((id) => ({ jsonrpc: '2.0', id, method: 'ping' }))));
    const responses = await waitUntil('the batch response arrives', () =>
        session.messages.find(Array.isArray),
    );
    assert.deepEqual(responses.map(({ id }) => id).sort(), ['x', 'y']);
});

test('code may contain a lone surrogate or a NUL', async (t) => {
    const session = startRawSession(t);
    await session.initialize();
    const { result } = await session.sendRequest(
        'tools/call',
        makeRunParams(`console.log('\ud83d\0'.length)`),
    );
    assert.equal(new Reply(result).assertOk().json, 2);
});

test('resource links are not sent in a revision that lacks them', async (t) => {
    const session = startRawSession(t);
    await session.initialize('2024-11-05');
    const code = `(await import('fs')).writeFileSync('big.bin', Buffer.alloc(12e6, 255))`;
    const reply = new Reply(
        (await session.sendRequest('tools/call', makeRunParams(code))).result,
    ).assertOk();
    assert.deepEqual(reply.getBlocks('resource_link'), []);
    assert.match(JSON.stringify(reply.content), /file:\/\/\S*big\.bin/);
});

test('a cancelled request gets no response, and progress is sent only on request', async (t) => {
    const session = startRawSession(t);
    await session.initialize();
    const code = `console.log((await import('os')).hostname(), 'spins'); setInterval(() => {}, 1000)`;
    const params = { ...makeRunParams(code), _meta: { progressToken: 'watched' } };
    session.send({ id: 'cancelled', method: 'tools/call', params });
    const [, name] = await waitUntil('the script runs', () =>
        session.messages
            .map((message) => message.params?.message?.match(/(\S+) spins/))
            .find(Boolean),
    );

    session.send({ method: 'notifications/cancelled', params: { requestId: 'cancelled' } });
    await waitForContainerRemoval(name);
    const count = session.messages.length;
    const next = await session.sendRequest('tools/call', makeRunParams('console.log(1)'));
    await session.close();

    assert.deepEqual(session.messages.slice(count), [next]);
    assert.ok(session.messages.every(({ id }) => id !== 'cancelled'));
});

test('a request with an integer beyond 64 bits gets a response with its id', async (t) => {
    const session = startRawSession(t, { env: NO_ENGINE });
    const params = { name: 'run_js_ephemeral', arguments: { code: '', timeoutMs: 1e19 } };
    new Reply((await session.sendRequest('tools/call', params)).result).assertFailed(/timeoutMs/);
});

test('a cancellation takes effect even if it is parsed before its large request', async (t) => {
    const session = startRawSession(t);
    const padding = `//${'x'.repeat(8 << 20)}`;
    session.send({ id: 'large', method: 'tools/call', params: makeRunParams(padding) });
    session.send({ method: 'notifications/cancelled', params: { requestId: 'large' } });
    for (let i = 0; i < 2; i++) await session.sendRequest('tools/call', makeRunParams(padding));
    assert.ok(!session.messages.some(({ id }) => id === 'large'));
});

test('an unknown cursor is rejected', async (t) => {
    const raw = startRawSession(t, { env: { SANDPIT_POOL_SIZE: '0' } });
    for (const method of ['tools/list', 'resources/list'])
        assert.equal((await raw.sendRequest(method, { cursor: 'made-up' })).error.code, -32602);
});
