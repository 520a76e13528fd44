// A registry that is overloaded, down or slow: retries, incomplete sets, expired sets, and work that
// continues after its client has given up.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { startBlockingServer } from '../harness/blocking-server.js';
import { createCli } from '../harness/cli.js';
import { createClock, watchProgress } from '../harness/clock.js';
import { startEngineProxy } from '../harness/engine-proxy.js';
import {
    createUser,
    fileScope,
    images,
    runDocker,
    serveHttp,
    startManager,
    waitUntil,
} from '../harness/index.js';
import { createRegistryHandler } from '../harness/npm-registry.js';

const makeWithOptional = (name) => [
    { name, optionalDependencies: { [`${name}-binary`]: '1' } },
    { name: `${name}-binary`, os: ['linux'] },
];

const handleRegistryRequest = createRegistryHandler(fileScope, [
    ...['limited', 'expired', 'slow-install'].map((name) => ({ name })),
    { name: 'slow-types', files: { 'index.d.ts': 'export {};' } },
    ...['metadata', 'tarball', 'html', 'late'].flatMap(makeWithOptional),
]);

/** Handlers by URL, which replace the registry's own. */
const overrides = new Map();
const registry = await serveHttp(fileScope, (request, response) =>
    (overrides.get(request.url) ?? handleRegistryRequest)(request, response),
);
const countRequests = (url) => registry.requests.filter((request) => request.url === url).length;

/** This Retry-After exceeds the limit, so the request fails without a retry. */
const sendUnavailable = (_, response) => response.writeHead(503, { 'retry-after': '61' }).end();

const env = { npm_config_registry: `${registry.url}/` };
const user = createUser(fileScope);
const sandpit = await startManager(fileScope, { user, env });

const importPackage = (name, options, manager = sandpit) =>
    manager.run(
        `console.log((await import('${name}')).default)`,
        { dependencies: [name] },
        options,
    );
const importOptional = (name) => sandpit.run(`import '${name}-binary'`, { dependencies: [name] });

/** Makes every set in the store two hours old. */
async function expireSets() {
    await user.findOwner(sandpit.pid);
    const volume = `--volume=sandpit-store-1-${user.owner}:/store`;
    const command = ['sh', '-c', `touch -h -d '2 hours ago' /store/aliases/*`];
    await runDocker(
        'run',
        '--rm',
        '--network=none',
        '--user=65532',
        volume,
        images.node,
        ...command,
    );
}

test('429 and 503 are retried, no sooner than Retry-After', async () => {
    const times = [];
    const failures = [
        [429, { 'retry-after': '1' }],
        [503, { 'retry-after': new Date(0).toUTCString() }],
    ];
    overrides.set('/limited', (request, response) => {
        times.push(performance.now());
        if (failures.length > 0) response.writeHead(...failures.shift()).end();
        else handleRegistryRequest(request, response);
    });
    assert.equal((await importPackage('limited')).assertOk().stdout, 'limited@1.0.0\n');
    assert.ok(times[1] - times[0] > 990);
});

test('a set that lacks an optional package after a registry failure is not stored', async () => {
    const cases = [
        ['metadata', '/metadata-binary', sendUnavailable, /503/],
        ['tarball', '/tarball-binary/-/1.0.0.tgz', sendUnavailable, /503/],
        ['html', '/html-binary/-/1.0.0.tgz', (_, out) => out.end('<h1>Oops</h1>'), /not a tarball/],
    ];
    const checks = cases.map(async ([name, url, handler, expected]) => {
        overrides.set(url, handler);
        (await importOptional(name)).assertFailed(RegExp(`${name}-binary`), expected);
        overrides.delete(url);
        (await importOptional(name)).assertOk();
    });
    await Promise.all(checks);
});

test('an expired set', async (t) => {
    const lateUrl = '/late-binary/-/1.0.0.tgz';
    overrides.set(lateUrl, (_, response) => response.writeHead(404).end());
    (await importOptional('late')).assertFailed(/late-binary/);
    overrides.delete(lateUrl);
    const NOTE = /dependencies are from an earlier install/;
    assert.doesNotMatch((await importPackage('expired')).assertOk().text, NOTE);
    const cli = createCli(t, { ...env, SANDPIT_POOL_SIZE: '0' }, user);
    const runCli = () => cli.runCommand(['run', '--dep', 'expired', '-e', `require('expired')`]);
    (await runCli()).assertOk();
    await expireSets();

    await t.test('gains an optional package that the registry did not have', async () => {
        (await importOptional('late')).assertOk();
    });

    await t.test('runs with a note if the registry is down', async () => {
        overrides.set('/expired', sendUnavailable);
        const reply = (await importPackage('expired')).assertOk();
        assert.equal(reply.stdout, 'expired@1.0.0\n');
        assert.match(reply.text, NOTE);

        const job = await runCli();
        job.assertOk();
        assert.match(job.stderr, NOTE);
    });

    await t.test('runs with a note if the registry does not respond', async () => {
        const blocking = await startBlockingServer(t);
        overrides.set('/expired', (_, response) =>
            response.writeHead(307, { location: blocking.url }).end(),
        );
        const clock = await createClock(t);
        const manager = await startManager(t, {
            user,
            env: { ...env, ...clock.env, SANDPIT_POOL_SIZE: '0' },
        });
        const call = importPackage('expired', {}, manager);
        await waitUntil('the request is pending', () => blocking.blockedRequests.length > 0);
        await clock.advance(manager);
        assert.match((await call).assertOk().text, /earlier install.*not responding/);
    });
});

/** Blocks `url`, cancels a call while it waits for that, and returns the reply to its retry. */
async function retryAfterCancel(url, startCall) {
    const { promise: requested, resolve } = Promise.withResolvers();
    overrides.set(url, (...exchange) => resolve(exchange));
    const controller = new AbortController();
    const cancelled = assert.rejects(startCall({ signal: controller.signal }));
    const exchange = await requested;
    overrides.delete(url);
    controller.abort();
    await cancelled;
    await sandpit.client.ping();

    const retry = startCall();
    await sandpit.client.ping();
    handleRegistryRequest(...exchange);
    const reply = (await retry).assertOk();
    assert.equal(countRequests(url), 1);
    return reply;
}

test('a retry joins the install that its cancelled call began', async () => {
    await retryAfterCancel('/slow-install/-/1.0.0.tgz', (options) =>
        importPackage('slow-install', options),
    );
    assert.equal(countRequests('/slow-install'), 1);
});

test('a retry joins the download that its cancelled call began', async () => {
    const args = { dependencies: [{ name: 'slow-types' }] };
    await retryAfterCancel('/slow-types/-/1.0.0.tgz', (options) =>
        sandpit.call('get_dependency_types', args, options),
    );
});

test('a retry joins the pull that its cancelled call began', async (t) => {
    const pulls = [];
    const engine = await startEngineProxy(t, {
        intercept: ({ url }, response) => url.includes('/images/create') && pulls.push(response),
    });
    const manager = await startManager(t, {
        env: { DOCKER_HOST: engine.host, SANDPIT_POOL_SIZE: '0' },
    });
    const args = { image: 'localhost/slow' };
    const controller = new AbortController();
    const cancelled = assert.rejects(manager.run('', args, { signal: controller.signal }));
    await waitUntil('the pull has begun', () => pulls.length > 0);
    controller.abort();
    await cancelled;

    const { seen, options } = watchProgress('Pulling');
    const retry = manager.run('', args, options);
    await seen;
    pulls[0].end('{"error":"result of the first pull"}\n');
    (await retry).assertFailed(/result of the first pull/);
    assert.equal(pulls.length, 1);
});
