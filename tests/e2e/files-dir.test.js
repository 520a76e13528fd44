// FILES_DIR. Each case runs with a bind mount, with an id-mapped mount and with a copy.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';

import { createCli } from '../harness/cli.js';
import { execFileAsync } from '../harness/docker.js';
import { startEngineProxy } from '../harness/engine-proxy.js';
import {
    containerExists,
    createTempDir,
    inspectContainer,
    runDocker,
    startBarrier,
    startManager,
    startServer,
    waitUntil,
} from '../harness/index.js';

const isRoot = process.getuid() === 0;
const skipUnlessRoot = !isRoot && 'only root can create a directory that root owns';
const owners = [
    { ownerName: 'a non-root user', uid: isRoot ? 4242 : process.getuid() },
    { ownerName: 'root', uid: 0, skip: skipUnlessRoot },
    { ownerName: 'root, and copied', uid: 0, skip: skipUnlessRoot, mode: 'copy' },
];
const COPY = { SANDPIT_FILES_MODE: 'copy' };
const IMPORT = `import fs from 'node:fs';`;

for (const { ownerName, uid, skip, mode = 'auto' } of owners) {
    test(`a private directory owned by ${ownerName}`, { skip }, async (t) => {
        const parent = createTempDir(t);
        const dir = join(parent, 'my files');
        const getPath = (name) => join(dir, name);
        const chownToOwner = (path) => fs.lchownSync(path, uid, isRoot ? uid : process.getgid());
        function writeHostFile(name, text) {
            fs.writeFileSync(getPath(name), text, { mode: 0o600 });
            chownToOwner(getPath(name));
        }
        fs.mkdirSync(dir, { mode: 0o700 });
        chownToOwner(dir);

        const sandpit = await startManager(t, {
            env: {
                FILES_DIR: dir,
                SANDPIT_FILES_MODE: mode,
                RUN_SCRIPT_TIMEOUT: '2m', // the first of eight scripts waits for the last to start
                SANDPIT_ALLOW: 'host.docker.internal:*',
                SANDPIT_DISK_LIMIT: '32m',
            },
        });

        await t.test('is read and written, stays private, and keeps its owner', async () => {
            for (const name of ['keep.txt', 'edit.txt', 'drop.txt']) writeHostFile(name, name);
            const reply = await sandpit.run(`${IMPORT}
                fs.mkdirSync('files/a');
                fs.copyFileSync('files/keep.txt', 'files/a/new.txt');
                fs.appendFileSync('files/edit.txt', '!');
                fs.rmSync('files/drop.txt');
                console.log(process.getuid());
            `);

            assert.notEqual(reply.assertOk().json, 0);
            assert.deepEqual(reply.changes, {
                'a/new.txt': 'created',
                'edit.txt': 'updated',
                'drop.txt': 'deleted',
            });
            assert.equal(fs.readFileSync(getPath('a/new.txt'), 'utf8'), 'keep.txt');
            assert.equal(fs.readFileSync(getPath('edit.txt'), 'utf8'), 'edit.txt!');
            assert.deepEqual(fs.readdirSync(dir).sort(), ['a', 'edit.txt', 'keep.txt']);
            for (const name of ['a', 'a/new.txt'])
                assert.equal(fs.statSync(getPath(name)).uid, uid);
            assert.equal(fs.statSync(dir).mode & 0o777, 0o700);
        });

        await t.test('exchanges later changes between the host and a sandbox', async () => {
            const sandbox = await sandpit.createSandbox();
            for (const text of ['first', 'other']) {
                writeHostFile('live.txt', text);
                await sandbox.getOutput('cp files/live.txt files/echo.txt');
                assert.equal(fs.readFileSync(getPath('echo.txt'), 'utf8'), text);
            }
            fs.rmSync(getPath('live.txt'));
            assert.doesNotMatch(await sandbox.getOutput('ls files/'), /live/);
        });

        await t.test("lets npm, including -g, run under the owner's UID", async () => {
            const sandbox = await sandpit.createSandbox();
            const commands = ['npm install -g semver@7 >&2', 'semver -i minor 1.2.3'];
            assert.equal(await sandbox.getOutput(commands), '1.3.0');
        });

        await t.test("keeps a URI's content when the file changes later", async () => {
            const reply = await sandpit.run(`${IMPORT} fs.writeFileSync('files/v.txt', 'then')`);
            writeHostFile('v.txt', 'now');
            assert.equal(
                String(await sandpit.readResource(reply.assertOk().getFile('v.txt').uri)),
                'then',
            );
        });

        await t.test(
            'attributes each of eight concurrently created files to its call',
            async (t) => {
                const { waitStatement } = await startBarrier(t, 8);
                const names = Array.from({ length: 8 }, (_, i) => `own-${i}.txt`);
                const calls = names.map((name) =>
                    sandpit.run(
                        `${IMPORT} ${waitStatement} fs.writeFileSync('files/${name}', '.'); ${waitStatement}`,
                    ),
                );
                assert.deepEqual(
                    (await Promise.all(calls)).map((reply) => reply.assertOk().changes),
                    names.map((name) => ({ [name]: 'created' })),
                );
                assert.ok(names.every((name) => fs.existsSync(getPath(name))));
            },
        );

        await t.test(
            'attributes each of eight concurrently overwritten files to its call',
            async (t) => {
                const { waitStatement } = await startBarrier(t, 8);
                const names = Array.from({ length: 8 }, (_, i) => `old-${i}.txt`);
                for (const name of names) writeHostFile(name, 'before');
                const calls = names.map((name) =>
                    sandpit.run(
                        `${IMPORT} ${waitStatement} fs.writeFileSync('files/${name}', '.'); ${waitStatement}`,
                    ),
                );
                assert.deepEqual(
                    (await Promise.all(calls)).map((reply) => reply.assertOk().changes),
                    names.map((name) => ({ [name]: 'updated' })),
                );
                for (const name of names)
                    assert.equal(fs.statSync(getPath(name)).gid, fs.statSync(dir).gid);
            },
        );

        await t.test(
            'attributes concurrent deletions and renames, by Node or a shell, to their calls',
            async (t) => {
                const makeShellScript = (line) =>
                    `(await import('node:child_process')).execSync('${line}');`;
                const cases = [
                    [`fs.rmSync('files/gone-1');`, { 'gone-1': 'deleted' }],
                    [makeShellScript('cd files && rm -r gone-2'), { 'gone-2/x': 'deleted' }],
                    [
                        `fs.renameSync('files/from-1', 'files/to-1');`,
                        { 'from-1': 'deleted', 'to-1': 'created' },
                    ],
                    [
                        makeShellScript('mv files/from-2/ files/to-2'),
                        { 'from-2/x': 'deleted', 'to-2/x': 'created' },
                    ],
                    ['', {}],
                ];
                for (const name of ['gone-2', 'from-2']) {
                    fs.mkdirSync(getPath(name));
                    chownToOwner(getPath(name));
                }
                for (const name of ['gone-1', 'gone-2/x', 'from-1', 'from-2/x'])
                    writeHostFile(name, 'before');

                const { waitStatement } = await startBarrier(t, cases.length);
                const calls = cases.map(([code]) =>
                    sandpit.run(`${IMPORT} ${waitStatement} ${code} ${waitStatement}`),
                );
                for (const [i, reply] of (await Promise.all(calls)).entries()) {
                    assert.deepEqual(reply.assertOk().changes, cases[i][1]);
                    assert.doesNotMatch(reply.text, /perhaps|uncertain/);
                }
            },
        );

        await t.test("gives files in .git and node_modules the directory's group", async () => {
            const sandbox = await sandpit.createSandbox();
            for (const command of [
                'mkdir -p files/.git/a files/p/node_modules/b',
                'echo 1 > files/.git/a/x; echo 2 > files/p/node_modules/b/y',
                'mkdir files/.git/a/empty',
            ]) {
                await sandbox.getOutput(command);
                const { gid } = fs.statSync(dir);
                const names = fs.readdirSync(dir, { recursive: true });
                assert.deepEqual(
                    names.filter((name) => fs.lstatSync(getPath(name)).gid !== gid),
                    [],
                );
            }
        });

        await t.test("keeps a private file's mode when an input file overwrites it", async () => {
            writeHostFile('private.txt', 'old');
            const files = [{ path: 'files/private.txt', content: 'new' }];
            (await sandpit.run('', { files })).assertOk();
            assert.equal(fs.readFileSync(getPath('private.txt'), 'utf8'), 'new');
            assert.equal(fs.statSync(getPath('private.txt')).mode & 0o777, 0o600);
        });

        await t.test("does not count the user's files against a sandbox's disk limit", async () => {
            for (const args of [{}, { name: 'named' }]) {
                const sandbox = await sandpit.createSandbox(args);
                writeHostFile('large.bin', Buffer.alloc(48 << 20, 1));
                await sandbox.getOutput(['head -c 1000000 /dev/zero > small', 'sleep 0.3']);
                assert.equal(await sandbox.getOutput('wc -c < files/large.bin'), String(48 << 20));
                (await sandbox.stop()).assertOk();
                fs.rmSync(getPath('large.bin'));
            }
        });

        await t.test('neither leaks host files through links nor blocks on FIFOs', async () => {
            const outside = join(parent, 'outside.txt');
            fs.writeFileSync(outside, 'host content');
            fs.symlinkSync(outside, getPath('host-link'));
            fs.symlinkSync('nowhere', getPath('host-dangling'));
            await execFileAsync('mkfifo', [getPath('host-fifo')]);

            const reply = await sandpit.run(`${IMPORT}
                import { execSync } from 'node:child_process';
                console.log(fs.existsSync('files/host-link'));
                for (const dir of ['.', 'files']) {
                    fs.symlinkSync('${outside}', dir + '/link');
                    fs.symlinkSync('nowhere', dir + '/dangling');
                    execSync('mkfifo ' + dir + '/fifo');
                }
                fs.rmSync('files/host-link', { force: true });
                fs.writeFileSync('files/host-link', 'replaced');
            `);

            assert.equal(reply.assertOk().json, false);
            assert.deepEqual(
                reply.files.map(({ text }) => text),
                ['replaced'],
            );
            assert.equal(fs.readFileSync(outside, 'utf8'), 'host content');
            assert.deepEqual((await sandpit.run('1')).assertOk().changes, {});

            const base = pathToFileURL(dir).href;
            for (const name of ['link', '../outside.txt', 'keep.txt']) {
                await assert.rejects(
                    sandpit.readResource(`${base}/${name}`),
                    { code: -32002 },
                    name,
                );
            }
        });

        await t.test("counts a script's writes against the disk limit", async () => {
            const reply = await sandpit.run(`${IMPORT}
                for (let i = 0; i < 4000; i++) {
                    fs.appendFileSync('files/big.bin', Buffer.alloc(1e6, 1));
                    await new Promise((resolve) => setTimeout(resolve, 5));
                }
            `);
            reply.assertFailed(/disk/, /SANDPIT_DISK_LIMIT/);
        });
    });
}

test('a missing directory is created, and ~ expands to the home directory', async (t) => {
    const HOME = createTempDir(t);
    const sandpit = await startManager(t, { env: { HOME, FILES_DIR: '~/new/out put' } });
    (await sandpit.run(`${IMPORT} fs.writeFileSync('files/a.txt', 'made')`)).assertOk();
    assert.equal(fs.readFileSync(join(HOME, 'new/out put/a.txt'), 'utf8'), 'made');
});

test('the directory is still mounted after the first container with the mount is lost', async (t) => {
    const dir = createTempDir(t);
    fs.chownSync(dir, owners[0].uid, -1);
    const engine = await startEngineProxy(t);
    const env = { FILES_DIR: dir, DOCKER_HOST: engine.host, SANDPIT_POOL_SIZE: '0' };
    const sandpit = await startManager(t, { env });
    const mountRequested = engine.hold('toContainer', /\/shared\/files/);
    const starting = sandpit.createSandbox();
    await mountRequested;
    engine.dropChannels();
    const { Mounts } = await inspectContainer((await starting).id);
    assert.ok(Mounts.some(({ Source }) => Source === dir));
});

test(
    'a named sandbox synchronizes a copied directory across managers',
    { skip: skipUnlessRoot },
    async (t) => {
        const dir = createTempDir(t);
        const env = { ...COPY, FILES_DIR: dir };
        const first = await startManager(t, { env });
        const sandbox = await first.createSandbox({ name: 'kept' });
        await sandbox.getOutput([
            'echo made > files/made',
            'ln -s made files/link',
            'mkdir out',
            ': > out/old',
        ]);
        await first.close();

        fs.rmSync(join(dir, 'made'));
        await runDocker('exec', sandbox.id, 'sh', '-c', 'echo late > files/late; mv out files');
        const second = await startManager(t, { env, user: first.user });
        assert.equal(
            await second.getSandbox('kept').getOutput('echo files/*'),
            'files/late files/link files/out',
        );
        (await second.getSandbox('kept').stop()).assertOk();

        assert.deepEqual(fs.readdirSync(dir, { recursive: true }).sort(), [
            'late',
            'out',
            'out/old',
        ]);
    },
);

test(
    "a named sandbox's copy detects changes that preserve size and mtime",
    { skip: skipUnlessRoot },
    async (t) => {
        const dir = createTempDir(t);
        const env = { ...COPY, FILES_DIR: dir, SANDPIT_POOL_SIZE: '0' };
        function writeHostFile(name, text) {
            fs.writeFileSync(join(dir, name), text);
            fs.utimesSync(join(dir, name), 1, 1);
        }
        for (const name of ['given', 'edited', 'same']) writeHostFile(name, 'old');
        const first = await startManager(t, { env });
        const sandbox = await first.createSandbox({ name: 'kept' });
        const inode = await sandbox.getOutput('stat -c %i files/same');
        await sandbox.getOutput('printf old > files/made; touch -d @1 files/made');
        await first.kill();

        for (const name of ['given', 'made']) writeHostFile(name, 'new');
        const edit = 'printf new > files/edited; touch -d @1 files/edited';
        await runDocker('exec', sandbox.id, 'sh', '-c', edit);
        const reopened = (await startManager(t, { env, user: first.user })).getSandbox('kept');
        assert.equal(
            await reopened.getOutput('cd files; cat given made edited same'),
            'newnewnewold',
        );
        assert.equal(await reopened.getOutput('stat -c %i files/same'), inode);
        for (const name of ['given', 'made', 'edited'])
            assert.equal(fs.readFileSync(join(dir, name), 'utf8'), 'new');

        (await reopened.stop()).assertOk();
        assert.deepEqual(
            fs.readdirSync(join(first.user.env.XDG_STATE_HOME, 'sandpit/sandboxes')),
            [],
        );
    },
);

test("a named sandbox's copy preserves its files", { skip: skipUnlessRoot }, async (t) => {
    const dir = join(createTempDir(t), 'files');
    const env = { ...COPY, FILES_DIR: dir, SANDPIT_POOL_SIZE: '0' };
    let manager = await startManager(t, { env });
    const { id } = await manager.createSandbox({ name: 'kept' });
    const listHostFiles = () => fs.readdirSync(dir).sort().join(' ');
    async function reopenSandbox(whileClosed, settings = env) {
        await manager.close();
        await whileClosed?.();
        manager = await startManager(t, { env: settings, user: manager.user });
        return manager.getSandbox(id);
    }

    await t.test('when they were unreadable at first', async () => {
        const sandbox = manager.getSandbox(id);
        await sandbox.getOutput(
            'mkdir files/d; echo > files/d/x; chmod 0 files/d; umask 777; : > files/a',
        );
        await sandbox.getOutput('chmod 700 files/a files/d; echo > files/b');
        assert.equal(
            await (await reopenSandbox()).getOutput('echo files/* files/d/x*'),
            'files/a files/b files/d files/d/x',
        );
        assert.equal(listHostFiles(), 'a b d');
    });

    await t.test('and its disk limit does not grow when it is reopened', async () => {
        fs.writeFileSync(join(dir, 'b'), Buffer.alloc(1 << 20));
        await manager.getSandbox(id).getOutput('true');
        const getFileSizeLimit = async () => (await reopenSandbox()).getOutput('ulimit -f');
        const first = await getFileSizeLimit();
        assert.match(first, /^\d+$/);
        assert.equal(await getFileSizeLimit(), first);
    });

    await t.test('when the directory is missing or replaced', async () => {
        const sandbox = await reopenSandbox(() => fs.renameSync(dir, `${dir}.away`), {});
        (await sandbox.exec('true')).assertFailed(/missing or not mounted/, new RegExp(dir));
        (await sandbox.stop()).assertFailed(/missing or not mounted/, /force/);
        assert.ok(!fs.existsSync(dir));

        fs.mkdirSync(dir);
        assert.equal(await sandbox.getOutput('echo files/*'), 'files/a files/b files/d');
        assert.equal(listHostFiles(), 'a b d');
    });

    await t.test('when it is stopped by a manager that has no FILES_DIR', async () => {
        const sandbox = await reopenSandbox(() => runDocker('exec', id, 'touch', 'files/late'), {});
        (await sandbox.stop()).assertOk();
        assert.equal(listHostFiles(), 'a b d late');
    });

    await t.test('until a forced stop discards them', async () => {
        await reopenSandbox();
        const created = await manager.createSandbox({ name: 'kept' });
        const sandbox = await reopenSandbox(() => fs.rmSync(dir, { recursive: true }), {});
        for (let i = 0; i < 2; i++) (await sandbox.stop()).assertFailed(/force the stop/);
        (await manager.call('sandbox_stop', { container_id: 'kept', force: true })).assertOk();
        assert.ok(!(await containerExists(created.id)));
    });
});

for (const { ownerName, uid, skip, mode = 'auto' } of owners) {
    test(
        `a named sandbox keeps its original directory, owned by ${ownerName}`,
        { skip },
        async (t) => {
            const [dir, other] = [createTempDir(t), createTempDir(t)];
            fs.chownSync(dir, uid, -1);
            const first = await startManager(t, {
                env: { FILES_DIR: dir, SANDPIT_FILES_MODE: mode },
            });
            await first.createSandbox({ name: 'kept' });
            await first.close();

            const second = await startManager(t, { env: { FILES_DIR: other }, user: first.user });
            const reply = await second
                .getSandbox('kept')
                .run(`${IMPORT} fs.writeFileSync('files/a', '')`);
            (await second.getSandbox('kept').stop()).assertOk();

            assert.deepEqual(reply.assertOk().changes, { a: 'created' });
            assert.deepEqual([fs.readdirSync(dir), fs.readdirSync(other)], [['a'], []]);
        },
    );
}

for (const { ownerName, uid, skip, mode = 'auto' } of owners) {
    test(
        `each token has its own subdirectory of a directory owned by ${ownerName}`,
        { skip },
        async (t) => {
            const dir = createTempDir(t);
            fs.writeFileSync(join(dir, 'top'), '');
            fs.chownSync(dir, uid, -1);
            const env = { FILES_DIR: dir, SANDPIT_FILES_MODE: mode, SANDPIT_POOL_SIZE: '0' };
            const server = await startServer(t, { tokens: ['a', 'b'], env });
            const [a, b] = [await server.connect('a'), await server.connect('b')];
            const makeWriteScript = (name) => `${IMPORT}
            fs.writeFileSync('files/${name}', '');
            console.log(JSON.stringify(fs.readdirSync('files')));`;

            assert.deepEqual((await a.run(makeWriteScript('a1'))).assertOk().json, ['a1']);
            const named = await b.createSandbox({ name: 'kept' });
            assert.deepEqual((await named.run(makeWriteScript('b1'))).assertOk().json, ['b1']);
            const listHostFiles = () => fs.readdirSync(dir, { recursive: true }).sort();
            assert.deepEqual(listHostFiles(), ['a', 'a/a1', 'b', 'b/b1', 'top']);
            for (const name of listHostFiles().slice(0, -1))
                assert.equal(fs.statSync(join(dir, name)).uid, uid);

            fs.renameSync(join(dir, 'b'), join(dir, 'moved'));
            fs.symlinkSync('a', join(dir, 'b'));
            (await b.run(makeWriteScript('b2'))).assertFailed(
                /FILES_DIR\/b must be a directory, not a symbolic link/,
            );
            await runDocker('restart', named.id);
            (await named.run(makeWriteScript('b2'))).assertFailed(/not a symbolic link|lost/);
            (await named.run(makeWriteScript('b2'))).assertFailed(/not a symbolic link/);

            // The link is removed, but a container that the engine started in between has
            // mounted its target.
            fs.rmSync(join(dir, 'b'));
            fs.renameSync(join(dir, 'moved'), join(dir, 'b'));
            if (mode !== 'copy')
                (await named.run(makeWriteScript('b2'))).assertFailed(/was replaced/);
            assert.deepEqual((await named.run(makeWriteScript('b2'))).assertOk().json, [
                'b1',
                'b2',
            ]);
            assert.deepEqual(listHostFiles(), ['a', 'a/a1', 'b', 'b/b1', 'b/b2', 'top']);
            (await named.stop()).assertOk();
        },
    );
}

test(
    "the copy of a large directory is reused, without the previous container's changes",
    { skip: skipUnlessRoot },
    async (t) => {
        const dir = createTempDir(t);
        const writeHostFile = (name, text) => fs.writeFileSync(join(dir, name), text);
        for (const name of ['many', 'left', 'right', 'was-directory'])
            fs.mkdirSync(join(dir, name));
        for (let i = 0; i < 1000; i++) writeHostFile(`many/${i}`, `${i}`);
        for (const name of ['left/x', 'right/x', 'was-directory/x', 'edit', 'drop', 'mode', 'same'])
            writeHostFile(name, name);
        writeHostFile('left/x', 'left.x!'); // differs from right/x only in content
        for (const name of ['same', 'left/x', 'right/x']) fs.utimesSync(join(dir, name), 1, 1);

        // One container at a time, so that each starts after the previous one has released the
        // copy.
        const env = {
            ...COPY,
            FILES_DIR: dir,
            SANDPIT_POOL_SIZE: '0',
            SANDPIT_MAX_CONTAINERS: '1',
        };
        const sandpit = await startManager(t, { env });
        const LIST_TREE = `find . -mindepth 1 -printf '%p %y %m\\n' | sort; grep -r '' . | sort`;
        async function runInNewSandbox(command = '') {
            const sandbox = await sandpit.createSandbox();
            const onHost = await execFileAsync('sh', ['-c', `export LC_ALL=C; ${LIST_TREE}`], {
                cwd: dir,
            });
            assert.equal(await sandbox.getOutput(['cd files', LIST_TREE]), onHost.stdout.trim());
            const { Mounts } = await inspectContainer(sandbox.id);
            const changeTime = await sandbox.getOutput('stat -c %z files/many/0');
            process.kill(sandpit.pid, 'SIGSTOP'); // prevents the command's changes from reaching the host
            try {
                await runDocker('exec', '-w', '/workspace/files', sandbox.id, 'sh', '-ec', command);
                await runDocker('kill', sandbox.id);
            } finally {
                process.kill(sandpit.pid, 'SIGCONT');
            }
            await sandbox.stop();
            return {
                volume: Mounts.find(({ Destination }) => /files/.test(Destination)).Name,
                changeTime,
            };
        }

        const first = await runInNewSandbox();
        writeHostFile('edit', 'by the host');
        writeHostFile('same', 'SAME');
        fs.utimesSync(join(dir, 'same'), 1, 1);
        fs.rmSync(join(dir, 'drop'));
        fs.chmodSync(join(dir, 'mode'), 0o755);
        fs.rmSync(join(dir, 'was-directory'), { recursive: true });
        writeHostFile('was-directory', 'a file');
        const second = await runInNewSandbox(`
        mv left swap; mv right left; mv swap right; rm edit; ln -s / link; mkfifo fifo
        touch -r many/1 /tmp/time; printf X > many/1; touch -r /tmp/time many/1
        mkdir -p hidden/deep; echo secret > hidden/deep/x; chmod 0 hidden/deep hidden left`);
        const third = await runInNewSandbox();
        await execFileAsync('sh', ['-c', 'mv left swap; mv right left; mv swap right'], {
            cwd: dir,
        });
        assert.deepEqual([second, third, await runInNewSandbox()], [first, first, first]);
        assert.equal(fs.readFileSync(join(dir, 'many/1'), 'utf8'), '1');

        await sandpit.kill();
        await waitUntil(
            'the copy is removed',
            async () => !(await runDocker('volume', 'ls', '-q', '-f', `name=${first.volume}`)),
        );
    },
);

test('a copy is saved when the client of a run is killed', { skip: skipUnlessRoot }, async (t) => {
    const dir = createTempDir(t);
    const code = `${IMPORT} fs.writeFileSync('files/a', ''); console.log('made'); setInterval(() => {}, 1000)`;
    const job = createCli(t, { ...COPY, FILES_DIR: dir }).start(['run', '-e', code]);
    await job.waitForOutput(/made/);
    job.child.kill('SIGKILL');
    await waitUntil('the file is saved', () => fs.existsSync(join(dir, 'a')));
});

test('a call can fix a copy that fails to synchronize', { skip: skipUnlessRoot }, async (t) => {
    const dir = createTempDir(t);
    const listHostFiles = () => fs.readdirSync(dir, { recursive: true }).sort().join(' ');
    const env = { ...COPY, FILES_DIR: dir, SANDPIT_ALLOW: 'host.docker.internal:*' };
    const sandbox = await (await startManager(t, { env })).createSandbox();

    await t.test('when a host change cannot be applied in the sandbox', async () => {
        await sandbox.getOutput('mkdir -m 555 files/d');
        for (const name of ['d/x', 'arrives']) fs.writeFileSync(join(dir, name), 'late');
        for (const command of ['true', 'true', 'rm files/arrives && chmod 755 files/d']) {
            const { text } = (await sandbox.exec(command)).assertOk();
            assert.match(text, /files is stale: .*d\/x: Permission denied/);
        }
        assert.equal(await sandbox.getOutput('cat files/d/x'), 'late');
        assert.equal(listHostFiles(), 'd d/x');
    });

    await t.test('when a sandbox change cannot be saved, without undoing deletions', async (t) => {
        await sandbox.getOutput('touch files/old');
        await execFileAsync('mkfifo', [join(dir, 'd/fifo')]); // prevents removal of the host's directory
        const { waitStatement } = await startBarrier(t, 2);
        const other = sandbox.run(
            `${IMPORT} ${waitStatement} fs.writeFileSync('mine', ''); ${waitStatement}`,
        );
        await sandbox.run(waitStatement);

        (await sandbox.exec('cd files; rm -r d; touch d; rm old')).assertFailed(/cannot save.*d: /);
        (await sandbox.exec('test -e files/old')).assertFailed(/exit code 1/);
        assert.match(listHostFiles(), /old/);

        fs.rmSync(join(dir, 'd/fifo'));
        await sandbox.run(waitStatement);
        assert.equal((await other).assertOk().changes.mine, 'created');
        assert.equal(listHostFiles(), 'd');
    });

    await t.test('and the first stop after each failure is rejected', async () => {
        for (const name of ['first', 'second']) {
            await sandbox.getOutput(`mkdir files/${name}`);
            await execFileAsync('mkfifo', [join(dir, name, 'fifo')]);
            (await sandbox.exec(`cd files; rmdir ${name}; touch ${name}`)).assertFailed(
                /cannot save/,
            );
            (await sandbox.stop()).assertFailed(/stop it again/);
            fs.rmSync(join(dir, name, 'fifo'));
            await waitUntil('the file is saved', () =>
                fs.statSync(join(dir, name), { throwIfNoEntry: false })?.isFile(),
            );
            await sandbox.getOutput('true');
        }
    });
});
