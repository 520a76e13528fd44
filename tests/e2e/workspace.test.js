// The state that Sandpit keeps for a workspace across calls, and its cleanup.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { documentedLimits, MiB } from '../system/limits/table.js';
import {
    createTempDir,
    runDocker,
    startBarrier,
    startManager,
    waitUntil,
} from '../harness/index.js';

const IMPORT = `import fs from 'node:fs'; import { execSync } from 'node:child_process';`;
const WRITE_LOG = '/.sandpit/state/trail';
const env = { SANDPIT_POOL_SIZE: '0', SANDPIT_ALLOW: 'host.docker.internal:*' };

function chownToNonRoot(path) {
    if (process.getuid() === 0) fs.chownSync(path, 4242, 4242);
    return path;
}

/**
 * Starts a manager with a mounted FILES_DIR. `hasOwnerGid` tests whether a path's group differs from
 * the directory's.
 */
async function startMountedSandbox(t, settings) {
    const dir = chownToNonRoot(createTempDir(t));
    const mountedEnv = { ...env, FILES_DIR: dir, ...settings };
    const hasOwnerGid = (path) => fs.statSync(join(dir, path)).gid !== fs.statSync(dir).gid;
    return { dir, mountedEnv, hasOwnerGid, sandpit: await startManager(t, { env: mountedEnv }) };
}

test("files keep their container's group for an older run only while the pending list is short", async (t) => {
    const { sandpit, hasOwnerGid } = await startMountedSandbox(t);
    const { url, waitStatement } = await startBarrier(t, 2);
    const older = sandpit.run(waitStatement + waitStatement, { timeoutMs: 100_000 });
    await fetch(url);

    const directory = `node_modules/${`${'d'.repeat(249)}/`.repeat(12)}`;
    const sandbox = await sandpit.createSandbox();
    const createFiles = `for (let i = 0; i < 500; i++) fs.writeFileSync('files/${directory}' + i, '')`;
    (
        await sandbox.run(
            `${IMPORT} fs.mkdirSync('files/${directory}', { recursive: true }); ${createFiles}`,
        )
    ).assertOk();
    assert.ok(hasOwnerGid(`${directory}0`));

    // Each of these calls adds all the files to the pending list again.
    const { limit } =
        documentedLimits["Paths in a mounted `FILES_DIR` that wait for the directory's group"];
    for (let listed = 0; listed <= limit; listed += 500 * directory.length)
        await sandbox.getOutput(': > files/node_modules/again');
    assert.ok(!hasOwnerGid(`${directory}0`));

    await fetch(url);
    (await older).assertOk();
    assert.ok(!hasOwnerGid('node_modules/again'));
});

test("files deeper than PATH_MAX also get the directory's group", async (t) => {
    const { sandpit, dir } = await startMountedSandbox(t);
    const sandbox = await sandpit.createSandbox();
    const code = `${IMPORT}
        for (const name of ['files', 'node_modules', ...Array(80).fill('d'.repeat(200))]) {
            fs.mkdirSync(name, { recursive: true });
            process.chdir(name);
            for (const letter of 'abc') fs.writeFileSync(letter + Math.random(), '');
        }`;
    (await sandbox.run(code)).assertOk();
    const findArgs = ['!', '-gid', `${fs.statSync(dir).gid}`, '-printf', '%f '];
    const tagged = execFileSync('find', [dir, ...findArgs], { encoding: 'utf8' });
    await sandbox.getOutput('rm -r files/node_modules');
    assert.equal(tagged, '');
});

test("files that a named sandbox writes without a manager get the directory's group", async (t) => {
    const { sandpit, mountedEnv, hasOwnerGid } = await startMountedSandbox(t);
    const { id } = await sandpit.createSandbox({ name: 'kept' });
    await sandpit.close();
    await runDocker('exec', id, 'touch', 'files/late');
    assert.ok(hasOwnerGid('late'));

    const sandbox = (await startManager(t, { env: mountedEnv, user: sandpit.user })).getSandbox(
        'kept',
    );
    (await sandbox.stop()).assertOk();
    assert.ok(!hasOwnerGid('late'));
});

test('a write log with too many paths is discarded', async (t) => {
    const sandbox = await (await startManager(t, { env })).createSandbox();
    // sed's write is not logged, so the first forged record attributes its file to another call.
    const makeForgingScript = (name, count) => `${IMPORT}
        execSync('sed -n "w ${name}" /dev/null');
        const records = Array.from({ length: ${count} }, (_, n) => '0 ' + (1e6 + n) + '\\0');
        fs.appendFileSync('${WRITE_LOG}', '9999999 ${name}\\0' + records.join(''));`;
    const maxRecords = Math.floor(
        documentedLimits['Paths that are traced to their calls in one run'].limit / 135,
    );

    assert.deepEqual(
        (await sandbox.run(makeForgingScript('few', maxRecords - 1))).assertOk().changes,
        {},
    );
    assert.match(
        (await sandbox.run(makeForgingScript('many', maxRecords + 1))).assertOk().text,
        /many.*perhaps not by this/,
    );
});

test('a cancelled run removes the write log', async (t) => {
    const sandbox = await (await startManager(t, { env })).createSandbox();
    const { url, waitStatement } = await startBarrier(t, 2);
    const controller = new AbortController();
    const call = sandbox.run(waitStatement + waitStatement, {}, { signal: controller.signal });
    await fetch(url);
    await sandbox.getOutput(`test -e ${WRITE_LOG}`);

    controller.abort();
    await assert.rejects(call);
    const isRemoved = async () =>
        (await sandbox.getOutput(`test -e ${WRITE_LOG}; echo $?`)) === '1';
    await waitUntil('the write log is removed', isRemoved);
});

test('the disk monitor counts unreadable directories, and restores their modes', async (t) => {
    const { sandpit, dir } = await startMountedSandbox(t, { SANDPIT_DISK_LIMIT: '32m' });
    const modes = { closed: 0, dropbox: 0o300 };
    for (const [name, mode] of Object.entries(modes)) {
        fs.mkdirSync(join(dir, name), { mode });
        chownToNonRoot(join(dir, name));
    }
    const sandbox = await sandpit.createSandbox();
    const reply = await sandbox.run(`${IMPORT}
        for (let i = 0; i < 1000; i++) {
            fs.writeFileSync('files/dropbox/' + i, Buffer.alloc(1e6, 1));
            await new Promise((resolve) => setTimeout(resolve, 5));
        }`);
    reply.assertFailed(/SANDPIT_DISK_LIMIT/);

    for (const [name, mode] of Object.entries(modes)) {
        const path = join(dir, name);
        await waitUntil(
            `${name} has its original mode`,
            () => (fs.statSync(path).mode & 0o777) === mode,
        );
        fs.chmodSync(path, 0o700);
    }
});

test('a file that is copied in repeatedly raises the disk limit once', async (t) => {
    const FILES_DIR = createTempDir(t);
    const settings = { ...env, FILES_DIR, SANDPIT_FILES_MODE: 'copy', SANDPIT_DISK_LIMIT: '32m' };
    const sandbox = await (await startManager(t, { env: settings })).createSandbox();
    const temporaryPath = join(createTempDir(t), 'large');
    for (let round = 0; round < 5; round++) {
        fs.writeFileSync(temporaryPath, Buffer.alloc(8 * MiB, round));
        fs.renameSync(temporaryPath, join(FILES_DIR, 'large'));
        await sandbox.getOutput('true');
    }
    // A prestarted shell has the limit from the time when it was started.
    await sandbox.getOutput('true');
    assert.equal(Math.round(((await sandbox.getOutput('sh -c "ulimit -f"')) * 512) / MiB), 32 + 8);
});
