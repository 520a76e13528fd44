// Many tokens on one small server: all are served, within its limits.

import assert from 'node:assert/strict';

import { fileScope, startServer, waitUntil } from '../../harness/index.js';
import { createIsolateTools } from '../../harness/isolate.js';
import { LONG_TIMEOUT, makeArray, testIfSelected as test } from './table.js';

const TOKEN_COUNT = Number(process.env.TOKENS ?? 200);
const [MAX_CONTAINERS, MAX_WORKERS] = [24, 4];

const tokens = makeArray(TOKEN_COUNT, (n) => `t${n}`);
const server = await startServer(fileScope, {
    tokens,
    env: {
        SANDPIT_MAX_CONTAINERS: `${MAX_CONTAINERS}`,
        SANDPIT_ISOLATE_WORKERS: `${MAX_WORKERS}`,
        SANDPIT_QUEUE_TIMEOUT: '1h', // the last queued call waits for 199 containers to start
    },
});
const callers = await Promise.all(tokens.map((token) => server.connect(token)));

async function sumGauges(...names) {
    const metrics = await server.getMetrics('t0');
    return names.reduce((sum, name) => sum + metrics[`sandpit_${name}`], 0);
}

/**
 * Runs `runCall` for every caller, and asserts that the sum of the gauges `names` never exceeds
 * `maxSum`.
 */
async function runWithinLimit(maxSum, names, runCall) {
    let isDone = false;
    const results = Promise.all(callers.map(runCall)).finally(() => (isDone = true));
    while (!isDone) {
        assert.ok((await sumGauges(...names)) <= maxSum);
        await Promise.race([results, new Promise((resolve) => setTimeout(resolve, 200))]);
    }
    return results;
}

test('tokens that only connect keep at most half of the containers warm', async () => {
    await Promise.all(callers.map(({ client }) => client.listTools()));
    await waitUntil('the pool is idle', async () => {
        const [warm, busy] = [
            await sumGauges('containers_warm'),
            await sumGauges('containers_starting', 'containers_in_use'),
        ];
        return warm > 0 && busy === 0;
    });
    assert.ok((await sumGauges('containers_warm')) <= MAX_CONTAINERS / 2);
});

test('each token gets its own result from a container', () =>
    // Idle installers can add up to 50%.
    runWithinLimit(
        MAX_CONTAINERS * 1.5,
        ['containers_warm', 'containers_starting', 'containers_in_use'],
        async (caller, n) =>
            assert.equal(
                (await caller.run(`console.log(${n})`, {}, LONG_TIMEOUT)).assertOk().json,
                n,
            ),
    ));

test('each token gets its own result from an isolate', () =>
    runWithinLimit(MAX_WORKERS, ['isolate_workers'], async (caller, n) =>
        assert.equal(
            (await createIsolateTools(caller).runJs(`return ${n}`, LONG_TIMEOUT)).result,
            `${n}`,
        ),
    ));
