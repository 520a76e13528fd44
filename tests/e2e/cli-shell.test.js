// `sandpit shell` and `exec --tty`, on a real pseudo-terminal.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createCli } from '../harness/cli.js';
import { fileScope, waitUntil } from '../harness/index.js';

const cli = createCli(fileScope);
const sandboxId = await cli.getOutput(['up']);

const PROMPT = /workspace\$ $/;
const ALTERNATE_SCREEN = '\x1b[?1049h';
const SHOW_CURSOR = '\x1b[?25h';

/** Runs `command`, printing the terminal modes before and after. `pid` is the CLI's PID. */
async function startWithModeCheck(command, client = cli) {
    const line = `stty -g; sh -c 'echo "pid $$"; exec "$@"' - ${command}
        echo "status $?"; stty -g`;
    const terminal = client.startTerminal(line);
    const [, modes, pid] = await terminal.waitForOutput(/^(\S+)\r\npid (\d+)\r/);
    terminal.assertRestoredOnExit = async (status) => {
        const [, actual, modesAfter] = (await terminal.ended).stdout.match(/status (\d+)\r\n(\S+)/);
        assert.deepEqual([Number(actual), modesAfter], [status, modes]);
    };
    return Object.assign(terminal, { pid: Number(pid) });
}

async function openShell(id, client) {
    const terminal = await startWithModeCheck(`sandpit shell ${id}`, client);
    await terminal.waitForOutput(PROMPT);
    return terminal;
}

test('a shell in a new sandbox has a terminal and returns its exit code', async () => {
    const terminal = await openShell('');
    terminal.sendKeys('echo "$TERM $(stty size) $(tty)"; exit 5\r');
    await terminal.waitForOutput(/xterm 24 80 \/dev\/pts\//);
    await terminal.assertRestoredOnExit(5);
    assert.equal(await cli.getOutput(['ls', '-q']), sandboxId);
});

test('job control works', async () => {
    const terminal = await openShell(sandboxId);
    terminal.sendKeys(`sh -c 'trap "echo res\\umed" CONT; echo $((6 * 7)); read x; exec cat'\r`);
    await terminal.waitForOutput(/42\r/);
    terminal.sendKeys('\x1a');
    await terminal.waitForOutput(/Stopped/);
    terminal.sendKeys('fg\r');
    await terminal.waitForOutput(/resumed/);
    terminal.sendKeys('\x03');
    await terminal.waitForOutput(PROMPT);
    terminal.sendKeys('\x04');
    await terminal.assertRestoredOnExit(130);
});

test('a full-screen program receives each key and each resize', async () => {
    const code = `
        const { stdin, stdout } = process;
        const draw = () => stdout.write('\\x1b[H<' + stdout.rows + 'x' + stdout.columns + '>');
        stdin.setRawMode(true).on('data', (key) =>
            key[0] == 113 ? process.exit() : stdout.write('key' + key[0]));
        stdout.on('resize', draw).write('\\x1b[?1049h');
        draw();`;
    const terminal = await startWithModeCheck(`sandpit exec -t ${sandboxId} node -e "${code}"`);
    await terminal.waitForOutput(/<24x80>/);
    await terminal.resize(50, 132);
    await terminal.waitForOutput(/<50x132>/);
    for (const key of [3, 13, 19, 26]) {
        terminal.sendKeys(Buffer.from([key]));
        await terminal.waitForOutput(`key${key}`);
    }
    terminal.sendKeys('q');
    await terminal.assertRestoredOnExit(0);
    assert.ok(terminal.stdout.includes(ALTERNATE_SCREEN));
});

for (const [signal, status] of Object.entries({ SIGTERM: 143, SIGHUP: 129, SIGUSR1: 138 })) {
    test(`the terminal is restored after ${signal}`, async () => {
        const terminal = await openShell(sandboxId);
        process.kill(terminal.pid, signal);
        await terminal.assertRestoredOnExit(status);
        assert.ok(terminal.stdout.includes(SHOW_CURSOR));
    });
}

test('the terminal is restored after a timeout', async () => {
    const terminal = await startWithModeCheck(
        `sandpit exec -t --timeout 200ms ${sandboxId} sleep 600`,
    );
    await terminal.assertRestoredOnExit(124);
    assert.match(terminal.stdout, /timed out.*\r\n/);
    assert.ok(terminal.stdout.includes(SHOW_CURSOR));
});

test('the terminal is restored when the sandbox is stopped', async () => {
    const id = await cli.getOutput(['up']);
    const terminal = await openShell(id);
    await cli.getOutput(['stop', id]);
    await terminal.assertRestoredOnExit(125);
    assert.match(terminal.stdout, /was stopped/);
});

test('a shell has no timeout, and restores the terminal if the manager is killed', async (t) => {
    const otherCli = createCli(t, { RUN_SCRIPT_TIMEOUT: '1', SANDPIT_POOL_SIZE: '0' });
    const terminal = await openShell('', otherCli);
    terminal.sendKeys('sleep 0.1; echo $((6 * 7))\r');
    await terminal.waitForOutput(/42\r/);
    process.kill(otherCli.listManagerPids()[0], 'SIGKILL');
    await terminal.assertRestoredOnExit(125);
    assert.match(terminal.stdout, /lost the connection to the manager.*manager\.log/);
});

test('closing the terminal ends the shell', async () => {
    const terminal = await openShell(sandboxId);
    terminal.sendKeys('echo "shell $$"\r');
    const [, pid] = await terminal.waitForOutput(/shell (\d+)\r/);
    terminal.child.kill('SIGKILL');
    const checkProcess = () => cli.runCommand(['exec', sandboxId, 'test', '-e', `/proc/${pid}`]);
    await waitUntil('the shell has exited', async () => (await checkProcess()).status === 1);
});

test('in a pipe, shell reads commands and --tty is rejected', async () => {
    assert.equal(await cli.getOutput(['shell', sandboxId], { input: 'cd /tmp\npwd\n' }), '/tmp');
    (await cli.runCommand(['exec', '-t', sandboxId, 'true'])).assertFailed(
        /--tty needs a terminal/,
    );
});

test('run without a script on a terminal prints a usage error instead of reading stdin', async () => {
    const terminal = await cli.startTerminal('sandpit run').ended;
    assert.equal(terminal.status, 125);
    assert.match(terminal.stdout, /give a file, -e CODE, or -/);
});
