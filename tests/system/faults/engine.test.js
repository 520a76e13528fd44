// A private engine is killed or stopped while one call is blocked in each phase.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { startEngineProxy } from '../../harness/engine-proxy.js';
import { startManager } from '../../harness/index.js';
import { startPrivateEngine } from '../../harness/private-engine.js';
import { runFaultCase } from './case.js';
import { phases } from './phases.js';
import { createFixture, sendSignal } from './fixture.js';

/**
 * Returns a barrier function. After `count` calls it runs `action` once, and every call resolves.
 */
function createBarrier(count, action) {
    const { promise, resolve } = Promise.withResolvers();
    const done = promise.then(action);
    return () => (--count === 0 && resolve(), done);
}

const faults = {
    killed: {
        inject: (engine) => sendSignal('KILL', engine.getPid()),
        restore: (engine) => engine.start(),
        expected: /sandbox lost|cannot reach the Docker engine/,
    },
    stalled: {
        inject: (engine) => sendSignal('STOP', engine.getPid()),
        restore: (engine) => sendSignal('CONT', engine.getPid()),
        expected: /(container|engine) (does not answer|did not respond)/,
    },
};

test('the engine', async (t) => {
    const engine = await startPrivateEngine(t);
    const phaseNames = Object.keys(phases);

    await t.test('disconnected while an image is prepared, leaves no corrupt image', async (t) => {
        let isFaulty = true;
        const intercept = ({ url, socket }) => isFaulty && /passwd/.test(url) && socket.destroy();
        const proxy = await startEngineProxy(t, { host: engine.host, intercept });
        const sandpit = await startManager(t, { env: { DOCKER_HOST: proxy.host } });
        const code = `console.log((await import('node:os')).userInfo().username)`;

        (await sandpit.run(code)).assertFailed(/cannot add Sandpit's layer.*cannot reach/);
        isFaulty = false;
        assert.equal((await sandpit.run(code)).assertOk().stdout, 'sandbox\n');
    });

    for (const [name, { inject, restore, expected }] of Object.entries(faults)) {
        await t.test(name, { concurrency: true }, async (t) => {
            const injectForAll = createBarrier(phaseNames.length, () => inject(engine));
            const restoreForAll = createBarrier(phaseNames.length, () => restore(engine));
            const injectFault = () => injectForAll().then(() => ({ restore: restoreForAll }));
            const makeCase = (phase) => async (t) =>
                runFaultCase(
                    await createFixture(t, { host: engine.host }),
                    phase,
                    injectFault,
                    expected,
                );
            await Promise.all(phaseNames.map((phase) => t.test(phase, makeCase(phase))));
        });
    }
});
