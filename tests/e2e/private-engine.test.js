// Tests that need a private engine: bridge networking and an engine restart.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { listContainersByLabel } from '../harness/docker.js';
import { createUser, startManager, waitUntil } from '../harness/index.js';
import { privateEngineSkipReason, startPrivateEngine } from '../harness/private-engine.js';

test('on a private engine', { skip: privateEngineSkipReason }, async (t) => {
    const engine = await startPrivateEngine(t);
    const user = createUser(t);
    const env = { DOCKER_HOST: engine.host };

    await t.test("bridge mode uses Docker's network, with dependencies and services", async (t) => {
        const sandpit = await startManager(t, { user, env: { ...env, SANDPIT_NETWORK: 'bridge' } });
        const code = `
            import { createServer } from 'node:http';
            import { networkInterfaces } from 'node:os';
            import 'ms';
            createServer((q, s) => s.end(Object.keys(networkInterfaces()).join())).listen(3000);
        `;
        const sandbox = await sandpit.createSandbox();
        const { url } = (
            await sandbox.run(code, { dependencies: ['ms@2'], listenOnPort: 3000 })
        ).assertOk();
        assert.match(await (await fetch(url)).text(), /eth0/);
        await sandbox.getOutput('npm install is-number@7');
    });

    await t.test('a restart keeps the files and packages of a named sandbox', async (t) => {
        const sandpit = await startManager(t, { user, env });
        const named = await sandpit.createSandbox({ name: 'durable' });
        const unnamed = await sandpit.createSandbox();
        const files = ['notes.txt', 'files/data.txt'].map((path) => ({ path, content: 'kept ' }));
        (await named.run(`import 'ms'`, { dependencies: ['ms@2'], files })).assertOk();

        await engine.stop();
        (await sandpit.run('1')).assertFailed(/engine|docker/i);
        await engine.start();

        assert.equal(await named.getOutput('cat notes.txt files/data.txt'), 'kept kept');
        (await named.run(`import 'ms'`)).assertOk();
        (await sandpit.run(`import 'ms'`, { dependencies: ['ms@2'] })).assertOk();
        (await unnamed.exec('true')).assertFailed(/lost/i);
        (await named.stop()).assertOk();
    });

    await t.test('no container remains', async () => {
        const listRemainingResources = () => listContainersByLabel('sandpit=1', engine.host);
        await waitUntil(
            'the containers are removed',
            async () => (await listRemainingResources()).length === 0,
        );
        assert.deepEqual(await listRemainingResources(), []);
    });
});
