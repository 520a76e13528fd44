// The life cycle of an unnamed sandbox.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { ADVANCE_SECONDS, createClock } from '../harness/clock.js';
import {
    defer,
    fileScope,
    images,
    inspectContainer,
    runDocker,
    startBarrier,
    startManager,
    waitForContainerRemoval,
} from '../harness/index.js';

const sandpit = await startManager(fileScope);
const listSandboxes = async (manager) => (await manager.call('sandbox_list')).assertOk().text;

async function assertEveryToolRejects(sandbox, ...patterns) {
    (await sandbox.exec('true')).assertFailed(...patterns);
    (await sandbox.run('1')).assertFailed(...patterns);
    assert.doesNotMatch(
        (await sandbox.stop()).assertFailed(...patterns).text,
        /^Container .* removed\.$/,
    );
}

test("the id is the container's name, and is listed until the sandbox is stopped", async () => {
    const sandbox = await sandpit.createSandbox();
    assert.equal((await inspectContainer(sandbox.id)).Name, `/${sandbox.id}`);
    assert.ok((await listSandboxes(sandpit)).includes(sandbox.id));

    assert.equal((await sandbox.stop()).assertOk().text, `Container ${sandbox.id} removed.`);
    assert.ok(!(await listSandboxes(sandpit)).includes(sandbox.id));
    await waitForContainerRemoval(sandbox.id);
    await assertEveryToolRejects(sandbox, /stopped/, /sandbox_initialize/);
});

test('files persist between calls, and are private to one sandbox', async () => {
    const [sandbox, other] = [await sandpit.createSandbox(), await sandpit.createSandbox()];
    await sandbox.getOutput('echo one > notes.txt');
    const reply = await sandbox.run(`(await import('fs')).appendFileSync('notes.txt', 'two')`);

    assert.deepEqual(reply.assertOk().changes, { 'notes.txt': 'updated' });
    assert.deepEqual((await sandbox.run('1')).assertOk().changes, {});
    assert.equal(await sandbox.getOutput('cat notes.txt'), 'one\ntwo');
    (await other.exec('cat notes.txt')).assertFailed();
});

test('an unknown id is an error', async () => {
    await assertEveryToolRejects(
        sandpit.getSandbox('no-such-id'),
        /no-such-id/,
        /sandbox_(list|init)/,
    );
});

test('a container that Sandpit did not create is rejected and not modified', async (t) => {
    const labels = ['--label=sandpit=1', '--label=mcp-sandbox=true'];
    const flags = ['-d', '--network=none', ...labels];
    const id = await runDocker('run', ...flags, images.node, 'sleep', '600');
    defer(t, () => runDocker('rm', '--force', id));

    for (const name of [id, (await inspectContainer(id)).Name.slice(1)]) {
        await assertEveryToolRejects(sandpit.getSandbox(name));
    }
    const { State, ExecIDs } = await inspectContainer(id);
    assert.deepEqual([State.Running, ExecIDs], [true, null]);
});

test("another manager's unnamed sandbox is rejected", async (t) => {
    const sandbox = await sandpit.createSandbox();
    const other = await startManager(t, { user: sandpit.user });
    await assertEveryToolRejects(other.getSandbox(sandbox.id));
    assert.equal(await sandbox.getOutput('echo alive'), 'alive');
});

test('stopping a sandbox fails its running calls', async () => {
    const sandbox = await sandpit.createSandbox();
    const call = sandbox.exec('touch begun; sleep 600');
    await sandbox.getOutput('until [ -e begun ]; do sleep 0.02; done');
    (await sandbox.stop()).assertOk();
    (await call).assertFailed(/stopped/);
});

test('a sandbox that is removed externally is reported as lost', async () => {
    const sandbox = await sandpit.createSandbox();
    await runDocker('rm', '--force', sandbox.id);
    (await sandbox.exec('true')).assertFailed(/lost/i);
});

test('an idle sandbox expires, unless it has a running call, traffic or a name', async (t) => {
    const clock = await createClock(t);
    const env = {
        ...clock.env,
        NODE_CONTAINER_TIMEOUT: `${2 * ADVANCE_SECONDS}`,
        SANDPIT_POOL_SIZE: '0',
    };
    const manager = await startManager(t, { env });
    const named = await manager.createSandbox({ name: `kept-${manager.pid}` });

    const busy = await manager.createSandbox();
    const call = busy.exec('until [ -e go ]; do sleep 0.1; done', { timeoutMs: 600_000 });

    const serving = await manager.createSandbox();
    const code = `(await import('http')).createServer((q, s) => s.end()).listen(3000)`;
    const { url } = (await serving.run(code, { listenOnPort: 3000 })).assertOk();

    // This one is created last, so when it expires the other three are past the timeout too.
    const idle = await manager.createSandbox();
    await clock.advance(manager);
    await fetch(url);
    await clock.advance(manager);
    await waitForContainerRemoval(idle.id);

    await serving.getOutput('true');
    await busy.getOutput('touch go');
    (await call).assertOk();
    await named.getOutput('true');
    (await idle.exec('true')).assertFailed(/expired|idle/, /NODE_CONTAINER_TIMEOUT/);
});

test('concurrent scripts in one sandbox list their own changes, and mark uncertain ones', async (t) => {
    const { waitStatement, allow } = await startBarrier(t, 2);
    const sandbox = await (
        await startManager(t, { env: { SANDPIT_ALLOW: allow } })
    ).createSandbox();
    await sandbox.getOutput('touch old-a old-b');
    const runWriter = (name, extraCommand) =>
        sandbox.run(
            `import fs from 'node:fs';
            import { execSync } from 'node:child_process';
            ${waitStatement}
            fs.writeFileSync('new-${name}', '');
            execSync('rm old-${name}; ${extraCommand}');
            ${waitStatement}`,
            { files: [{ path: `input-${name}`, content: '' }] },
        );

    // tee writes through fopen(), which the write log does not record.
    const replies = await Promise.all([runWriter('a', 'echo | tee unlogged'), runWriter('b', '')]);
    for (const [i, name] of ['a', 'b'].entries()) {
        assert.deepEqual(replies[i].assertOk().changes, {
            [`new-${name}`]: 'created',
            [`old-${name}`]: 'deleted',
        });
        assert.deepEqual(replies[i].text.match(/^.*perhaps.*$/gm), [
            '- unlogged was created, perhaps not by this call',
        ]);
    }

    const soloScript = `(await import('node:child_process')).execSync('echo | tee alone')`;
    assert.deepEqual((await sandbox.run(soloScript)).assertOk().changes, { alone: 'created' });
    assert.doesNotMatch(await sandbox.getOutput('ls /.sandpit/state'), /trail/);
});
