// All output arrives, however the process that wrote it ends.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { createCli } from '../harness/cli.js';
import { fileScope, images, startManager } from '../harness/index.js';

const sandpit = await startManager(fileScope, { env: { SANDPIT_POOL_SIZE: '0' } });
const sandbox = await sandpit.createSandbox();
const cli = createCli(fileScope, { SANDPIT_POOL_SIZE: '0' });

const LINE_BYTES = 1_000_000;
const EXPECTED = `${'x'.repeat(LINE_BYTES)}\nEND\n`;

const makeScript = (method, ending) =>
    `console.${method}("x".repeat(${LINE_BYTES})); console.${method}("END"); ${ending}`;
const exitScript = makeScript('log', 'process.exit(0)');

/** Asserts that the saved output that `text` links to starts with `expected`. */
async function assertSavedOutput(text, expected = EXPECTED) {
    const [uri] = text.match(/\w+:\/\/[^\s\]]*std(out|err)[\w.]*\w/);
    const output = String(await sandpit.readResource(uri));
    assert.ok(output.startsWith(expected), `${output.length} of ${expected.length} bytes arrived`);
}

describe('output', { concurrency: 2 }, () => {
    test('a child whose output is never read keeps running', async () => {
        const reply = await sandbox.run(`
            import { spawn } from 'node:child_process';
            const code = 'for (let i = 0; i < 100; i++) console.log("x".repeat(1e5)); process.exit(4)';
            spawn('node', ['-e', code]).on('exit', (exitCode) => console.log(exitCode));
        `);
        assert.equal(reply.assertOk().json, 4);
    });

    test('run_js_ephemeral returns all output of a script that exits', async () => {
        await assertSavedOutput((await sandpit.run(exitScript)).assertOk().stdout);
    });

    for (const ending of ['process.exit(2)', 'throw Error("late")', 'process.kill(0, "SIGKILL")']) {
        test(`run_js returns all output before ${ending}`, async () => {
            await assertSavedOutput((await sandbox.run(makeScript('log', ending))).stdout);
            await assertSavedOutput((await sandbox.run(makeScript('error', ending))).stderr);
        });
    }

    test('corked and synchronous writes are complete', async () => {
        const reply = await sandbox.run(`
            import { writeSync } from 'node:fs';
            process.stdout.cork();
            for (let i = 0; i < 5; i++) process.stdout.write('x'.repeat(${LINE_BYTES / 10}));
            process.stdout.uncork();
            writeSync(1, 'x'.repeat(${LINE_BYTES / 2}) + '\\nEND\\n');
            process.exit(0);
        `);
        await assertSavedOutput(reply.assertOk().stdout);
    });

    test('node under sandbox_exec loses nothing, with an empty environment or in a pipeline', async () => {
        const command = `env -i "$(command -v node)" -e '${exitScript}'`;
        await assertSavedOutput((await sandbox.exec(command)).assertOk().texts[0]);
        assert.equal(Number(await sandbox.getOutput(`${command} | wc -c`)), EXPECTED.length);
    });

    test('a child process loses nothing, whether its output is inherited or captured', async () => {
        const reply = await sandbox.run(`
            import { spawnSync } from 'node:child_process';
            const args = ['-e', '${exitScript}'];
            spawnSync('node', args, { stdio: 'inherit' });
            console.error(spawnSync('node', args).stdout.length);
        `);
        await assertSavedOutput(reply.assertOk().stdout);
        assert.equal(Number(reply.stderr), EXPECTED.length);
    });

    test('a program that shares its output pipe with Node loses nothing', async () => {
        const reply = await sandbox.exec([
            `node -e 'process.stdout; fs.writeFileSync("ready", ""); setTimeout(() => {}, 20_000)' &`,
            'until [ -e ready ]; do sleep 0.01; done',
            'head -c 20000000 /dev/zero; status=$?; kill $!; exit $status',
        ]);
        assert.equal(reply.assertOk().stderr, undefined);
    });

    test('Node 18 loses nothing', async () => {
        const reply = await sandpit.run(exitScript, { image: images.node18 });
        await assertSavedOutput(reply.assertOk().stdout);
    });

    test('sandpit run prints all output', async () => {
        const job = await cli.runCommand(['run', '-e', makeScript('error', exitScript)]);
        assert.deepEqual([job.stdout.length, job.stderr.length], Array(2).fill(EXPECTED.length));
    });
});
