// The per-user manager: when it starts, which manager a command connects to, and when it exits.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { createCli, createTempTree } from '../harness/cli.js';
import { binary, createTempDir, waitUntil, waitForContainerRemoval } from '../harness/index.js';

const NO_POOL = { SANDPIT_POOL_SIZE: '0' };
const listSockets = (cli) =>
    fs.readdirSync(cli.runtimeDirectory).filter((name) => name.endsWith('.sock'));
const waitForManagersToExit = (cli) =>
    waitUntil('no manager is left', () => cli.listManagerPids().length === 0);

test('concurrent first commands start one manager, even with a stale socket', async (t) => {
    const cli = createCli(t, NO_POOL);
    for (let round = 0; round < 2; round++) {
        await Promise.all(Array.from({ length: 8 }, () => cli.getOutput(['ls'])));
        assert.equal(cli.listManagerPids().length, 1);
        process.kill(cli.listManagerPids()[0], 'SIGKILL');
        await waitForManagersToExit(cli);
        assert.equal(listSockets(cli).length, 1);
    }
});

test('a configuration change starts a new manager, and the old one keeps its sandbox', async (t) => {
    const cli = createCli(t, NO_POOL);
    const id = await cli.getOutput(['up']);
    await cli.getOutput(['exec', id, 'sh', '-c', 'echo kept >note']);
    const copiedBinary = join(createTempDir(t), 'sandpit');
    fs.copyFileSync(binary, copiedBinary);

    async function assertManagerCount(expectedCount, options) {
        assert.equal(await cli.getOutput(['exec', id, 'cat', 'note'], options), 'kept');
        assert.equal(await cli.getOutput(['ls', '-q'], options), id);
        assert.equal(cli.listManagerPids().length, expectedCount);
    }
    await assertManagerCount(1, { env: { UNRELATED: '1' }, cwd: createTempDir(t) });
    await assertManagerCount(2, { program: copiedBinary });
    await assertManagerCount(3, { env: { npm_config_registry: 'http://registry.invalid/' } });
    cli.user.writeConfig('\ufeff{\r\n"scriptTimeout": 100\r\n}\r\n');
    await assertManagerCount(4);
    (await cli.runCommand(['run', '-e', 'for (;;);'])).assertFailed(/after 0\.1 s/, 124);
    (await cli.runCommand(['exec', id, 'sleep', '600'])).assertFailed(/after 0\.1 s/, 124);
    assert.equal(await cli.getOutput(['stop', id]), id);
});

test('the same relative path in another working directory is a different setting', async (t) => {
    const cli = createCli(t, NO_POOL);
    const code = `console.log(require('fs').readdirSync('files').join())`;
    for (const name of ['first', 'second']) {
        const cwd = createTempTree(t, { [`data/${name}`]: '' });
        assert.equal(
            await cli.getOutput(['run', '--files-dir', 'data', '-e', code], { cwd }),
            name,
        );
    }
});

test("files are created with the caller's umask", async (t) => {
    const cli = createCli(t, NO_POOL);
    const cwd = createTempDir(t);
    for (const [mask, mode] of Object.entries({ '077': 0o600, '022': 0o644 })) {
        const code = `require('fs').writeFileSync('${mask}', '')`;
        (await cli.runBash(`umask ${mask}; sandpit run --out . -e "${code}"`, { cwd })).assertOk();
        assert.equal(fs.statSync(join(cwd, mask)).mode & 0o777, mode);
    }
});

const skipUnlessRoot = process.getuid() !== 0 && 'only root can give a process another group';

test(
    'a change of groups, such as joining docker, starts a new manager',
    { skip: skipUnlessRoot },
    async (t) => {
        const cli = createCli(t, NO_POOL);
        (await cli.runBash('sandpit ls && setpriv --groups 4242 sandpit ls')).assertOk();
        assert.equal(cli.listManagerPids().length, 2);
    },
);

test('a manager exits when idle, but not while a command is running', async (t) => {
    const cli = createCli(t, { ...NO_POOL, NODE_CONTAINER_TIMEOUT: '0.2' });
    const job = cli.start([
        'run',
        '-e',
        `process.stdin.on('data', () => setTimeout(process.exit, 600)); console.log('on')`,
    ]);
    await job.waitForOutput(/on/);
    assert.equal(cli.listManagerPids().length, 1);
    job.sendKeys('go');
    (await job.ended).assertOk();
    await waitForManagersToExit(cli);
    assert.deepEqual(listSockets(cli), []);
});

test('shutdown removes unnamed sandboxes and preserves named ones', async (t) => {
    const cli = createCli(t, NO_POOL);
    const [unnamed] = await Promise.all([
        cli.getOutput(['up']),
        cli.getOutput(['up', '--name=dev']),
    ]);
    await cli.getOutput(['exec', 'dev', 'touch', 'note']);
    await cli.shutdown();
    assert.deepEqual([cli.listManagerPids(), listSockets(cli)], [[], []]);
    await waitForContainerRemoval(unnamed);
    assert.equal(await cli.getOutput(['exec', 'dev', 'ls', 'note']), 'note');
});

test('a runtime directory that other users can access is rejected', async (t) => {
    const cli = createCli(t);
    fs.mkdirSync(cli.runtimeDirectory);
    fs.chmodSync(cli.runtimeDirectory, 0o755);
    (await cli.runCommand(['ls'])).assertFailed(/accessible to other users/);
});

test('an invalid settings file is reported with its line number, and no manager starts', async (t) => {
    const cli = createCli(t);
    cli.user.writeConfig('{\n"network": "none",\n"memoryLimt": "1g"\n}');
    (await cli.runCommand(['run', '-e', '1'])).assertFailed(/config\.json, line 3.*memoryLimit/);
    assert.deepEqual(cli.listManagerPids(), []);
});
