// Both the engine and Sandpit run as an unprivileged user without cgroup delegation.

import assert from 'node:assert/strict';
import { chownSync, copyFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { execFileAsync, listContainersByLabel } from '../../harness/docker.js';
import { binary, createUser, startManager } from '../../harness/index.js';
import { startDaemon } from './daemon.js';
import { OWNER_UID, runCommonSuite, runDoctor } from './common-suite.js';

const registry = (await execFileAsync('npm', ['config', 'get', 'registry'])).stdout.trim();

function createUnprivilegedUser(t) {
    const user = createUser(t);
    const [copy, command] = ['sandpit', 'as-user'].map((name) => join(user.home, name));
    copyFileSync(binary, copy);
    const script = `#!/bin/sh\nexec setpriv --reuid ${OWNER_UID} --regid ${OWNER_UID} --clear-groups ${copy} "$@"\n`;
    writeFileSync(command, script, { mode: 0o755 });
    chownSync(user.home, OWNER_UID, OWNER_UID);
    Object.assign(user.env, { HOME: user.home, npm_config_registry: registry });
    return { user, command };
}

for (const kind of ['docker', 'podman']) {
    test(`rootless ${kind}`, async (t) => {
        const host = await startDaemon(t, kind);
        const { user, command } = createUnprivilegedUser(t);
        const env = { DOCKER_HOST: host };

        await t.test('nothing runs until each missing limit is waived', async (t) => {
            const partiallyWaived = { ...env, SANDPIT_WAIVED_LIMITS: 'memory,cpu' };
            const sandpit = await startManager(t, {
                user,
                command,
                env: partiallyWaived,
                cwd: '/',
            });
            (await sandpit.run('1')).assertFailed(
                /cannot limit processes/,
                /=memory,cpu,processes/,
            );
            assert.deepEqual(await listContainersByLabel('sandpit=1', host), []);
            assert.match(
                await runDoctor(user, env, command),
                /^FAIL +limits .*cannot limit memory/m,
            );
        });

        const waived = { ...env, SANDPIT_WAIVED_LIMITS: 'memory,cpu,processes' };
        await runCommonSuite(t, { host, user, command, env: waived });
    });
}
