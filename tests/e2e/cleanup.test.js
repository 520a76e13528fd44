// However a manager exits, its containers are removed and other managers' containers remain.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import {
    createUser,
    fileScope,
    startBarrier,
    startManager,
    startRawSession,
    waitUntil,
} from '../harness/index.js';

const user = createUser(fileScope);
const otherManager = await startManager(fileScope, { user });
const otherSandbox = await otherManager.createSandbox();

const terminations = {
    'EOF on stdin': (child) => child.stdin.end(),
    SIGTERM: (child) => child.kill('SIGTERM'),
    SIGINT: (child) => child.kill('SIGINT'),
    SIGKILL: (child) => child.kill('SIGKILL'),
};

for (const [description, terminate] of Object.entries(terminations)) {
    test(`${description} leaves no idle, busy or persistent container`, async (t) => {
        const barrier = await startBarrier(t, 2);
        const session = startRawSession(t, { user, env: { SANDPIT_ALLOW: barrier.allow } });
        await session.initialize();
        await session.sendRequest('tools/call', { name: 'sandbox_initialize', arguments: {} });
        const params = {
            name: 'run_js_ephemeral',
            arguments: { code: `${barrier.waitStatement} for (;;);` },
        };
        session.send({ id: 'busy', method: 'tools/call', params });
        await fetch(barrier.url);
        assert.ok((await session.listContainers()).length >= 2);

        const terminatedAtMs = Date.now();
        terminate(session.child);
        await session.exited;
        await waitUntil(
            'the containers are removed',
            async () => (await session.listContainers()).length === 0,
        );
        t.diagnostic(`containers removed after ${Date.now() - terminatedAtMs} ms`);
        assert.equal(await otherSandbox.getOutput('echo untouched'), 'untouched');
    });
}

test('a manager that is closed while it starts containers leaves none', async (t) => {
    const session = startRawSession(t, { user });
    await session.initialize();
    for (const id of ['a', 'b', 'c', 'd']) {
        const params = { name: 'run_js_ephemeral', arguments: { code: 'for (;;);' } };
        session.send({ id, method: 'tools/call', params });
    }
    await waitUntil('a container exists', async () => (await session.listContainers()).length > 0);

    assert.equal(await session.close(), 0);
    await waitUntil(
        'the containers are removed',
        async () => (await session.listContainers()).length === 0,
    );
});
