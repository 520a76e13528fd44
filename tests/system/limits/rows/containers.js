import assert from 'node:assert/strict';
import { renameSync, truncateSync, writeFileSync } from 'node:fs';
import net from 'node:net';
import { join } from 'node:path';

import { createCli } from '../../../harness/cli.js';
import { startEngineProxy } from '../../../harness/engine-proxy.js';
import { startBlockingServer } from '../../../harness/blocking-server.js';
import {
    createTempDir,
    createUser,
    inspectContainer,
    runDocker,
    serveHttp,
    startListening,
    waitUntil,
} from '../../../harness/index.js';
import { openRawConnection } from '../../../harness/wire.js';
import {
    assertTakesAtLeast,
    deferToSuite,
    defineQuickCheck,
    defineSlowCheck,
    defineTimeoutCheck,
    LONG_TIMEOUT,
    makeArray,
    MiB,
} from '../table.js';

const LONG_RUN = { timeoutMs: 400_000 };

/** Starts a host server that sends one byte on each connection, and keeps the connection open. */
const startBannerServer = (t) =>
    startListening(
        t,
        net.createServer((socket) => socket.write('!')),
    );

/**
 * Starts a service in a new sandbox that opens as many connections as it can, and returns their
 * count.
 */
async function exhaustConnections(caller, port) {
    const sandbox = await caller.createSandbox();
    const code = `
        import { lookup } from 'node:dns/promises';
        import net from 'node:net';
        const { address } = await lookup('host.docker.internal');
        const tryConnect = () => new Promise((resolve) => net.connect(${port}, address)
            .on('data', () => resolve(true)).on('error', () => {}).on('close', () => resolve(false)));
        let count = 0;
        while (count < 1100 && await tryConnect()) count++;
        console.log('holds', count);
        net.createServer().listen(3000);`;
    const reply = await sandbox.run(code, { listenOnPort: 3000, ...LONG_RUN }, LONG_TIMEOUT);
    return Number(reply.assertOk().stdout.match(/holds (\d+)/)[1]);
}

/**
 * Sends `count` concurrent registry requests from a new sandbox, without waiting for the responses.
 */
/** The package names are unique, because requests for one URL share a download. */
async function floodRegistry(caller, count) {
    const sandbox = await caller.createSandbox();
    const code = `
        import net from 'node:net';
        for (let n = 0; n < ${count}; n++)
            fetch(process.env.npm_config_registry + 'slow-${sandbox.id}-' + n);
        net.createServer().listen(3000);`;
    (await sandbox.run(code, { listenOnPort: 3000 })).assertOk();
}

/**
 * Asserts that one token's sandboxes can have only `allowed` pending registry requests, and that
 * another token's request succeeds.
 */
async function assertRegistryShared(fixture, sandboxCount, allowed) {
    const respond = (_, response) => response.end('{}');
    const registry = await startBlockingServer(fixture.t, respond, ({ url }) => /slow/.test(url));
    const { a, b } = await fixture.startServer({ npm_config_registry: registry.url });
    await Promise.all(makeArray(sandboxCount, () => floodRegistry(a, 20)));
    await waitUntil('the requests are pending', () => registry.blockedRequests.length >= allowed);
    const code = `console.log((await fetch(process.env.npm_config_registry + 'fast')).status)`;
    assert.equal((await b.run(code)).assertOk().json, 200);
    assert.equal(registry.blockedRequests.length, allowed);
}

const requestTypes = (manager) =>
    manager.call('get_dependency_types', { dependencies: [{ name: 'p' }] }, LONG_TIMEOUT);

/** Checks the timeout with an engine that never responds to requests for `path`. */
const defineEngineTimeoutCheck = (path) =>
    defineTimeoutCheck(async (limit, fixture) => {
        const proxy = await startEngineProxy(fixture.t, { intercept: ({ url }) => path.test(url) });
        const manager = await fixture.startManager({
            DOCKER_HOST: proxy.host,
            SANDPIT_POOL_SIZE: '0',
        });
        const reply = await assertTakesAtLeast(limit, () =>
            manager.call('sandbox_list', {}, LONG_TIMEOUT),
        );
        reply.assertFailed(/engine|Docker/);
    });

export default {
    'A script or command': deferToSuite('e2e/limits', 'enforces the timeout'),
    Memory: deferToSuite('e2e/limits', 'enforces the memory limit'),
    "A Node process's heap": deferToSuite('e2e/heap', 'three quarters of the memory limit'),
    Disk: deferToSuite('e2e/limits', 'the disk limit applies to'),
    CPUs: defineQuickCheck(async (limit, { defaultManager }) => {
        const sandbox = await defaultManager.createSandbox();
        assert.equal((await inspectContainer(sandbox.id)).HostConfig.NanoCpus, limit * 1e9);
        (await sandbox.stop()).assertOk();
    }),
    'Processes and threads': deferToSuite('e2e/limits', 'the number of processes is limited'),
    'Scripts at once in one sandbox': defineSlowCheck(async (limit, fixture) => {
        const sandbox = await (await fixture.startManager()).createSandbox();
        const calls = makeArray(2 * limit, () => sandbox.run('', LONG_RUN, LONG_TIMEOUT));
        await Promise.any(
            calls.map(async (call) => (await call).assertFailed(RegExp(`${limit} scripts`))),
        );
        (await sandbox.stop()).assertOk();
        await Promise.all(calls);
    }),
    "An unnamed sandbox's idle time": deferToSuite('e2e/sandboxes', 'an idle sandbox expires'),
    'Deletions or conflicts in `FILES_DIR` that a notice names': defineQuickCheck(
        async (limit, fixture) => {
            const env = { FILES_DIR: createTempDir(fixture.t), SANDPIT_POOL_SIZE: '0' };
            const sandbox = await (await fixture.startManager(env)).createSandbox();
            await sandbox.getOutput(`cd files; seq ${limit + 1} | xargs touch`);
            const reply = (await sandbox.exec('rm files/*')).assertOk();
            assert.equal(reply.deletions.length, limit);
            assert.match(reply.text, /and 1 more/);
        },
    ),
    'A `FILES_DIR` that is copied': defineQuickCheck(async (limit, fixture) => {
        const FILES_DIR = createTempDir(fixture.t);
        const env = {
            FILES_DIR,
            SANDPIT_FILES_MODE: 'copy',
            SANDPIT_DISK_LIMIT: '8m',
            SANDPIT_POOL_SIZE: '0',
        };
        const manager = await fixture.startManager(env);
        const sandbox = await manager.createSandbox();
        const oversizedFile = join(createTempDir(fixture.t), 'huge');
        writeFileSync(oversizedFile, '');
        truncateSync(oversizedFile, limit + 1);
        renameSync(oversizedFile, join(FILES_DIR, 'huge'));
        (await manager.run('')).assertFailed(/FILES_DIR holds more than 4 GiB/);
        assert.match((await sandbox.exec('true')).text, /stale: FILES_DIR holds more than 4 GiB/);
        (await sandbox.exec('truncate -s 5M files/a files/b')).assertFailed(
            /b would exceed the directory's size limit/,
        );
    }),
    "Paths in a mounted `FILES_DIR` that wait for the directory's group": deferToSuite(
        'e2e/workspace',
        'only while the pending list is short',
    ),
    'Paths that are traced to their calls in one run': deferToSuite(
        'e2e/workspace',
        'too many paths',
    ),
    'Ports of a sandbox': defineSlowCheck(async (limit, { t }) => {
        const ports = makeArray(limit + 1, (n) => ['-p', `${21000 + n}`]).flat();
        (await createCli(t).runCommand(['up', ...ports])).assertFailed(RegExp(`${limit} ports`));
    }),
    'Connections to one port': defineSlowCheck(async (limit, fixture) => {
        const sandbox = await (await fixture.startManager()).createSandbox();
        const code = `import net from 'node:net';
            const server = net.createServer((socket) => {
                socket.on('error', () => {}).resume();
                server.getConnections((_, count) => socket.write(count + ' '));
            }).listen(3000);`;
        const { url } = (await sandbox.run(code, { listenOnPort: 3000 })).assertOk();
        const sockets = [];
        while (sockets.length <= limit) sockets.push(await openRawConnection(fixture.t, url));
        for (const socket of sockets.slice(0, limit)) await socket.waitForData(/\d+ /);
        await sandbox.getOutput('true');
        assert.equal(sockets[limit].received, '');
        sockets[0].destroy();
        await sockets[limit].waitForData(/\d+ /);
    }),
    "A service's closed port": deferToSuite('e2e/services', 'a request waits for a service'),
    "Node's wait for another process in the sandbox to read its output": deferToSuite(
        'e2e/output',
        'a child whose output is never read',
    ),
    'Connections out of a container': defineSlowCheck(async (limit, fixture) => {
        assert.equal(
            await exhaustConnections(
                await fixture.startManager(),
                await startBannerServer(fixture.t),
            ),
            limit,
        );
    }),
    'Connections out of all containers': defineSlowCheck(async (limit, fixture) => {
        const port = await startBannerServer(fixture.t);
        const { a, b } = await fixture.startServer();
        const connectionCount =
            (await exhaustConnections(a, port)) +
            (await exhaustConnections(a, port)) +
            (await exhaustConnections(a, port));
        assert.equal(connectionCount, limit / 2 + 32);
        assert.equal(await exhaustConnections(b, port), (limit - connectionCount) / 2);
    }),
    'Resolved host names of a container': deferToSuite('e2e/eviction', 'used host name is evicted'),
    'Registry requests of a container at once': defineSlowCheck((limit, fixture) =>
        assertRegistryShared(fixture, 1, limit),
    ),
    'Registry requests of all containers at once': defineSlowCheck((limit, fixture) =>
        assertRegistryShared(fixture, 5, limit / 2),
    ),
    'An install': defineSlowCheck(async (_, fixture) => {
        const { url } = await startBlockingServer(fixture.t);
        const manager = await fixture.startManager({
            npm_config_registry: url,
            SANDPIT_INSTALL_TIMEOUT: '2s',
        });
        const reply = await assertTakesAtLeast(2000, () =>
            manager.run('', { dependencies: ['p'] }),
        );
        reply.assertFailed(/timed out.*2 s.*SANDPIT_INSTALL_TIMEOUT/);
    }),
    'A download from the registry': defineSlowCheck(async (limit, fixture) => {
        const { url } = await serveHttp(fixture.t, (_, response) => {
            const chunk = Buffer.alloc(MiB, ' ');
            makeArray(limit / MiB, () => response.write(chunk));
            response.end(' ');
        });
        const manager = await fixture.startManager(
            { npm_config_registry: url },
            { user: createUser(fixture.t) },
        );
        (await requestTypes(manager)).assertFailed(/larger than 512 MiB/);
    }),
    'Inactivity of the registry': defineTimeoutCheck(async (limit, fixture) => {
        const { url } = await startBlockingServer(fixture.t);
        const manager = await fixture.startManager({
            npm_config_registry: url,
            SANDPIT_POOL_SIZE: '0',
        });
        (await assertTakesAtLeast(limit, () => requestTypes(manager))).assertFailed(/registry/);
    }),
    'Waiting for `Retry-After` in one registry request': deferToSuite(
        'e2e/registry-failures',
        'after a registry failure is not stored',
    ),
    'A stall of the registry, if an expired set is stored': deferToSuite(
        'e2e/registry-failures',
        'if the registry does not respond',
    ),
    'Downloads that continue after their calls ended': defineSlowCheck(async (limit, fixture) => {
        const { url, blockedRequests } = await startBlockingServer(fixture.t);
        const manager = await fixture.startManager({ npm_config_registry: url });
        for (let n = 0; n <= limit; n++) {
            const controller = new AbortController();
            const args = { dependencies: [{ name: `p${n}` }] };
            const call = manager.call('get_dependency_types', args, { signal: controller.signal });
            await waitUntil('the download has begun', () => blockedRequests.length > n);
            controller.abort();
            await assert.rejects(call);
        }
        const countOpen = () => blockedRequests.filter(([{ socket }]) => !socket.destroyed).length;
        await waitUntil('one download is cancelled', () => countOpen() === limit);
    }),
    'An audit request': deferToSuite('e2e/package-managers', 'an oversized audit request'),
    "The engine's first response": defineEngineTimeoutCheck(/_ping/),
    'Any other response of the engine': defineEngineTimeoutCheck(/containers\/json/),
    'Inactivity of a pull': defineTimeoutCheck(async (limit, fixture) => {
        async function assertPullTimesOut(startResponse) {
            const intercept = ({ url }, response) =>
                /images\/create/.test(url) && (startResponse(response), true);
            const proxy = await startEngineProxy(fixture.t, { intercept });
            const manager = await fixture.startManager({
                DOCKER_HOST: proxy.host,
                SANDPIT_POOL_SIZE: '0',
            });
            const image = 'localhost/absent';
            const reply = await assertTakesAtLeast(limit, () =>
                manager.run('', { image }, LONG_TIMEOUT),
            );
            reply.assertFailed(/absent timed out after 5 minutes without progress/);
        }
        await Promise.all([
            assertPullTimesOut(() => {}),
            assertPullTimesOut((response) => response.write('{}\n')),
        ]);
    }),
    'Inactivity of a container': defineTimeoutCheck(async (limit, fixture) => {
        const sandbox = await (await fixture.startManager()).createSandbox();
        // The inactivity period may have started with a ping just before the pause.
        const reply = await assertTakesAtLeast(limit * 0.75, async () => {
            await runDocker('pause', sandbox.id);
            return sandbox.exec('true', LONG_RUN, LONG_TIMEOUT);
        });
        await runDocker('unpause', sandbox.id);
        reply.assertFailed(/does not answer/);
    }),
};
