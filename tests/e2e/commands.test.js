// sandbox_exec: shell semantics, and process trees that are killed with their call.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createClock } from '../harness/clock.js';
import { fileScope, startManager, waitUntil } from '../harness/index.js';

const clock = await createClock(fileScope);
const sandpit = await startManager(fileScope, { env: clock.env });
const sandbox = await sandpit.createSandbox();

/** Returns the command lines of all processes in the sandbox. */
const listProcesses = () =>
    sandbox.getOutput(`cat /proc/[0-9]*/cmdline 2>/dev/null | tr '\\0' ' '`);

const waitForNoProcess = (pattern) =>
    waitUntil(`no process matches ${pattern}`, async () => !pattern.test(await listProcesses()));

test('commands run in a shell, unmodified', async () => {
    assert.match(await sandbox.getOutput('echo $(date +%Y)'), /^\d{4}$/);
    assert.equal(
        await sandbox.getOutput(`printf '%s|' "a  b" 'c$d' \\* é | tr a A`),
        'A  b|c$d|*|é|',
    );
    assert.equal(await sandbox.getOutput(`cat <<'END'\nit's "$here"\nEND`), `it's "$here"`);
    assert.equal(await sandbox.getOutput(['true # a comment', 'cat', 'echo after']), 'after');
});

test('commands run in bash', async () => {
    const commands = [
        'mkdir -p app/{src,test}',
        'echo "directories=(app/*)" > list.sh; source list.sh',
        'set -o pipefail; [[ -d app/src ]] && cat <(echo "${directories[@]}")',
    ];
    assert.equal(await sandbox.getOutput(commands), 'app/src app/test');
});

test('the first text block has the outputs, joined by a newline', async () => {
    const reply = (await sandbox.exec(['printf one', 'echo aside >&2; printf two'])).assertOk();
    assert.equal(reply.texts[0], 'one\ntwo');
    assert.match(reply.text, /aside/);
});

test('cd and export persist within a call, but not between calls', async () => {
    const commands = ['mkdir -p sub', 'cd sub', 'export MOOD=calm', 'echo "$PWD $MOOD"'];
    assert.equal(await sandbox.getOutput(commands), '/workspace/sub calm');
    assert.equal(await sandbox.getOutput('echo "$PWD $MOOD"'), '/workspace');
});

test('the first failure is reported with its command and code, and ends the call', async () => {
    for (const failing of ['exit 3', `sh -c 'exit 3'`]) {
        const reply = await sandbox.exec(['echo one', failing, 'touch two']);
        assert.match(reply.assertFailed(new RegExp(failing), /\b3\b[^]*\b3\b/).texts[0], /^one/);
    }
    assert.match((await sandbox.exec('no-such-program')).assertFailed(/127/).text, /not found/);
    assert.match((await sandbox.exec(['echo one', 'if ('])).assertFailed().texts[0], /^one/);
    await sandbox.getOutput('[ ! -e two ]');
});

test('a background child does not block the call, and survives even if it prints', async () => {
    const child = '(until [ -e go ]; do sleep 0.02; done; seq 100000 && touch printed) &';
    assert.equal(await sandbox.getOutput(`${child} echo ready`), 'ready');
    await sandbox.getOutput(['touch go', 'until [ -e printed ]; do sleep 0.02; done']);
});

test('calls on one sandbox run concurrently', async () => {
    await sandbox.getOutput('mkfifo pipe');
    const [received] = await Promise.all([
        sandbox.getOutput('cat pipe'),
        sandbox.getOutput('echo hi > pipe'),
    ]);
    assert.equal(received, 'hi');
});

test("a timeout kills the call's process tree and no other process", async () => {
    await sandbox.getOutput('sleep 701 &');
    const command = '(setsid sleep 702 &); (sleep 703; touch late) & echo begun; wait';
    const reply = await clock.forceTimeout(sandpit, 'begun', (...rest) =>
        sandbox.exec(command, ...rest),
    );

    assert.match(reply.assertFailed(/timed out/, /ETIMEDOUT/).texts[0], /^begun/);
    await waitForNoProcess(/sleep 70[23]/);
    assert.match(await listProcesses(), /sleep 701/);
    await sandbox.getOutput('[ ! -e late ]');
});

test("cancellation kills the call's process tree, and not a concurrent call", async () => {
    const concurrentCall = sandbox.getOutput(
        'until [ -e done ]; do sleep 0.02; done; echo unharmed',
    );
    const controller = new AbortController();
    const command = '(echo begun; sleep 704; touch late) & wait';
    let hasStarted = false;
    const onprogress = ({ message }) => (hasStarted ||= /begun/.test(message));
    const cancelledCall = sandbox.exec(command, {}, { signal: controller.signal, onprogress });
    await waitUntil('the output is reported', () => hasStarted);

    controller.abort();
    await assert.rejects(cancelledCall);
    await waitForNoProcess(/sleep 704/);
    await sandbox.getOutput(['[ ! -e late ]', 'touch done']);
    assert.equal(await concurrentCall, 'unharmed');
});

test("a run_js timeout also kills the script's children", async () => {
    const code = `(await import('child_process')).spawn('sleep', ['705'], { detached: true });
        console.log('begun')`;
    const reply = await clock.forceTimeout(sandpit, 'begun', (...rest) =>
        sandbox.run(code, ...rest),
    );
    reply.assertFailed(/timed out/);
    await waitForNoProcess(/sleep 705/);
});

test('orphans are reaped', async () => {
    await sandbox.getOutput('(true &); (true &)');
    const readProcessStates = () => sandbox.getOutput('cat /proc/[0-9]*/stat 2>/dev/null || true');
    await waitUntil('no zombie is left', async () => !/\) Z /.test(await readProcessStates()));
});

test('long output is bounded, and keeps its head and tail', async () => {
    const reply = (await sandbox.exec('seq 2000000')).assertOk();
    assert.ok(reply.bytes < 1e6);
    assert.match(reply.texts[0], /^1\n2\n[^]*\n2000000\b/);
});

test('npm install -g works for a user that the image does not define', async () => {
    assert.equal(await sandbox.getOutput(['npm install -g semver@7 >&2', 'semver 1.2.3']), '1.2.3');
});

test('a command that needs root gets a hint', async () => {
    (await sandbox.exec('apt-get install -y jq')).assertFailed(/root/i, /image/);
});
