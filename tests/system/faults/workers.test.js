// Isolate workers, type checkers and upstream servers are killed or stalled.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import {
    makeStdioEntry,
    startCodeMode,
    startHttpUpstream,
    user,
} from '../../e2e/codemode/index.js';
import { startEngineProxy } from '../../harness/engine-proxy.js';
import { runDocker, serveHttp, startManager, waitUntil } from '../../harness/index.js';
import { createIsolateTools } from '../../harness/isolate.js';
import { getCommandLine, listDescendants } from '../../harness/process.js';
import { sendSignal } from './fixture.js';

const env = { SANDPIT_ALLOW: 'host.docker.internal:*', SANDPIT_ISOLATE_WORKERS: '1' };

const listWorkers = async (manager) =>
    (await manager.listContainers())
        .filter(({ role }) => role === 'worker')
        .map(({ name }) => name);

async function getWorkerPid(container) {
    const table = await runDocker('top', container, '-o', 'pid,args');
    return table.match(/^(\d+) +node .*worker\.js/m)[1];
}

const injectors = {
    killed: async (container) => sendSignal('KILL', await getWorkerPid(container)),
    stopped: async (container) => sendSignal('STOP', await getWorkerPid(container)),
    'killed with its container': (container) => runDocker('kill', container),
    'paused with its container': (container) => runDocker('pause', container),
};

/**
 * Injects `fault` into the worker that is about to receive `pattern`, and asserts that its
 * container is removed.
 */
async function injectWorkerFault(t, pattern, fault, runScenario) {
    const proxy = await startEngineProxy(t);
    const options = { env: { ...env, DOCKER_HOST: proxy.host } };
    const manager = await startCodeMode(
        t,
        { mcpServers: { demo: makeStdioEntry('demo') } },
        options,
    );
    assert.equal(await manager.evaluate('return 1'), 1);

    const injected = proxy.hold('toContainer', pattern).then(async ({ container, release }) => {
        await injectors[fault](container).finally(release);
        return container;
    });
    await runScenario(manager);
    const container = await injected;
    await waitUntil(
        'the container is removed',
        async () => !(await listWorkers(manager)).includes(container),
    );
}

test("the workers' packages are installed", async (t) => {
    const manager = await startCodeMode(t, { mcpServers: { demo: makeStdioEntry('demo') } });
    assert.equal(await manager.evaluate('return 1'), 1);
});

describe('an isolate worker', () => {
    const expectedErrors = {
        killed: /worker was lost.*exited with code 137/,
        stopped: /timed out at the limit/,
        'killed with its container': /worker was lost.*container or the engine stopped/,
        'paused with its container': /worker was lost.*does not answer/,
    };
    for (const [fault, expected] of Object.entries(expectedErrors)) {
        test(`${fault}, in the middle of a script`, (t) =>
            injectWorkerFault(t, /the reply/, fault, async (manager) => {
                const recordingServer = await serveHttp(t, (request, response) =>
                    response.end('the reply'),
                );
                const { runJs } = createIsolateTools(manager);
                const code = `console.log('begun'); return (await fetch('${recordingServer.sandboxUrl}')).text()`;
                const { stdout, error } = await runJs(code);
                assert.equal(stdout, 'begun');
                assert.match(error, expected);
                assert.equal((await runJs(code)).result, 'the reply');
                assert.equal(recordingServer.requests.length, 2, 'each call ran once');
            }));
    }
});

describe('a worker that is being set up', { concurrency: true }, () => {
    const expectedErrors = {
        killed: /lost during startup.*exited with code 137/,
        stopped: /did not start within 60 s/,
        'killed with its container': /lost during startup.*container or the engine stopped/,
        'paused with its container': /lost during startup.*does not answer/,
    };
    const config = { mcpServers: { demo: makeStdioEntry('demo') } };
    for (const [fault, expected] of Object.entries(expectedErrors)) {
        test(`is ${fault}, and the error does not mention its image`, async (t) => {
            const proxy = await startEngineProxy(t);
            const options = { env: { ...env, DOCKER_HOST: proxy.host } };
            const manager = await startCodeMode(t, config, options);
            assert.equal(await manager.evaluate('return 1'), 1);

            // A new tool makes the checker need new declarations.
            await manager.evaluate(`await demoGrow({ name: 'sprout' })`);
            const injected = proxy
                .hold('toContainer', /demoSprout/)
                .then(({ container, release }) => injectors[fault](container).finally(release));
            const reply = await waitUntil('a call fails', async () => {
                const response = await manager.call('run', { script: '' }, { timeout: 200_000 });
                return response.isError && response;
            });
            await injected;
            reply.assertFailed(expected);
            assert.doesNotMatch(reply.text, /Node 26|SANDPIT_ISOLATE_IMAGE/);
            assert.equal(await manager.evaluate('return 1'), 1);
        });
    }
});

describe('a type checker', () => {
    for (const fault of Object.keys(injectors)) {
        const expected = /killed/.test(fault) ? /type checker was lost/ : /type check timed out/;
        test(`${fault}, while it receives a script`, (t) =>
            injectWorkerFault(t, /needle/, fault, async (manager) => {
                const script = `await demoAppend({ by: 'needle' }); return demoJournal()`;
                (await manager.call('run', { script })).assertFailed(expected);
                assert.deepEqual(await manager.evaluate(script), [{ by: 'needle' }]);
            }));
    }
});

describe('an upstream server', () => {
    /**
     * Waits until a call is pending on the server, injects the fault, and returns the script's
     * rejection message.
     */
    async function interruptCall(manager, injectFault) {
        const rejection = manager.getRejection('demoHang()');
        await waitUntil(
            'the server has received the call',
            async () => (await manager.evaluate('return demoJournal()')).length,
        );
        await injectFault();
        return rejection;
    }

    const getServerPid = (manager) =>
        listDescendants(manager.pid).find((pid) => /sdk-server/.test(getCommandLine(pid)));

    test('killed in a call is started again, and the call is not repeated', async (t) => {
        const manager = await startCodeMode(t, { mcpServers: { demo: makeStdioEntry('demo') } });
        const message = await interruptCall(manager, () =>
            process.kill(getServerPid(manager), 'SIGKILL'),
        );
        assert.match(message, /"demo".*(signal|killed|exited)/i);
        assert.deepEqual(await manager.evaluate('return demoJournal()'), []);
    });

    test('stopped in a call times out, and serves again after SIGCONT', async (t) => {
        const demo = { ...makeStdioEntry('demo'), timeoutMs: 15_000 };
        const manager = await startCodeMode(t, { mcpServers: { demo } });
        const message = await interruptCall(manager, () =>
            process.kill(getServerPid(manager), 'SIGSTOP'),
        );
        process.kill(getServerPid(manager), 'SIGCONT');
        assert.match(message, /15000 ms.*timeoutMs/);
        const journal = await manager.evaluate('return demoJournal()');
        assert.equal(journal.filter((entry) => entry === 'hanging').length, 1);
    });

    for (const revision of ['legacy', 'modern']) {
        test(`over ${revision} HTTP, disconnected in a call, does not receive the call twice`, async (t) => {
            const { url, requests } = await startHttpUpstream(t, 'demo', revision);
            const manager = await startCodeMode(t, { mcpServers: { demo: { url } } });
            const message = await interruptCall(manager, () =>
                requests.forEach(({ socket }) => socket?.destroy()),
            );
            assert.match(message, /"demo"/);
            const journal = await manager.evaluate('return demoJournal()');
            assert.equal(journal.filter((entry) => entry === 'hanging').length, 1);
        });
    }
});

test('a worker is replaced after 20,000 runs, and no call fails', async (t) => {
    const manager = await startManager(t, { user, env });
    const { runJs } = createIsolateTools(manager);
    let next = 0;
    async function runUntil(end) {
        while (next < end) {
            const n = next++;
            assert.equal((await runJs(`return ${n} * 2`)).result, `${n * 2}`);
        }
    }
    const runCallsConcurrently = (end) => Promise.all([1, 2, 3, 4].map(() => runUntil(end)));

    await runCallsConcurrently(1);
    const [first] = await listWorkers(manager);
    await runCallsConcurrently(19_990);
    assert.deepEqual(await listWorkers(manager), [first]);
    await runCallsConcurrently(20_100);
    await waitUntil(
        'the first worker is removed',
        async () => !(await listWorkers(manager)).includes(first),
    );
    assert.equal((await listWorkers(manager)).length, 1);
});
