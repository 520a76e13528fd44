// A copied FILES_DIR when a file is unreadable or cannot be saved, or when no manager runs.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';

import { ADVANCE_SECONDS, createClock } from '../harness/clock.js';
import { execFileAsync } from '../harness/docker.js';
import {
    createTempDir,
    runDocker,
    startManager,
    waitForContainerRemoval,
    waitUntil,
} from '../harness/index.js';

const COPY = { SANDPIT_FILES_MODE: 'copy', SANDPIT_POOL_SIZE: '0' };
const listTree = (dir) => fs.readdirSync(dir, { recursive: true }).sort();

test('an unreadable file or directory is saved', async (t) => {
    const dir = createTempDir(t);
    const sandpit = await startManager(t, { env: { ...COPY, FILES_DIR: dir } });
    const sandbox = await sandpit.createSandbox();
    await sandbox.getOutput('mkdir files/data; echo 1 > files/data/a; echo 2 > files/b');
    await sandbox.getOutput('cd files; mv data archive; chmod 644 archive; mv b c; chmod 0 c .');
    assert.deepEqual(listTree(dir), ['archive', 'archive/a', 'c']);
    assert.equal(fs.readFileSync(join(dir, 'c'), 'utf8'), '2\n');
});

test('a file that cannot be saved is kept with the saved results', async (t) => {
    const dir = createTempDir(t);
    fs.mkdirSync(join(dir, 'blocked'));
    await execFileAsync('mkfifo', [join(dir, 'blocked/fifo')]); // prevents removal of the directory
    const env = { ...COPY, FILES_DIR: dir };
    const sandpit = await startManager(t, { env });
    const code = `import fs from 'node:fs';
        fs.rmdirSync('files/blocked'); fs.writeFileSync('files/blocked', 'unsaved')`;
    async function createFailingSandbox(manager) {
        const sandbox = await manager.createSandbox();
        (await sandbox.run(code)).assertFailed(/cannot save/);
        return sandbox;
    }
    function assertKept({ text }) {
        const [, uri] =
            text.match(/saved results:\n- blocked was \w+ in \.\/files: (\S+)/) ??
            assert.fail(text);
        assert.equal(fs.readFileSync(fileURLToPath(uri), 'utf8'), 'unsaved');
    }

    await t.test('by an ephemeral run', async () => assertKept(await sandpit.run(code)));

    await t.test('by a second stop', async () => {
        const sandbox = await createFailingSandbox(sandpit);
        (await sandbox.stop()).assertFailed(/stop it again/);
        assertKept((await sandbox.stop()).assertOk());
    });

    await t.test('but not by a forced stop', async () => {
        const { id } = await createFailingSandbox(sandpit);
        const reply = await sandpit.call('sandbox_stop', { container_id: id, force: true });
        assert.equal(reply.assertOk().text, `Container ${id} removed.`);
    });

    await t.test('at idle expiry', async (t) => {
        const clock = await createClock(t);
        const manager = await startManager(t, {
            env: { ...env, ...clock.env, NODE_CONTAINER_TIMEOUT: `${ADVANCE_SECONDS}` },
        });
        const sandbox = await createFailingSandbox(manager);
        await clock.advance(manager);
        await waitForContainerRemoval(sandbox.id);
        assertKept((await sandbox.exec('true')).assertFailed(/expired/));
    });

    await t.test('at shutdown', async () => {
        await createFailingSandbox(sandpit);
        const countKeptFiles = () =>
            listTree(sandpit.user.home).filter((path) => path.endsWith('/files/blocked')).length;
        const previousCount = countKeptFiles();
        await sandpit.close();
        assert.equal(countKeptFiles(), previousCount + 1);
    });
});

test('what a named sandbox deletes while no manager runs stays deleted', async (t) => {
    const dir = createTempDir(t);
    fs.mkdirSync(join(dir, 'd'));
    for (const name of ['d/x', 'edited', 'kept']) fs.writeFileSync(join(dir, name), 'old');
    const env = { ...COPY, FILES_DIR: dir };
    const first = await startManager(t, { env });
    const sandbox = await first.createSandbox({ name: 'kept' });
    await sandbox.getOutput('touch files/made');
    await first.close();

    await runDocker(
        'exec',
        '-w',
        '/workspace/files',
        sandbox.id,
        'rm',
        '-r',
        'd',
        'edited',
        'made',
    );
    fs.writeFileSync(join(dir, 'edited'), 'new');
    const reopened = (await startManager(t, { env, user: first.user })).getSandbox('kept');
    assert.equal(await reopened.getOutput('echo files/*'), 'files/edited files/kept');
    assert.deepEqual(listTree(dir), ['edited', 'kept']);
    (await reopened.stop()).assertOk();
});

test('the next manager cleans up after a killed one', async (t) => {
    const dir = createTempDir(t);
    const env = { FILES_DIR: dir, SANDPIT_POOL_SIZE: '0' };
    const first = await startManager(t, { env });
    const sandbox = await first.createSandbox();
    const call = sandbox
        .run(`import fs from 'node:fs'; fs.mkdirSync('files/d'); setInterval(() => {}, 1000)`)
        .catch(() => {});
    await waitUntil('the directory exists', () => fs.existsSync(join(dir, 'd')));
    const draftPath = join(dir, 'd/.sandpit-draft-0123456789abcdef');
    fs.writeFileSync(draftPath, 'partial');

    const concurrent = await startManager(t, { env });
    (await concurrent.run('')).assertOk();
    assert.ok(fs.existsSync(draftPath), 'the first manager may still be writing this file');
    await concurrent.close();

    await first.kill();
    await call;
    (await (await startManager(t, { env })).run('')).assertOk();
    assert.deepEqual(listTree(dir), ['d']);
    assert.equal(fs.statSync(join(dir, 'd')).gid, fs.statSync(dir).gid);
});
