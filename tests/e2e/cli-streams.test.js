// What passes between a shell and a script: bytes, arguments, exit codes, signals and timeouts.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';

import { createCli } from '../harness/cli.js';
import { fileScope, serveHttp, waitUntil } from '../harness/index.js';

const cli = createCli(fileScope);
const sandboxId = await cli.getOutput(['up']);

const RUN_FOREVER = `console.log('pid', process.pid); setInterval(() => {}, 1000);`;
const waitForProcessExit = (pid) =>
    waitUntil(`process ${pid} has exited`, async () => {
        return (
            (await cli.runCommand(['exec', sandboxId, 'test', '-e', `/proc/${pid}`])).status === 1
        );
    });

for (const [command, buildArgs] of Object.entries({
    run: (code, ...args) => ['run', '-e', code, '--', ...args],
    exec: (code, ...args) => ['exec', sandboxId, '--', 'node', '-e', code, '--', 'script', ...args],
})) {
    test(`${command} passes bytes and the exit code through exactly`, async () => {
        const input = randomBytes(3 << 20);
        const code = `process.stdin.pipe(process.stdout); process.stdin.pipe(process.stderr);
            process.exitCode = 201`;
        const job = await cli.runCommand(buildArgs(code), { input });
        assert.equal(job.status, 201);
        assert.ok(job.bytes.equals(input));
        assert.ok(Buffer.from(job.stderr, 'latin1').equals(input));
    });

    test(`${command} passes arguments unchanged, including very long ones`, async () => {
        const args = ['', 'a b', '--help', '--', '$HOME', '*', 'é\n"', 'x'.repeat(131_000)];
        const code = 'console.log(JSON.stringify(process.argv.slice(2)))';
        assert.deepEqual(JSON.parse(await cli.getOutput(buildArgs(code, ...args))), args);
    });

    test(`${command} streams output, and exits while stdin is still open`, async () => {
        const code = `console.log('ask'); process.stdin.on('data', (line) => process.exit(+line))`;
        const job = cli.start(buildArgs(code));
        await job.waitForOutput(/ask/);
        job.sendKeys('7\n');
        assert.equal((await job.ended).status, 7);
    });

    test(`${command} lets the script handle a signal`, async () => {
        const job = cli.start(
            buildArgs(`process.on('SIGTERM', () => process.exit(9)); ${RUN_FOREVER}`),
        );
        await job.waitForOutput(/pid/);
        job.child.kill('SIGTERM');
        assert.equal((await job.ended).status, 9);
    });
}

for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGKILL']) {
    test(`${signal} terminates both the script and the CLI`, async () => {
        const job = cli.start(['exec', sandboxId, 'node', '-e', RUN_FOREVER]);
        const [, pid] = await job.waitForOutput(/pid (\d+)\n/);
        job.child.kill(signal);
        assert.equal((await job.ended).signal, signal);
        await waitForProcessExit(pid);
    });
}

test('Ctrl-C terminates a script that ignores SIGINT', async () => {
    const code = `process.on('SIGINT', () => {}); ${RUN_FOREVER}`;
    const terminal = cli.startTerminal(`exec sandpit exec ${sandboxId} node -e "${code}"`);
    const [, pid] = await terminal.waitForOutput(/pid (\d+)\r/);
    terminal.sendKeys('\x03');
    assert.equal((await terminal.ended).status, 130);
    await waitForProcessExit(pid);
});

test('a signal is handled while stdout is not being read', async () => {
    const job = cli.start(['exec', sandboxId, 'yes']);
    await job.waitForOutput(/y/);
    job.child.stdout.pause();
    job.child.on('exit', () => job.child.stdout.destroy()).kill('SIGTERM');
    assert.equal((await job.ended).signal, 'SIGTERM');
});

test('a closed pipe terminates the script without a message', async () => {
    const job = await cli.runBash(
        `sandpit exec ${sandboxId} sh -c 'echo $$; exec yes' | head -1; echo "\${PIPESTATUS[0]}"`,
    );
    const [pid, status] = job.assertOk().split('\n');
    assert.deepEqual([status, job.stderr], ['141', '']);
    await waitForProcessExit(pid);
});

test('a failure to write the output is an error', async () => {
    (await cli.runBash(`sandpit exec ${sandboxId} echo hi >/dev/full`)).assertFailed(
        /No space left/,
    );
    (await cli.runBash('sandpit manual >/dev/full')).assertFailed(/cannot write the output/);
});

test('the CLI works with closed descriptors and as a background job', async () => {
    assert.equal((await cli.runBash(`sandpit exec ${sandboxId} wc -c <&- 2>&-`)).assertOk(), '0\n');
    const line = `set -m; sandpit exec ${sandboxId} echo from behind & wait $!`;
    assert.match((await cli.startTerminal(line).ended).assertOk(), /from behind/);
});

test('a timeout exits with 124 and names the flag', async () => {
    const job = await cli.runCommand(['run', '--timeout', '500ms', '-e', 'for (;;);']);
    job.assertFailed(/timed out after 0\.5 s.*--timeout/, 124);
    (await cli.runCommand(['exec', sandboxId, '--timeout=0.2s', 'sleep', '600'])).assertFailed(
        /after 0\.2 s/,
        124,
    );
    assert.equal(
        await cli.getOutput(['exec', sandboxId, '--timeout', '2m', 'echo', 'in time']),
        'in time',
    );
    (await cli.runCommand(['run', '--timeout', 'soon', '-e', '1'])).assertFailed(
        /--timeout.*500ms.*"soon"/,
    );
});

test('exit codes follow shell conventions', async () => {
    assert.equal(
        (await cli.runCommand(['exec', sandboxId, 'sh', '-c', 'kill -USR1 $$'])).status,
        138,
    );
    (await cli.runCommand(['exec', sandboxId, 'no-such-program'])).assertFailed(
        /no-such-program/,
        127,
    );
    (await cli.runCommand(['exec', sandboxId, '/etc/passwd'])).assertFailed(
        /Permission denied/,
        126,
    );
});

test('a denied connection is reported with the setting that allows it', async (t) => {
    const server = await serveHttp(t, (request, response) => response.end());
    const code = `fetch('${server.sandboxUrl}')`;
    (await cli.runCommand(['run', '-e', code])).assertFailed(/sandpit: .*SANDPIT_ALLOW/, 1);
});

test('Ctrl-Z suspends the script with its client, and fg resumes both', async () => {
    const shell = cli.startTerminal('bash --norc -i');
    shell.sendKeys(
        `sandpit exec ${sandboxId} -- sh -c 'echo pid $$; read line; echo "got $line"'\n`,
    );
    const [, pid] = await shell.waitForOutput(/pid (\d+)/);
    shell.sendKeys('\x1a');
    await shell.waitForOutput(/Stopped/);
    await waitUntil('the script is suspended', async () =>
        /\) T /.test(await cli.getOutput(['exec', sandboxId, 'cat', `/proc/${pid}/stat`])),
    );
    shell.sendKeys('fg\n');
    await shell.waitForOutput(/read line/);
    shell.sendKeys('more\n');
    await shell.waitForOutput(/got more/);
});

test('Ctrl-Z suspends a client whose reader has stalled', async () => {
    const shell = cli.startTerminal('bash --norc -i');
    shell.sendKeys(`sandpit exec ${sandboxId} -- yes | { head -c 2; sleep 60; }\n`);
    await shell.waitForOutput(/y\r\n/);
    shell.sendKeys('\x1a');
    await shell.waitForOutput(/Stopped/);
    shell.sendKeys('kill %1\n');
});
