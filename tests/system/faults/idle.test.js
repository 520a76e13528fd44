// Faults between calls.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { createTempDir } from '../../harness/index.js';
import { createFixture } from './fixture.js';

describe('a sandbox that is paused between calls', { concurrency: true }, () => {
    const unresponsive = /does not answer/;
    const calls = {
        'a script': async (fixture, sandbox) => (await sandbox.run('1')).assertFailed(unresponsive),
        'a script with a package': async (fixture, sandbox) =>
            (await fixture.loadPayload('1.0.0', sandbox)).assertFailed(unresponsive),
        'a long command': async (fixture, sandbox) =>
            (await sandbox.exec(`: ${'.'.repeat(2e6)}`, { timeoutMs: 100_000 })).assertFailed(
                unresponsive,
            ),
    };
    for (const [name, call] of Object.entries(calls)) {
        test(`fails ${name}, and keeps its files`, async (t) => {
            const fixture = await createFixture(t);
            const sandbox = await fixture.sandpit.createSandbox();
            await sandbox.getOutput('printf kept > sentinel');
            await fixture.runDocker('pause', sandbox.id);
            await call(fixture, sandbox);
            await fixture.runDocker('unpause', sandbox.id);
            assert.equal(await sandbox.getOutput('cat sentinel'), 'kept');
        });
    }

    test('is killed if it is named, by the inactivity timeout and not the time limit', async (t) => {
        const fixture = await createFixture(t);
        const sandbox = await fixture.sandpit.createSandbox({ name: 'silent' });
        await sandbox.getOutput('printf kept > sentinel');
        await fixture.runDocker('pause', sandbox.id);
        (await sandbox.exec('true', { timeoutMs: 100_000 })).assertFailed(
            unresponsive,
            /was killed/,
        );
        assert.equal(await sandbox.getOutput('cat sentinel'), 'kept');
        (await sandbox.stop()).assertOk();
    });

    test('does not make `cp` report a missing file', async (t) => {
        const fixture = await createFixture(t);
        const id = await fixture.cli.getOutput(['up']);
        await fixture.runDocker('pause', id);
        (await fixture.cli.runCommand(['cp', `${id}:/etc/passwd`, createTempDir(t)])).assertFailed(
            unresponsive,
        );
    });
});
