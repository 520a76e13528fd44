// Engine discovery, API version negotiation and engine faults.

import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { engineHost } from '../harness/docker.js';
import { startEngineProxy } from '../harness/engine-proxy.js';
import {
    createTempDir,
    inspectContainer,
    serveHttp,
    startManager,
    waitUntil,
} from '../harness/index.js';

/**
 * Returns an environment without DOCKER_HOST, whose Docker config has a context for each of
 * `hosts`.
 */
function makeContextEnv(t, currentContext, hosts) {
    const dir = createTempDir(t);
    writeFileSync(join(dir, 'config.json'), JSON.stringify({ currentContext }));
    for (const [Name, Host] of Object.entries(hosts)) {
        const meta = join(dir, 'contexts/meta', createHash('sha256').update(Name).digest('hex'));
        mkdirSync(meta, { recursive: true });
        const context = { Name, Endpoints: { docker: { Host } } };
        writeFileSync(join(meta, 'meta.json'), JSON.stringify(context));
    }
    return { DOCKER_CONFIG: dir, DOCKER_HOST: undefined };
}

async function assertRuns(sandpit) {
    assert.equal((await sandpit.run('console.log(6 * 7)')).assertOk().json, 42);
}

for (const apiMinorRange of [
    [44, 52],
    [12, 41],
]) {
    test(`an engine that accepts API 1.${apiMinorRange[0]} to 1.${apiMinorRange[1]} works`, async (t) => {
        const proxy = await startEngineProxy(t, { apiMinorRange });
        await assertRuns(await startManager(t, { env: { DOCKER_HOST: proxy.host } }));
    });
}

test('the current context selects the socket', async (t) => {
    const proxy = await startEngineProxy(t);
    await assertRuns(await startManager(t, { env: makeContextEnv(t, 'lab', { lab: proxy.host }) }));
    assert.ok(proxy.requests.some((line) => line.startsWith('POST /containers/create')));
});

test('DOCKER_HOST overrides DOCKER_CONTEXT, which overrides the current context', async (t) => {
    const hosts = { current: 'unix:///nonexistent/a.sock', chosen: 'unix:///nonexistent/b.sock' };
    const current = makeContextEnv(t, 'current', hosts);
    const chosen = { ...current, DOCKER_CONTEXT: 'chosen' };
    const explicit = { ...chosen, DOCKER_HOST: 'unix:///nonexistent/c.sock' };

    for (const [env, socket] of [
        [current, /nonexistent\/a\.sock/],
        [chosen, /nonexistent\/b\.sock/],
        [explicit, /nonexistent\/c\.sock/],
    ]) {
        const sandpit = await startManager(t, { env });
        (await sandpit.run('1')).assertFailed(socket);
    }
});

test('without an engine, tools are listed and calls fail with a hint until it starts', async (t) => {
    const socket = join(createTempDir(t), 'late.sock');
    const sandpit = await startManager(t, { env: { DOCKER_HOST: `unix://${socket}` } });
    assert.ok((await sandpit.client.listTools()).tools.length > 0);
    (await sandpit.run('1')).assertFailed(/late\.sock/, /start/i, /docker/i);

    symlinkSync(engineHost.replace('unix://', ''), socket);
    await assertRuns(sandpit);
});

test('the manager works in any directory, and never runs the docker command', async (t) => {
    const dir = createTempDir(t);
    writeFileSync(join(dir, 'docker'), `#!/bin/sh\ntouch ${dir}/ran\nexit 1\n`, { mode: 0o755 });
    await assertRuns(
        await startManager(t, { cwd: '/', env: { PATH: `${dir}:${process.env.PATH}` } }),
    );
    assert.ok(!existsSync(join(dir, 'ran')));
});

test('an error event in an HTTP 200 pull is reported with the image name', async (t) => {
    const intercept = (request, response) => {
        if (!request.url.includes('/images/create')) return false;
        const message = 'layer checksum mismatch';
        response.write(`${JSON.stringify({ status: 'Downloading', id: 'f00d' })}\r\n`);
        response.end(`${JSON.stringify({ errorDetail: { message }, error: message })}\r\n`);
        return true;
    };
    const proxy = await startEngineProxy(t, { intercept });
    const sandpit = await startManager(t, { env: { DOCKER_HOST: proxy.host } });

    const reply = await sandpit.run('1', { image: 'sandpit-local/corrupt:1' });
    reply.assertFailed(/sandpit-local\/corrupt:1/, /layer checksum mismatch/);
    await assertRuns(sandpit);
});

/** Starts an engine proxy that responds to GET /info with `info`. */
const startProxyWithInfo = (t, info) =>
    startEngineProxy(t, {
        intercept: ({ url }, response) =>
            url.endsWith('/info') && response.end(JSON.stringify(info)),
    });

test('no container starts if a limit cannot be enforced, unless it is waived', async (t) => {
    const proxy = await startProxyWithInfo(t, { MemoryLimit: true, CpuCfsQuota: true });
    const env = {
        DOCKER_HOST: proxy.host,
        SANDPIT_POOL_SIZE: '0',
        SANDPIT_WAIVED_LIMITS: 'memory',
    };
    const strict = await startManager(t, { env });
    (await strict.run('1')).assertFailed(
        /cannot limit processes/,
        /SANDPIT_WAIVED_LIMITS=processes/,
    );
    assert.ok(!proxy.requests.some((line) => line.startsWith('POST')));

    env.SANDPIT_WAIVED_LIMITS = 'memory,processes';
    const { HostConfig } = await inspectContainer(
        (await (await startManager(t, { env })).createSandbox()).id,
    );
    assert.deepEqual([HostConfig.Memory, HostConfig.PidsLimit], [512 << 20, null]);
});

test("the CPU limit is capped at the engine's CPU count", async (t) => {
    const proxy = await startProxyWithInfo(t, {
        MemoryLimit: true,
        CpuCfsQuota: true,
        PidsLimit: true,
        NCPU: 1,
    });
    const env = { DOCKER_HOST: proxy.host, SANDPIT_POOL_SIZE: '0', SANDBOX_CPU_LIMIT: '2' };
    const sandbox = await (await startManager(t, { env })).createSandbox();
    assert.equal((await inspectContainer(sandbox.id)).HostConfig.NanoCpus, 1e9);
});

test('credentials that are keyed by a URL are sent to that registry only', async (t) => {
    const logins = [];
    const intercept = ({ url, headers }, response) =>
        url.includes('/images/create') &&
        logins.push(headers['x-registry-auth']) &&
        response.writeHead(404).end();
    const DOCKER_HOST = (await startEngineProxy(t, { intercept })).host;
    const DOCKER_CONFIG = createTempDir(t);
    const auths = { 'http://127.0.0.1:50/v1/': { auth: btoa('me:secret') } };
    writeFileSync(join(DOCKER_CONFIG, 'config.json'), JSON.stringify({ auths }));
    const sandpit = await startManager(t, { env: { DOCKER_HOST, DOCKER_CONFIG } });

    for (const port of [50, 5])
        (await sandpit.run('1', { image: `127.0.0.1:${port}/a` })).assertFailed();
    const passwords = logins.map(
        (text) => text && JSON.parse(Buffer.from(text, 'base64')).password,
    );
    assert.deepEqual(passwords, ['secret', undefined]);
});

test('a dropped channel fails the call, keeps its output, and does not rerun it', async (t) => {
    const proxy = await startEngineProxy(t);
    const recordingServer = await serveHttp(t, (request, response) => response.end());
    const env = { DOCKER_HOST: proxy.host, SANDPIT_ALLOW: recordingServer.allow };
    const sandpit = await startManager(t, { env });
    const code = `await fetch("${recordingServer.sandboxUrl}"); console.log("so far"); setInterval(() => {}, 99)`;

    async function assertCallInterrupted(startCall) {
        let hasPrinted = false;
        const call = startCall({
            onprogress: ({ message }) => (hasPrinted ||= /so far/.test(message)),
        });
        await waitUntil('the script has printed', () => hasPrinted);
        proxy.dropChannels();
        const reply = (await call).assertFailed(/sandbox.*lost/i);
        assert.match(reply.texts[0], /so far/);
        assert.doesNotMatch(reply.text, /"exitCode": ?0/);
    }

    const sandbox = await sandpit.createSandbox();
    await assertCallInterrupted((options) =>
        sandbox.exec(`node --input-type=module -e '${code}'`, {}, options),
    );
    await assertCallInterrupted((options) => sandpit.run(code, {}, options));
    await assertRuns(sandpit);
    assert.equal(recordingServer.requests.length, 2);
});
