// `sandpit cp`, compared with `docker cp`.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { createCli, createTempTree } from '../harness/cli.js';
import {
    createTempDir,
    defer,
    fileScope,
    images,
    makeUniqueName,
    runDocker,
} from '../harness/index.js';

const cli = createCli(fileScope);
const sandboxId = await cli.getOutput(['up']);
const referenceContainer = await runDocker(
    'run',
    '-d',
    '--network=none',
    images.node,
    'sleep',
    '600',
);
defer(fileScope, () => runDocker('rm', '-f', referenceContainer));

const FIXTURE = `mkdir -p dir/sub dir/empty there/dir; echo a >file; echo b >dir/.hidden
    echo c >old; echo d >'dir/sub/é x'; echo e >there/dir/kept; chmod 750 file
    ln -s ../.hidden dir/sub/link; ln -s file link; ln -s dir dirlink`;
const LIST_TREE = `find . -mindepth 1 -printf '%p %y %m %l\\n' -type f -exec cat {} ';' |
    LC_ALL=C sort`;

const COPY_CASES = [
    ['file', 'new'],
    ['file', 'new/'],
    ['file', 'old'],
    ['file', 'there'],
    ['file', 'absent/new'],
    ['file/', 'new'],
    ['dir', 'new'],
    ['dir/', 'new/'],
    ['dir', 'old'],
    ['dir', 'there'],
    ['dir/.', 'there'],
    ['dir/.', 'new'],
    ['link', 'new'],
    ['dirlink', 'new'],
    ['dirlink/', 'new'],
    ['dirlink/.', 'there'],
    ['file', 'dirlink'],
    ['absent', 'new'],
];

/**
 * Runs each of `COPY_CASES` in its own directory. Returns the outcome and resulting tree of each.
 */
async function runCopyCases(t, tool, id, isUpload) {
    const [cwd, root] = [createTempDir(t), `/tmp/${makeUniqueName('rules')}`];
    const repeatForEachCase = (line) =>
        COPY_CASES.map((_, i) => `(mkdir -p ${i}; cd ${i}; ${line})`).join('\n');
    const execInContainer = (line) =>
        cli.runCommand(['exec', id, 'sh', '-c', line], { program: tool });
    (await cli.runBash(`umask 022; ${repeatForEachCase(FIXTURE)}`, { cwd })).assertOk();
    (
        await execInContainer(`umask 022; mkdir ${root}; cd ${root}; ${repeatForEachCase(FIXTURE)}`)
    ).assertOk();

    const outcomes = [];
    for (const [i, [from, to]] of COPY_CASES.entries()) {
        const [hostPrefix, containerPrefix] = [`${i}/`, `${id}:${root}/${i}/`];
        const paths = isUpload
            ? [hostPrefix + from, containerPrefix + to]
            : [containerPrefix + from, hostPrefix + to];
        outcomes.push(
            (await cli.runCommand(['cp', ...paths], { cwd, program: tool })).status === 0,
        );
    }
    const listCommand = repeatForEachCase(`${LIST_TREE}; echo =`);
    const trees = await (isUpload
        ? execInContainer(`cd ${root}; ${listCommand}`)
        : cli.runBash(listCommand, { cwd }));
    return COPY_CASES.map((copyCase, i) => [
        copyCase,
        outcomes[i],
        trees.assertOk().split('=\n')[i].split('\n'),
    ]);
}

describe('copies as docker cp does', { concurrency: true }, () => {
    for (const [direction, isUpload] of Object.entries({
        'to the sandbox': true,
        'from the sandbox': false,
    })) {
        test(direction, async (t) => {
            const expected = await runCopyCases(t, 'docker', referenceContainer, isUpload);
            const actual = await runCopyCases(t, 'sandpit', sandboxId, isUpload);
            assert.deepEqual(actual, expected);
        });
    }
});

test('a round trip preserves content and mtime, and prints nothing to a pipe', async (t) => {
    const content = randomBytes(5 << 20);
    const cwd = createTempTree(t, { 'a:b': content });
    fs.utimesSync(join(cwd, 'a:b'), 1e9, 1e9);
    const job = await cli.runBash(
        `sandpit cp ./a:b ${sandboxId}: && sandpit cp ${sandboxId}:a:b back`,
        {
            cwd,
        },
    );
    assert.equal(job.assertOk() + job.stderr, '');
    assert.ok(fs.readFileSync(join(cwd, 'back')).equals(content));
    assert.equal(fs.statSync(join(cwd, 'back')).mtimeMs, 1e12);
});

test('- means a tar archive on stdin or stdout', async (t) => {
    const cwd = createTempTree(t, { 'tarred/a': 'text' });
    const line = `tar c . | sandpit cp - ${sandboxId}:/tmp &&
        sandpit cp ${sandboxId}:/tmp/tarred - | tar xO`;
    assert.equal((await cli.runBash(line, { cwd })).assertOk(), 'text');
    (
        await cli.runCommand(['cp', '-', `${sandboxId}:`], { input: 'no tar '.repeat(200) })
    ).assertFailed(/format/i);
    const { screen } = await cli.startTerminal(`sandpit cp ${sandboxId}:/tmp/tarred -`).ended;
    assert.match(screen, /^sandpit: .*terminal/);
});

test('symbolic links that point outside the copied tree are skipped', async (t) => {
    const cwd = createTempDir(t);
    const createLinks = `mkdir links; cd links
        ln -s /etc a; ln -s ../up b; ln -s . c; ln -s c/.. d; ln -s a e`;
    await cli.getOutput(['exec', sandboxId, 'sh', '-c', createLinks]);
    const job = await cli.runCommand(['cp', `${sandboxId}:links`, '.'], { cwd });
    job.assertFailed(/skipped 3 symbolic links/, 0);
    assert.deepEqual(fs.readdirSync(join(cwd, 'links')), ['c', 'e']);
});

test('a special file is rejected and left unchanged', async (t) => {
    const cwd = createTempDir(t);
    (await cli.runBash('mkfifo pipe; ln -s pipe link', { cwd })).assertOk();
    for (const name of ['pipe', 'link']) {
        (await cli.runCommand(['cp', `${sandboxId}:/etc/passwd`, name], { cwd })).assertFailed(
            /not a regular file/,
        );
        assert.ok(fs.statSync(join(cwd, name)).isFIFO());
    }
    (await cli.runCommand(['cp', 'pipe', `${sandboxId}:`], { cwd })).assertFailed(
        /not a regular file/,
    );
});

test('usage and path errors name their cause', async () => {
    (await cli.runCommand(['cp', 'a', 'b'])).assertFailed(/exactly one operand/);
    (await cli.runCommand(['cp', 'nobody:a', 'b'])).assertFailed(
        /unknown sandbox "nobody".*sandpit ls/,
    );
    (await cli.runCommand(['cp', `${sandboxId}:absent`, '.'])).assertFailed(/absent: no such file/);
    (await cli.runCommand(['cp', 'bin', `${sandboxId}:/usr`])).assertFailed(
        /Permission denied|Read-only/,
    );
});

for (const [name, env, isColoured] of [
    ['a slow copy shows a progress bar on a terminal', {}, true],
    ["NO_COLOR disables the progress bar's colour", { NO_COLOR: '1' }, false],
]) {
    test(name, async (t) => {
        const cwd = createTempTree(t, { a: 'text' });
        const line = `{ tar c a; read -r </dev/tty; } | sandpit cp - ${sandboxId}:/tmp`;
        const terminal = cli.startTerminal(line, { cwd, env });
        await terminal.waitForOutput(/\[[= ]+\] Copying: 10 KiB/);
        terminal.sendKeys('\r');
        const output = (await terminal.ended).assertOk();
        assert.equal(output.includes('\x1b[36m'), isColoured);
        assert.ok(output.endsWith('\r\x1b[K'));
    });
}
