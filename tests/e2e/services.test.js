// Servers in a sandbox, reached from the host.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import net from 'node:net';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';

import { createClock } from '../harness/clock.js';
import {
    defer,
    fileScope,
    reserveFreePort,
    serveHttp,
    startManager,
    waitUntil,
} from '../harness/index.js';

const clock = await createClock(fileScope);
const sandpit = await startManager(fileScope, { env: clock.env });
const sandbox = await sandpit.createSandbox();

const makeServerScript = (port, body, host) => `
    import { createServer } from 'node:http';
    createServer((request, response) => { ${body} }).listen(${port}, ${JSON.stringify(host)});
`;
const makeTextServerScript = (port, text, host) =>
    makeServerScript(port, `response.end('${text}')`, host);

/** Starts the script `makeScript(port)` as a service on a free port. */
async function startService(makeScript) {
    const port = await reserveFreePort();
    return Object.assign(await sandbox.run(makeScript(port), { listenOnPort: port }), { port });
}

const fetchText = async (url) => (await fetch(url, { headers: { connection: 'close' } })).text();
const connectToUrl = (url) => net.connect(new URL(url).port, '127.0.0.1');
const listSandboxes = async () => (await sandpit.call('sandbox_list')).assertOk().text;

for (const host of [undefined, '127.0.0.1', 'localhost']) {
    test(`a server bound to ${host ?? 'every address'} gets the same port on the host`, async () => {
        const reply = await startService(
            (port) => `console.log('booting'); ${makeTextServerScript(port, 'hi', host)}`,
        );
        assert.match(reply.assertOk().stdout, /Server started in background/);
        assert.match(reply.stdout, /booting/);
        assert.ok(reply.stdout.includes(`http://127.0.0.1:${reply.port}`));
        assert.equal(await fetchText(reply.url), 'hi');
    });
}

test('a server that responds with 401 counts as ready', async () => {
    const reply = await startService((port) =>
        makeServerScript(port, 'response.writeHead(401).end()'),
    );
    assert.equal((await fetch(reply.assertOk().url)).status, 401);
});

test('a server that first probes its port, as Vite does, answers the first request', async () => {
    const reply = await startService(
        (port) => `
            const probe = (await import('node:net')).createServer().listen(${port});
            await new Promise((resolve) => setTimeout(() => probe.close(resolve), 10));
            await new Promise((resolve) => setTimeout(resolve, 200));
            ${makeTextServerScript(port, 'ready')}`,
    );
    assert.equal(await fetchText(reply.assertOk().url), 'ready');
});

test('a request waits for a service to reopen its port, and fails if that never happens', async () => {
    const body = `
        server.close();
        response.end(request.url);
        setTimeout(() => server.listen(port), request.url === '/reopen' ? 300 : 600_000);`;
    const reply = await startService(
        (port) => `const port = ${port};
            const server = (await import('node:http')).createServer((request, response) => { ${body} });
            server.listen(port);`,
    );
    for (const path of ['/reopen', '/reopen', '/close']) {
        assert.equal(await fetchText(reply.assertOk().url + path), path);
    }
    await assert.rejects(fetchText(reply.url));
});

test('a plain TCP server echoes every byte, on many connections', async () => {
    const reply = await startService(
        (port) => `(await import('net'))
            .createServer({ allowHalfOpen: true }, (s) => s.on('error', () => {}).pipe(s))
            .listen(${port})`,
    );
    const payloads = [8e6, ...Array(100).fill(1000)].map((size) => randomBytes(size));
    const echoes = payloads.map((bytes) => buffer(connectToUrl(reply.assertOk().url).end(bytes)));
    for (const [i, echo] of (await Promise.all(echoes)).entries()) {
        assert.ok(echo.equals(payloads[i]), `connection ${i}`);
    }
});

test('a WebSocket server counts as ready, and exchanges messages', async () => {
    const port = await reserveFreePort();
    const code = `import { WebSocketServer } from 'ws';
        new WebSocketServer({ port: ${port} }).on('connection', (socket) =>
            socket.on('message', (text) => socket.send('heard ' + text)))`;
    const reply = await sandbox.run(code, { dependencies: ['ws@8'], listenOnPort: port });
    const socket = new WebSocket(reply.assertOk().url.replace('http', 'ws'));
    await once(socket, 'open');
    socket.send('you');
    assert.equal((await once(socket, 'message'))[0].data, 'heard you');
    socket.close();
});

test('a command can be a service', async () => {
    const port = await reserveFreePort();
    const write = `cat > server.mjs <<'END'\n${makeTextServerScript(port, 'from a command')}\nEND`;
    const reply = await sandbox.exec([write, 'node server.mjs'], { listenOnPort: port });
    assert.equal(await fetchText(reply.assertOk().url), 'from a command');
});

test('a port given at creation is exposed before anything listens, until the sandbox stops', async () => {
    const port = await reserveFreePort();
    const exposed = await sandpit.createSandbox({ port });
    const url = `http://127.0.0.1:${port}`;
    assert.ok(exposed.reply.texts[1].includes(url));
    await assert.rejects(fetchText(url));

    const files = [{ path: 'server.mjs', content: makeTextServerScript(port, 'late') }];
    (await exposed.run('', { files })).assertOk();
    await exposed.getOutput('node server.mjs &');
    assert.equal(
        await waitUntil('the server responds', () => fetchText(url).catch(() => {})),
        'late',
    );

    (await exposed.stop()).assertOk();
    await assert.rejects(once(connectToUrl(url), 'connect'), { code: 'ECONNREFUSED' });
});

test('a privileged port works like any other', async () => {
    const reply = await sandbox.run(makeTextServerScript(80, 'eighty'), { listenOnPort: 80 });
    assert.equal(await fetchText(reply.assertOk().url), 'eighty');
});

test('new code on the same port replaces the old', async () => {
    const first = await startService(
        (port) => `process.on('SIGTERM', () => {}); ${makeTextServerScript(port, 'old')}`,
    );
    assert.equal(await fetchText(first.assertOk().url), 'old');
    const second = await sandbox.run(makeTextServerScript(first.port, 'new'), {
        listenOnPort: first.port,
    });
    assert.equal(second.assertOk().url, first.url);
    assert.equal(await fetchText(second.url), 'new');
});

test('when the host port is in use, a free one is chosen and reported', async (t) => {
    const { port } = await serveHttp(t, (request, response) => response.end('host'));
    const reply = await sandbox.run(makeTextServerScript(port, 'sandbox'), { listenOnPort: port });
    assert.equal(await fetchText(reply.assertOk().url), 'sandbox');
    assert.notEqual((await sandpit.createSandbox({ port })).reply.url, `http://127.0.0.1:${port}`);
});

test('a server that throws, exits or never listens is not reported as started', async () => {
    await sandbox.getOutput('echo safe > kept.txt');
    const tryService = async (code, args, options) =>
        sandbox.run(
            `console.log('trying'); ${code}`,
            { listenOnPort: await reserveFreePort(), ...args },
            options,
        );
    const runIdleService = (...rest) => tryService('setInterval(() => {}, 99)', ...rest);
    for (const [reply, cause] of [
        [await tryService(`throw new Error('bad config')`, { timeoutMs: 600_000 }), /bad config/],
        [await tryService('', { timeoutMs: 600_000 }), /exit|ended/],
        [await clock.forceTimeout(sandpit, 'trying', runIdleService), /listen|accept/],
    ]) {
        assert.match(reply.assertFailed(cause).stdout, /trying/);
        assert.doesNotMatch(reply.text, /Server started/);
    }
    assert.equal(await sandbox.getOutput('cat kept.txt'), 'safe');
});

test("another process on the port is not mistaken for the call's server", async () => {
    const port = await reserveFreePort();
    const files = [{ path: 'stray.mjs', content: makeTextServerScript(port, 'stray') }];
    (await sandbox.run('', { files })).assertOk();
    await sandbox.getOutput('node stray.mjs &');
    await waitUntil('the other process listens', async () => {
        const reply = await sandbox.run(`await fetch('http://127.0.0.1:${port}')`);
        return !reply.isError;
    });

    const reply = await sandbox.run(makeTextServerScript(port, 'mine'), { listenOnPort: port });
    if (reply.isError) reply.assertFailed(/EADDRINUSE|in use|taken/);
    else assert.equal(await fetchText(reply.url), 'mine');
});

test('sandbox_list shows the URL, a bounded log tail and, after a crash, the exit status', async () => {
    const body = `
        if (request.url === '/crash') process.exit(57);
        process.stdout.write('noise\\n'.repeat(1e6) + 'final line\\n', () => response.end());`;
    const reply = await startService((port) => makeServerScript(port, body));
    await fetchText(reply.assertOk().url);
    await waitUntil('the log has the final line', async () =>
        /final line/.test(await listSandboxes()),
    );
    assert.ok((await listSandboxes()).includes(reply.url));
    assert.ok((await listSandboxes()).length < 100_000);

    await assert.rejects(fetchText(`${reply.url}/crash`));
    await waitUntil('the exit status is listed', async () =>
        /exit\D*57\b/i.test(await listSandboxes()),
    );
});

test('a stalled download delays no other call', async (t) => {
    const body = `
        if (request.url === '/small') return response.end('small');
        for (let i = 0; i < 100; i++) response.write(Buffer.alloc(1e6));`;
    const { url } = (await startService((port) => makeServerScript(port, body))).assertOk();
    const stalled = connectToUrl(url);
    defer(t, () => stalled.destroy());
    stalled.write('GET /large HTTP/1.1\r\nHost: sandbox\r\n\r\n');
    await once(stalled, 'readable');

    for (let i = 0; i < 20; i++) {
        assert.equal(await fetchText(`${url}/small`), 'small');
        assert.equal(await sandbox.getOutput('echo free'), 'free');
    }
});

test('a background command that never listens times out', async () => {
    const reply = await sandbox.exec('sleep 60 &', {
        listenOnPort: await reserveFreePort(),
        timeoutMs: 300,
    });
    reply.assertFailed(/ETIMEDOUT/, /nothing listened/);
});

test('a service can wait for one that another call is starting', async () => {
    const [first, second] = [await reserveFreePort(), await reserveFreePort()];
    const afterSecond = `while (!(await fetch('http://127.0.0.1:${second}').catch(() => {})));`;
    const replies = await Promise.all([
        sandbox.run(`${afterSecond} ${makeTextServerScript(first, 'first')}`, {
            listenOnPort: first,
        }),
        sandbox.run(makeTextServerScript(second, 'second'), { listenOnPort: second }),
    ]);
    assert.deepEqual(await Promise.all(replies.map((reply) => fetchText(reply.assertOk().url))), [
        'first',
        'second',
    ]);
});

test("a file that a service writes at a script's request is reported in that script's reply", async () => {
    const port = await reserveFreePort();
    const server = `import fs from 'node:fs';
        ${makeServerScript(port, `fs.writeFileSync('ordered.txt', 'served'); response.end()`)}`;
    (await sandbox.run(server, { listenOnPort: port })).assertOk();

    const reply = await sandbox.run(`await fetch('http://localhost:${port}')`);
    assert.deepEqual(reply.assertOk().changes, { 'ordered.txt': 'created' });
    assert.equal(reply.getFile('ordered.txt').text, 'served');
});
