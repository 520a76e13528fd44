// Runs proxy.js in new namespaces, where site.test resolves to a public address on the loopback.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { execFileAsync } from '../../harness/docker.js';
import { createTempDir, startManager } from '../../harness/index.js';

const ADDRESS = '11.0.0.1';

test('HTTPS_PROXY', async (t) => {
    // Install the isolate's packages first, because the namespace cannot reach a registry.
    const hostManager = await startManager(t, { env: { SANDPIT_POOL_SIZE: '0' } });
    (await hostManager.call('run_javascript', { code: '1' })).assertOk();
    const stateDirectory = hostManager.user.env.XDG_STATE_HOME;
    await hostManager.close();

    const hosts = join(createTempDir(t), 'hosts');
    writeFileSync(hosts, `127.0.0.1 localhost\n${ADDRESS} site.test\n`);
    const script = `ip link set lo up && ip address add ${ADDRESS} dev lo &&
        mount --bind "$0" /etc/hosts && exec node --test-reporter=tap "$@"`;
    const suite = join(import.meta.dirname, 'proxy.js');
    const { stdout } = await execFileAsync(
        'unshare',
        ['-nm', 'sh', '-c', script, hosts, suite, ADDRESS, stateDirectory],
        {
            env: { ...process.env, NODE_TEST_CONTEXT: undefined },
        },
    ).catch((error) => assert.fail(error.stdout + error.stderr));
    assert.match(stdout, /^# pass 3$/m);
});
