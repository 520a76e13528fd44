// A copied FILES_DIR on unusual file systems, and with its manager killed while it is saved.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { startEngineProxy } from '../../harness/engine-proxy.js';
import { createTempDir, defer, startManager } from '../../harness/index.js';
import { runAsRoot } from './fixture.js';

/** Creates a directory that every user can write, through any mount. */
function createSharedDirectory(t) {
    const dir = createTempDir(t);
    fs.chmodSync(dir, 0o777);
    return dir;
}

/** Runs the mount `command` on a new directory, and returns that directory. */
async function mountFileSystem(t, ...command) {
    const dir = createTempDir(t);
    await runAsRoot(...command, dir);
    defer(t, () => runAsRoot('umount', '--lazy', dir));
    return dir;
}

const startManagerWithFiles = (t, FILES_DIR, options = {}) =>
    startManager(t, {
        ...options,
        env: { FILES_DIR, SANDPIT_FILES_MODE: 'copy', SANDPIT_POOL_SIZE: '0', ...options.env },
    });

test('on shared storage, changes that another machine makes are copied', async (t) => {
    const backingDirectory = createSharedDirectory(t);
    const sandpit = await startManagerWithFiles(
        t,
        await mountFileSystem(
            t,
            'bindfs',
            '-o',
            'attr_timeout=0,entry_timeout=0',
            backingDirectory,
        ),
    );
    const sandbox = await sandpit.createSandbox();
    for (const text of ['first', 'second']) {
        fs.writeFileSync(join(backingDirectory, 'a'), text);
        assert.equal(await sandbox.getOutput('cat files/a'), text);
    }
    fs.rmSync(join(backingDirectory, 'a'));
    assert.equal(await sandbox.getOutput('touch files/b; ls files'), 'b');
    assert.deepEqual(fs.readdirSync(backingDirectory), ['b']);
});

test('on a case-insensitive file system, a case-only rename loses no file', async (t) => {
    const image = join(createTempDir(t), 'disk');
    fs.writeFileSync(image, Buffer.alloc(8 << 20));
    await runAsRoot('mkfs.exfat', image);
    const dir = await mountFileSystem(t, 'mount', '-t', 'exfat-fuse', '-o', 'loop,umask=0', image);
    const sandbox = await (await startManagerWithFiles(t, dir)).createSandbox();
    await sandbox.getOutput('cd files; mkdir d; printf 1 > a; printf 2 > d/b');
    (await sandbox.exec('cd files; mv a A; mv d D; touch bad:name')).assertFailed(/cannot save/);
    await sandbox.getOutput('rm files/bad:name');
    assert.equal(await sandbox.getOutput('cat files/A files/D/b'), '12');
    assert.deepEqual(fs.readdirSync(dir, { recursive: true }).sort(), ['A', 'D', 'D/b']);
    assert.deepEqual(
        ['a', 'd/b'].map((name) => fs.readFileSync(join(dir, name), 'utf8')),
        ['1', '2'],
    );
});

test('a manager that is killed while it saves a new file does not truncate the file', async (t) => {
    const dir = createSharedDirectory(t);
    const engine = await startEngineProxy(t);
    const first = await startManagerWithFiles(t, dir, { env: { DOCKER_HOST: engine.host } });
    const sandbox = await first.createSandbox({ name: 'kept' });
    const lastChunkBlocked = engine.hold('fromContainer', /x{100}/);
    const createCommand = `{ head -c 4000000 /dev/zero; head -c 1000 /dev/zero | tr '\\0' x; } > big`;
    const call = sandbox.exec([createCommand, 'mv big files']).catch(() => {});
    await lastChunkBlocked;
    await first.kill();
    await call;

    const second = await startManagerWithFiles(t, dir, { user: first.user });
    assert.equal(await second.getSandbox('kept').getOutput('wc -c < files/big'), '4001000');
    assert.equal(fs.statSync(join(dir, 'big')).size, 4001000);
});
