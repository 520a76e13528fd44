// Engines whose containers have a low file descriptor limit.

import assert from 'node:assert/strict';
import http from 'node:http';
import net from 'node:net';
import { json } from 'node:stream/consumers';
import { test } from 'node:test';

import { engineHost } from '../harness/docker.js';
import { startEngineProxy } from '../harness/engine-proxy.js';
import { startListening, startManager } from '../harness/index.js';

/** Creates a sandbox whose `nofile` limits are `Soft` and `Hard`. */
async function startSandbox(t, Soft, Hard) {
    async function createContainer(request, response) {
        const config = await json(request);
        config.HostConfig.Ulimits?.push({ Name: 'nofile', Soft, Hard });
        const options = {
            socketPath: engineHost.replace('unix://', ''),
            path: request.url.replace(/^\/v[\d.]+/, ''),
            method: 'POST',
            headers: { 'content-type': 'application/json' },
        };
        http.request(options, (engineResponse) =>
            engineResponse.pipe(
                response.writeHead(engineResponse.statusCode, engineResponse.headers),
            ),
        ).end(JSON.stringify(config));
    }
    const intercept = (request, response) =>
        /containers\/create/.test(request.url) && createContainer(request, response);
    const env = {
        DOCKER_HOST: (await startEngineProxy(t, { intercept })).host,
        SANDPIT_POOL_SIZE: '0',
        SANDPIT_ALLOW: 'host.docker.internal:*',
        SANDPIT_DISK_LIMIT: '32m',
    };
    return (await startManager(t, { env })).createSandbox();
}

test('a low soft limit does not reduce the number of connections', async (t) => {
    const server = net.createServer((socket) => socket.write('!'));
    const port = await startListening(t, server);
    const sandbox = await startSandbox(t, 128, 4096);
    const reply = await sandbox.run(`
        import { once } from 'node:events';
        import net from 'node:net';
        for (let n = 0; n < 200; n++) await once(net.connect(${port}, 'host.docker.internal'), 'data');
        process.exit();`);
    reply.assertOk();
    assert.equal(await sandbox.getOutput('ulimit -n'), '4096');
});

test('under a low hard limit, connections leave descriptors for commands', async (t) => {
    const sandbox = await startSandbox(t, 128, 128);
    // Each process holds connections to the registry proxy's listener, which waits for a request.
    const holdConnections = `
        const { port } = new URL(process.env.npm_config_registry);
        const connect = () => require('events').once(require('net').connect(port, '127.0.0.1'), 'connect');
        Promise.all(Array.from({ length: 80 }, connect)).then(() => console.log());`;
    const reply = await sandbox.run(`
        import { spawn } from 'node:child_process';
        import { once } from 'node:events';
        for (const _ of [1, 2]) await once(spawn('node', ['-e', ${JSON.stringify(holdConnections)}]).stdout, 'data');
        process.exit();`);
    reply.assertOk();
    const words = ['a', 'b', 'c', 'd', 'e', 'f'];
    assert.deepEqual(
        await Promise.all(words.map((word) => sandbox.getOutput(`echo ${word}`))),
        words,
    );
});

test('the disk limit applies to directories that are too deep to open', async (t) => {
    const sandbox = await startSandbox(t, 128, 128);
    const reply = await sandbox.run(`
        import fs from 'node:fs';
        const directory = '/tmp/' + 'd/'.repeat(200);
        fs.mkdirSync(directory, { recursive: true });
        for (let i = 0; i < 1000; i++) {
            fs.writeFileSync(directory + i, Buffer.alloc(1e6, 1));
            await new Promise((resolve) => setTimeout(resolve, 5));
        }`);
    reply.assertFailed(/SANDPIT_DISK_LIMIT/);
});
