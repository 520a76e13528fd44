// Several tokens on one server: each is isolated from the others, and none can starve another.

import assert from 'node:assert/strict';
import { availableParallelism } from 'node:os';
import { test } from 'node:test';

import { getRunResult, makeStdioEntry } from './codemode/index.js';
import { startEngineProxy } from '../harness/engine-proxy.js';
import { startBlockingServer } from '../harness/blocking-server.js';
import { fileScope, startServer, waitUntil } from '../harness/index.js';
import { createIsolateTools } from '../harness/isolate.js';

const server = await startServer(fileScope, {
    tokens: ['a', 'b', 'c'],
    config: { mcpServers: { demo: makeStdioEntry('demo') } },
    env: {
        SANDPIT_ALLOW: 'host.docker.internal:*',
        SANDPIT_ISOLATE_TIMEOUT: '10m',
        SANDPIT_ISOLATE_WORKERS: '2',
        SANDPIT_MAX_CONTAINERS: '4',
        SANDPIT_MAX_PAUSED: '2',
        SANDPIT_MAX_SANDBOXES: '2',
        SANDPIT_RESULTS_LIMIT: '1m',
    },
});
const [a, b, c] = await Promise.all(['a', 'b', 'c'].map((token) => server.connect(token)));

const makeArray = (count, makeElement) => Array.from({ length: count }, (_, n) => makeElement(n));
const getGauge = async (name) => (await server.getMetrics('a'))[`sandpit_${name}`];
const waitForGauge = (name, value) =>
    waitUntil(`${name} is ${value}`, async () => (await getGauge(name)) === value);

test("one token's runs get half the containers, and another token's run is not queued", async (t) => {
    const blockingServer = await startBlockingServer(t);
    const runs = makeArray(5, (n) =>
        a.run(`${blockingServer.waitStatement} console.log(${n})`, { timeoutMs: 600_000 }),
    );
    await waitUntil('two scripts are running', () => blockingServer.blockedRequests.length === 2);
    await waitForGauge('container_queue', 3);

    assert.equal((await b.run('console.log(6 * 7)')).assertOk().json, 42);
    assert.equal(blockingServer.blockedRequests.length, 2);
    blockingServer.release();
    const outputs = (await Promise.all(runs)).map((reply) => reply.assertOk().json);
    assert.deepEqual(outputs, [0, 1, 2, 3, 4]);
});

test("one token's slow container starts do not block another token", async (t) => {
    const concurrency = 2 * availableParallelism();
    const engine = await startEngineProxy(t);
    const testServer = await startServer(t, {
        tokens: ['a', 'b'],
        env: {
            DOCKER_HOST: engine.host,
            SANDPIT_POOL_SIZE: '0',
            SANDPIT_MAX_CONTAINERS: `${4 * concurrency}`,
        },
    });
    const [slow, other] = [await testServer.connect('a'), await testServer.connect('b')];
    const holds = makeArray(concurrency, () => engine.hold('request', /\/start$/));
    const runs = makeArray(concurrency, () => slow.run(''));
    const heldRequests = await Promise.all(holds);

    assert.equal((await other.run('console.log(6 * 7)')).assertOk().json, 42);
    for (const { release } of heldRequests) release();
    for (const reply of await Promise.all(runs)) reply.assertOk();
});

test('idle containers are evicted for a token that has none, within the limit', async (t) => {
    // Use a new server, because a token's idle container count depends on its earlier runs.
    const testServer = await startServer(t, {
        tokens: ['a', 'b', 'c'],
        env: { SANDPIT_MAX_CONTAINERS: '4' },
    });
    const runAsToken = async (token) =>
        (await (await testServer.connect(token)).run('console.log(6 * 7)')).assertOk();
    for (const [token, idleCount] of Object.entries({ a: 2, b: 4 })) {
        await runAsToken(token);
        await waitUntil(`${idleCount} containers are idle`, async () => {
            const metrics = await testServer.getMetrics('a');
            return (
                metrics.sandpit_containers_warm >= idleCount &&
                metrics.sandpit_containers_in_use === 0
            );
        });
    }
    assert.equal((await runAsToken('c')).json, 42);
    const containers = await testServer.listContainers();
    assert.ok(containers.filter(({ role }) => role === 'run').length <= 4);
});

test("one token's 16 infinite loops do not block another token's snippet", async () => {
    const { runJs } = createIsolateTools(a);
    assert.equal((await runJs('return 1')).result, '1');
    const controllers = makeArray(16, () => new AbortController());
    const loops = Promise.allSettled(
        controllers.map(({ signal }) => runJs('for (;;);', { signal })),
    );
    await waitForGauge('isolate_queue', 15);

    // The second run needs the slot of the first run's idle worker.
    for (const other of [b, c]) {
        assert.equal((await createIsolateTools(other).runJs('return 6 * 7')).result, '42');
    }
    assert.deepEqual([await getGauge('isolate_runs'), await getGauge('isolate_queue')], [1, 15]);
    assert.equal(await getGauge('isolate_workers'), 2);

    for (const controller of controllers) controller.abort();
    await loops;
    await waitForGauge('isolate_queue', 0);
    await waitForGauge('isolate_runs', 0);
});

test('concurrently created sandboxes are counted exactly, and are private', async () => {
    const requests = [{ name: 'one' }, {}, { name: 'two' }, {}, { name: 'three' }];
    const replies = await Promise.all(requests.map((args) => a.call('sandbox_initialize', args)));
    const ids = replies.filter(({ isError }) => !isError).map(({ texts }) => texts[0]);
    assert.equal(ids.length, 2);
    for (const rejection of replies.filter(({ isError }) => isError)) {
        rejection.assertFailed(/you have 2 sandboxes.*SANDPIT_MAX_SANDBOXES/);
    }

    assert.deepEqual((await b.call('sandbox_list')).assertOk().json, []);
    for (const id of [...ids, 'one']) {
        (await b.getSandbox(id).exec('true')).assertFailed(/unknown sandbox/);
        (await b.getSandbox(id).stop()).assertFailed(/unknown sandbox/);
    }
    for (const id of ids) (await a.getSandbox(id).stop()).assertOk();
    (await b.getSandbox(ids[1]).exec('true')).assertFailed(/unknown sandbox/);
});

test("a token's sandboxes do not consume its quota for runs", async () => {
    const sandboxes = [await a.createSandbox(), await a.createSandbox(), await b.createSandbox()];
    (await c.call('sandbox_initialize')).assertFailed(/SANDPIT_MAX_CONTAINERS/);
    assert.equal((await a.run('console.log(6 * 7)')).assertOk().json, 42);
    for (const sandbox of sandboxes) (await sandbox.stop()).assertOk();
});

test("excess results evict only that token's oldest results", async () => {
    const saveResult = async (client, letter) =>
        (await createIsolateTools(client).runJs(`return "${letter}".repeat(2e5)`)).result.match(
            /file:\S+/,
        )[0];
    const listResources = async (client) => (await client.client.listResources()).resources;

    const kept = await saveResult(a, 'a');
    const uris = [];
    for (let n = 0; n < 20; n++) uris.push(await saveResult(b, 'b'));
    await waitUntil(
        'the results are evicted down to 1 MiB',
        async () => (await listResources(b)).length <= 5,
    );

    assert.equal(`${await a.readResource(kept)}`, 'a'.repeat(2e5));
    assert.equal(`${await b.readResource(uris.at(-1))}`, 'b'.repeat(2e5));
    await assert.rejects(b.readResource(uris[0]), /has been evicted/);
    await assert.rejects(b.readResource(kept), /no saved file/);
    assert.deepEqual(
        (await listResources(a)).map(({ uri }) => uri),
        [kept],
    );
});

test('paused runs are private, release their worker permit, and have a total limit', async () => {
    const startPausedRun = async (client) =>
        getRunResult(await client.call('run', { script: 'return demoWrite({})' }));
    const resumeRun = (client, { paused: { executionId } }) =>
        client.call('resume', { executionId, approve: true });

    const [first, second] = [await startPausedRun(a), await startPausedRun(a)];
    assert.match((await startPausedRun(a)).error.message, /2 runs are paused.*SANDPIT_MAX_PAUSED/);
    const other = await startPausedRun(b);
    assert.match(
        (await startPausedRun(b)).error.message,
        /3 runs are paused.*SANDPIT_MAX_CONTAINERS/,
    );
    assert.equal(await getGauge('paused_runs'), 3);

    (await resumeRun(b, first)).assertFailed(/no run of yours/);
    for (const reply of await Promise.all([
        resumeRun(a, first),
        resumeRun(a, second),
        resumeRun(b, other),
    ])) {
        assert.equal(getRunResult(reply).value, 'done');
    }
});

test("a resumed run waits for its token's worker quota", async () => {
    const { paused } = getRunResult(await a.call('run', { script: 'return demoWrite({})' }));
    const controller = new AbortController();
    const loop = assert.rejects(
        createIsolateTools(a).runJs('for (;;);', { signal: controller.signal }),
    );
    await waitForGauge('isolate_runs', 1);

    const resumed = a.call('resume', { executionId: paused.executionId, approve: true });
    await waitForGauge('isolate_queue', 1);
    assert.equal(await getGauge('paused_runs'), 1);
    controller.abort();
    await loop;
    assert.equal(getRunResult(await resumed).value, 'done');
});
