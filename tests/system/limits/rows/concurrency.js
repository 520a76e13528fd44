import assert from 'node:assert/strict';

import { makeStdioEntry } from '../../../e2e/codemode/index.js';
import { startBlockingServer } from '../../../harness/blocking-server.js';
import { waitUntil } from '../../../harness/index.js';
import { createRegistryHandler } from '../../../harness/npm-registry.js';
import {
    assertTakesAtLeast,
    deferToSuite,
    defineQuickCheck,
    defineSlowCheck,
    LONG_TIMEOUT,
    makeArray,
} from '../table.js';

/** Starts a server whose registry blocks requests for the packages `slow-N`, and serves `fast`. */
async function startWithSlowRegistry(fixture, count, env) {
    const packages = [{ name: 'fast' }, ...makeArray(count, (n) => ({ name: `slow-${n}` }))];
    const registry = await startBlockingServer(
        fixture.t,
        createRegistryHandler(fixture.t, packages),
        ({ url }) => /slow/.test(url),
    );
    return {
        registry,
        server: await fixture.startServer({ npm_config_registry: registry.url, ...env }),
    };
}

/** Checks that one token gets half of the limit, and that another token's call still runs. */
const defineFairShareCheck = (defineCheck, sendCall, env) =>
    defineCheck(async (limit, fixture) => {
        const { registry, server } = await startWithSlowRegistry(fixture, limit, env);
        const calls = makeArray(limit, (n) => sendCall(server.a, `slow-${n}`));
        await waitUntil(
            'half of the calls have started',
            () => registry.blockedRequests.length >= limit / 2,
        );
        (await sendCall(server.b, 'fast')).assertOk();
        assert.equal(registry.blockedRequests.length, limit / 2);
        registry.release();
        for (const reply of await Promise.all(calls)) reply.assertOk();
    });

export default {
    'Runs and unnamed sandboxes at once': deferToSuite('e2e/tenants', 'get half the containers'),
    'Sandboxes of one token': deferToSuite('e2e/tenants', 'are counted exactly'),
    'Isolate runs at once': deferToSuite('e2e/tenants', '16 infinite loops'),
    'Type checks at once': defineSlowCheck(async (limit, fixture) => {
        // No checker can start, so the calls that hold a permit keep it.
        const registry = await startBlockingServer(fixture.t);
        const env = { npm_config_registry: registry.url, SANDPIT_QUEUE_TIMEOUT: '1s' };
        const { a } = await fixture.startServer(env, {
            mcpServers: { demo: makeStdioEntry('demo') },
        });
        const replies = [];
        const calls = makeArray(limit, async () =>
            replies.push(await a.call('run', { script: '' })),
        );
        await waitUntil('half of the calls have timed out', () => replies.length >= limit / 2);
        registry.release();
        await Promise.all(calls);
        assert.equal(
            replies.filter(({ text }) => /no worker became free/.test(text)).length,
            limit / 2,
        );
    }),
    'Installs at once': defineFairShareCheck(defineSlowCheck, (caller, name) =>
        caller.run(`import '${name}'`, { dependencies: [name] }, LONG_TIMEOUT),
    ),
    'Calls of the two npm tools at once': defineFairShareCheck(
        defineQuickCheck,
        (caller, name) => caller.call('get_dependency_types', { dependencies: [{ name }] }),
        { SANDPIT_POOL_SIZE: '0' },
    ),
    "A token's calls in one queue": defineSlowCheck(async (limit, fixture) => {
        const server = await fixture.startServer({
            SANDPIT_ISOLATE_WORKERS: '2',
            SANDPIT_ISOLATE_TIMEOUT: '10m',
        });
        const runJs = (caller, code) => caller.call('run_javascript', { code }, LONG_TIMEOUT);
        const abortController = new AbortController();
        (await runJs(server.a, '')).assertOk();
        const blocker = server.a.call(
            'run_javascript',
            { code: 'for (;;);' },
            { signal: abortController.signal },
        );
        await waitUntil(
            'the endless script is running',
            async () => (await server.readGauge('isolate_runs')) === 1,
        );

        const burst = makeArray(limit + 1, (n) => runJs(server.a, `return ${n}`));
        (await Promise.race(burst)).assertFailed(
            RegExp(`queue is full \\(${limit} pending requests`),
        );
        assert.match((await runJs(server.b, 'return 6 * 7')).assertOk().text, /42$/);
        abortController.abort();
        await assert.rejects(blocker);
        const replies = await Promise.all(burst);
        assert.equal(replies.filter(({ text }, n) => text.endsWith(`result:\n${n}`)).length, limit);
    }),
    'Waiting in a queue': defineQuickCheck(async (_, fixture) => {
        const manager = await fixture.startManager({
            SANDPIT_MAX_CONTAINERS: '1',
            SANDPIT_QUEUE_TIMEOUT: '1s',
        });
        await manager.createSandbox();
        const reply = await assertTakesAtLeast(1000, () => manager.run(''));
        reply.assertFailed(
            /no container became free within 1 s.*SANDPIT_QUEUE_TIMEOUT.*MAX_CONTAINERS/,
        );
    }),
};
