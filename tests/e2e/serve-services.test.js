// Services behind `sandpit serve`, reached by a secret URL or by CONNECT.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import net from 'node:net';
import { test } from 'node:test';

import WebSocket from 'ws';

import { startEngineProxy } from '../harness/engine-proxy.js';
import {
    createUser,
    fileScope,
    reserveFreePort,
    startServer,
    waitUntil,
} from '../harness/index.js';
import { getTokenSecret, makeTokenEntry } from '../harness/serve.js';
import { formatRequestHead, openRawConnection } from '../harness/wire.js';

const makeAppScript = (port) => `
    import http from 'node:http';
    import net from 'node:net';
    const pages = {
        '/echo': (q, s) => q.pipe(s),
        '/move': (q, s) => s.writeHead(302, { location: '/there', 'set-cookie': 'a=1; Path=/', 'alt-svc': 'clear' }).end(),
        '/events': (q, s) => { s.write('first'); s.on('close', () => globalThis.left = true); },
        '/left': (q, s) => s.end(String(globalThis.left)),
        '/cut': (q, s) => s.write('half', () => q.socket.destroy()),
        '/junk': (q) => q.socket.end('HTTP/1.1 200 OK\\r\\nX: a\\rb\\r\\n\\r\\n'),
    };
    const show = (q, s) => s.end(JSON.stringify({ url: q.url, headers: q.headers }));
    const server = http.createServer((q, s) => (pages[q.url] ?? show)(q, s));
    net.createServer((socket) => { socket.write('hello '); socket.pipe(socket); }).listen(5432);
    server.listen(${port});`;

const server = await startServer(fileScope, { tokens: ['a', 'b'] });
const sandpit = await server.connect('a');
const sandbox = await sandpit.createSandbox({ name: 'web' });
const port = await reserveFreePort();
const webSockets = `
    import { WebSocketServer } from 'ws';
    new WebSocketServer({ server }).on('connection', (peer) => peer.on('message', (m) => peer.send(m)));`;
const { url } = (
    await sandbox.run(makeAppScript(port) + webSockets, {
        listenOnPort: port,
        dependencies: ['ws@8'],
    })
).assertOk();

test('a service has a secret URL on another origin, and no port on the host', async () => {
    assert.match(url, RegExp(`^${server.servicesUrl}/[0-9a-f]{32}-${server.node}$`));
    assert.equal((await (await fetch(`${url}/a/b?c=d`)).json()).url, '/a/b?c=d');
    assert.equal((await (await fetch(`${url}?c=d`)).json()).url, '/?c=d');
    const [{ services }] = (await sandpit.call('sandbox_list')).json;
    assert.equal(services[0].url, url);

    const guessed = url.replace(/\/[0-9a-f]{32}/, `/${'0'.repeat(32)}`);
    for (const invalidUrl of [
        guessed,
        url.slice(0, -1),
        server.servicesUrl,
        `${server.servicesUrl}/mcp`,
    ])
        assert.equal((await fetch(invalidUrl)).status, 404, invalidUrl);
    assert.equal((await server.fetch('a', new URL(url).pathname)).status, 404);
    await assert.rejects(once(net.connect(port, '127.0.0.1'), 'connect'), { code: 'ECONNREFUSED' });
});

test('bodies pass intact in both directions, on a keep-alive connection', async (t) => {
    const body = randomBytes(8 << 20);
    const streamed = { body: new Blob([body]).stream(), duplex: 'half' };
    for (const init of [{ body }, streamed]) {
        const response = await fetch(`${url}/echo`, { method: 'POST', ...init });
        assert.ok(body.equals(Buffer.from(await response.arrayBuffer())));
    }
    const socket = await openRawConnection(t, url);
    const { pathname } = new URL(url);
    socket.write(
        formatRequestHead(`HEAD ${pathname}/1`) +
            formatRequestHead(`GET ${pathname}/2`) +
            formatRequestHead('GET /other'),
    );
    await socket.waitForData(/^HTTP\/1.1 200 .*\r\n\r\nHTTP\/1.1 200 .*"\/2".*HTTP\/1.1 404 /s);
});

test('a response is streamed, and the service is notified when the client disconnects', async () => {
    const reader = (await fetch(`${url}/events`)).body.getReader();
    assert.equal(Buffer.from((await reader.read()).value).toString(), 'first');
    await reader.cancel();
    await waitUntil(
        'the service has seen the disconnect',
        async () => (await (await fetch(`${url}/left`)).text()) === 'true',
    );
});

test('a WebSocket works', async () => {
    const socket = new WebSocket(url.replace('http', 'ws'));
    await once(socket, 'open');
    const message = randomBytes(1 << 20);
    socket.send(message);
    assert.ok(message.equals((await once(socket, 'message'))[0]));
    socket.close();
    await once(socket, 'close');
});

test('a truncated or malformed response is never relayed as complete', async () => {
    await assert.rejects(fetch(`${url}/cut`).then((response) => response.text()));
    const malformed = await fetch(`${url}/junk`);
    assert.equal(malformed.status, 502);
    assert.match(await malformed.text(), /sandbox_list/);
});

test('a service never receives a token, and its pages are isolated from other services', async () => {
    const getRelayedAuthorization = async (authorization) =>
        (await (await fetch(url, { headers: { authorization } })).json()).headers.authorization;
    assert.equal(await getRelayedAuthorization(`Bearer ${getTokenSecret('b')}`), undefined);
    assert.equal(await getRelayedAuthorization('Bearer its-own'), 'Bearer its-own');

    const { pathname } = new URL(url);
    const { headers } = await fetch(`${url}/move`, { redirect: 'manual' });
    assert.equal(headers.get('location'), `${pathname}/there`);
    assert.match(headers.get('set-cookie'), RegExp(`; Path=${pathname}$`));
    assert.equal(headers.get('alt-svc'), null);
    assert.match(headers.get('content-security-policy'), /^sandbox (?!.*same-origin)/);
    assert.equal((await fetch(url, { headers: { accept: 'text/html' } })).url, `${url}/`);
});

test('CONNECT tunnels plain TCP, only for the token that owns the sandbox', async (t) => {
    const makeBearerHeader = (token) => ({
        'proxy-authorization': `Bearer ${getTokenSecret(token)}`,
    });
    const basic = { 'proxy-authorization': `Basic ${btoa(`any:${getTokenSecret('a')}`)}` };
    for (const [proxyUrl, target, headers, expected] of [
        [
            server.url,
            `${sandbox.id}:5432`,
            makeBearerHeader('a'),
            /^HTTP\/1.1 200 OK\r\n\r\nhello early$/,
        ],
        [server.servicesUrl, 'web:5432', basic, /^HTTP\/1.1 200 OK\r\n\r\nhello early$/],
        [server.url, `${sandbox.id}:5432`, {}, /^HTTP\/1.1 407 /],
        [server.servicesUrl, `${sandbox.id}:5432`, makeBearerHeader('unknown'), /^HTTP\/1.1 407 /],
        [server.url, `${sandbox.id}:5432`, makeBearerHeader('b'), /^HTTP\/1.1 404 /],
        [server.url, 'web:5432', makeBearerHeader('b'), /^HTTP\/1.1 404 /],
        [
            server.url,
            new URL(server.url).host,
            makeBearerHeader('a'),
            /^HTTP\/1.1 404 .*unknown sandbox/s,
        ],
        [server.url, 'web', makeBearerHeader('a'), /^HTTP\/1.1 400 /],
    ]) {
        const socket = await openRawConnection(t, proxyUrl);
        socket.write(`${formatRequestHead(`CONNECT ${target}`, headers)}early`);
        await socket.waitForData(expected);
    }
    await server.waitForLog({ event: 'connect', token: 'a', sandbox: sandbox.id, port: 5432 });
});

test('a URL stops working when its token is revoked or its sandbox is stopped', async () => {
    const stream = await fetch(`${url}/events`);
    const call = sandbox.exec('touch begun; sleep 600', { timeoutMs: 600_000 });
    await waitUntil(
        'the command has started',
        async () => !(await sandbox.exec('test -e begun')).isError,
    );
    server.user.writeConfig({ tokens: [makeTokenEntry('b')] });
    await Promise.all([assert.rejects(stream.text()), assert.rejects(call, /revoked/)]);
    assert.equal((await fetch(url)).status, 404);
    server.user.writeConfig({ tokens: [makeTokenEntry('a')] });
    const open = await fetch(`${url}/events`);

    (await sandbox.stop()).assertOk();
    await assert.rejects(open.text());
    const recreated = await sandpit.createSandbox({ name: 'web', port });
    assert.notEqual(recreated.reply.url, url);
    assert.equal((await fetch(url)).status, 404);
    assert.equal((await fetch(recreated.reply.url)).status, 502);
});

test('with a wildcard URL, each service has its own origin, which survives a restart', async (t) => {
    const options = {
        user: createUser(t),
        env: { SANDPIT_SERVICES_URL: 'https://*.apps.example' },
    };
    const first = await startServer(t, options);
    const named = await (await first.connect('a')).createSandbox({ name: 'web' });
    const { host, pathname } = new URL(
        (await named.run(makeAppScript(80), { listenOnPort: 80 })).assertOk().url,
    );
    assert.match(host + pathname, /^[0-9a-f]{32}-[0-9a-f]{8}\.apps\.example\/$/);
    await first.close();

    const second = await startServer(t, options);
    const received = await waitUntil('the service answers', async () => {
        const socket = await openRawConnection(t, second.servicesUrl);
        socket.write(formatRequestHead('GET /move', { host, connection: 'close' }));
        await socket.ended;
        return socket.received.startsWith('HTTP/1.1 302') && socket.received;
    });
    assert.match(received, /^location: \/there\r$/m);
    assert.doesNotMatch(received, /Content-Security-Policy/);
});

test("a URL recovers after its sandbox's channel is lost, without a call from the owner", async (t) => {
    let failureCount = 0;
    const engine = await startEngineProxy(t, {
        intercept: ({ url }, response) =>
            url.includes('named') && failureCount-- > 0 && response.writeHead(500).end(),
    });
    const testServer = await startServer(t, {
        env: { DOCKER_HOST: engine.host, SANDPIT_POOL_SIZE: '0' },
    });
    const named = await (await testServer.connect('a')).createSandbox({ name: 'web' });
    const { url } = (await named.run(makeAppScript(80), { listenOnPort: 80 })).assertOk();

    failureCount = 1;
    engine.dropChannels();
    await waitUntil('the service answers', async () => (await fetch(url)).ok);
    assert.ok(failureCount < 0);
});
