// connect() in a sandbox completes when the destination accepts, and not before.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import net from 'node:net';
import { test } from 'node:test';

import { defer, fileScope, startListening, startManager, waitUntil } from '../harness/index.js';

const HOST = 'host.docker.internal';
const sandpit = await startManager(fileScope, {
    env: { SANDPIT_ALLOW: `${HOST}:*`, SANDPIT_POOL_SIZE: '0' },
});
const sandbox = await sandpit.createSandbox();
const openPort = await startListening(
    fileScope,
    net.createServer((socket) => socket.end('hello\n')),
);

/** Starts a server whose accept queue is full until `child.stdin` ends, so that SYNs are dropped. */
async function startStalledServer(t) {
    const code = `
        const server = net.createServer((socket) => socket.on('error', () => {}).end('late'));
        server.listen({ host: '127.0.0.1', port: 0, backlog: 1 }, () => {
            fs.writeSync(1, String(server.address().port));
            fs.readFileSync(0);
        });`;
    const child = spawn(process.execPath, ['-e', code]);
    defer(t, () => child.kill('SIGKILL'));
    const port = Number(await once(child.stdout, 'data'));
    for (let i = 0; i < 2; i++) {
        const filler = net.connect(port, '127.0.0.1').on('error', () => {});
        defer(t, () => filler.destroy());
        await once(filler, 'connect');
    }
    return { child, port };
}

/** Connects to `port`, and calls `onPending` once a later connection has overtaken that one. */
async function observeConnection(port, onPending) {
    const code = `
        import { once } from 'node:events';
        import net from 'node:net';
        const socket = net.connect(${port}, '${HOST}');
        await once(socket, 'connectionAttempt');
        await once(net.connect(${openPort}, '${HOST}').resume(), 'close');
        console.log(socket.connecting ? 'pending' : 'connected');
        socket.on('data', (data) => console.log(String(data)));
        socket.on('error', (error) => console.log(error.syscall, error.code));`;
    let hasOutput = false;
    const call = sandbox.run(
        code,
        {},
        { onprogress: ({ message }) => (hasOutput ||= /pending|connected/.test(message)) },
    );
    await waitUntil('the script reports the state of its socket', () => hasOutput);
    onPending();
    return (await call).assertOk().stdout;
}

test('a connection stays pending until the host accepts it', async (t) => {
    const { child, port } = await startStalledServer(t);
    assert.equal(await observeConnection(port, () => child.stdin.end()), 'pending\nlate\n');
});

test('a pending connection that the host refuses fails in connect()', async (t) => {
    const { child, port } = await startStalledServer(t);
    const output = await observeConnection(port, () => child.kill('SIGKILL'));
    assert.equal(output, 'pending\nconnect ECONNREFUSED\n');
});

test('a blocking connect() waits too', async (t) => {
    const { port } = await startStalledServer(t);
    const output = await sandbox.getOutput([
        `bash -c 'cat </dev/tcp/${HOST}/${openPort}'`,
        `timeout 0.5 bash -c ': </dev/tcp/${HOST}/${port}'; echo $?`,
    ]);
    assert.equal(output, 'hello\n\n124');
});

test('concurrent connections, and one from an IPv6 socket, each get their data', async () => {
    const reply = await sandbox.run(`
        import { lookup } from 'node:dns/promises';
        import net from 'node:net';
        import { text } from 'node:stream/consumers';
        const { address } = await lookup('${HOST}');
        const hosts = [...Array(300).fill(address), '::ffff:' + address];
        const texts = await Promise.all(hosts.map((host) => text(net.connect(${openPort}, host))));
        console.log(texts.filter((received) => received === 'hello\\n').length);
    `);
    assert.equal(reply.assertOk().json, 301);
});
