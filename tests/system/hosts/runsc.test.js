import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { execFileAsync } from '../../harness/docker.js';
import { binary, createTempDir, startManager } from '../../harness/index.js';
import { startPrivateEngine } from '../../harness/private-engine.js';
import { runCommonSuite } from './common-suite.js';

test('gVisor', async (t) => {
    const runtime = join(createTempDir(t), 'runsc');
    writeFileSync(runtime, '#!/bin/sh\nexec runsc --network=none "$@"\n', { mode: 0o755 });
    const { host } = await startPrivateEngine(t, [`--add-runtime=runsc=${runtime}`]);
    const env = { DOCKER_HOST: host, SANDPIT_RUNTIME: 'runsc' };

    await t.test('code runs on the gVisor kernel', async (t) => {
        const sandbox = await (await startManager(t, { env })).createSandbox();
        assert.match(await sandbox.getOutput('dmesg'), /gVisor/);
    });
    await t.test('prune keeps the dependencies that a sandbox may be using', async (t) => {
        const manager = await startManager(t, { env });
        const options = { env: { ...manager.user.env, DOCKER_HOST: host } };
        const sandbox = await manager.createSandbox();
        const code = `import 'is-number'`;
        (await sandbox.run(code, { dependencies: ['is-number@7'] })).assertOk();
        assert.match((await execFileAsync(binary, ['prune'], options)).stderr, /sets are kept/);
        (await sandbox.run(code)).assertOk();

        await manager.close();
        const { stdout } = await execFileAsync(binary, ['prune'], options);
        assert.match(stdout, /Dependency sets +1 removed/);
    });
    await t.test(
        'an earlier out-of-memory kill is not reported as the cause of a later loss',
        async (t) => {
            const manager = await startManager(t, {
                env: { ...env, SANDBOX_MEMORY_LIMIT: '256m' },
            });
            const sandbox = await manager.createSandbox({ name: 'memory-test' });
            const code = 'const all = []; while (all.push(Buffer.alloc(1e7, 1)) < 100);';
            (await sandbox.run(code)).assertFailed(/out of memory/);
            await sandbox.getOutput('true');

            const call = sandbox.exec('touch begun; sleep 100');
            await sandbox.getOutput('until test -e begun; do sleep 0.1; done');
            await execFileAsync('docker', ['-H', host, 'kill', sandbox.id]);
            (await call).assertFailed(/sandbox lost/);
            (await sandbox.stop()).assertOk();
        },
    );
    await runCommonSuite(t, { host, env });
});
