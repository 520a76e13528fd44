// The result of running a script. run_js and run_js_ephemeral must agree, so each case runs on
// both.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { fileScope, makeUniqueName, startManager } from '../harness/index.js';

const sandpit = await startManager(fileScope);
const runners = { run_js_ephemeral: sandpit, run_js: await sandpit.createSandbox() };

const GIF = 'R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=';

for (const [tool, runner] of Object.entries(runners)) {
    test(`${tool}: a simple run returns only its output and telemetry`, async () => {
        const reply = (await runner.run(`console.log('hello')`)).assertOk();
        assert.equal(reply.content.length, 2);
        assert.equal(reply.texts[0], 'Node.js process output:\nhello\n');
        assert.equal(reply.result.structuredContent, undefined);

        const { installTimeMs, installOutput, runTimeMs, exitCode } = reply.telemetry;
        assert.equal(installTimeMs, 0);
        assert.equal(installOutput, 'Skipped npm install (no dependencies)');
        assert.equal(typeof runTimeMs, 'number');
        assert.equal(exitCode, 0);
    });

    test(`${tool}: a script that prints, saves and throws returns all six parts in order`, async () => {
        const reply = await runner.run(`
            import { writeFileSync } from 'node:fs';
            console.log('out');
            console.error('err');
            writeFileSync('dot.gif', Buffer.from('${GIF}', 'base64'));
            throw new RangeError('too far');
        `);
        reply.assertFailed(/RangeError: too far/);
        assert.deepEqual(
            reply.content.map(({ type, text }) => text?.split(':')[0] ?? type.split('_')[0]),
            [
                'Node.js process output',
                'Standard error',
                'Error during execution',
                'List of changed files',
                'image',
                'resource',
                'Telemetry',
            ],
        );
        assert.equal(reply.stdout, 'out\n');
        assert.match(reply.stderr, /^err\n[^]*\.m?js:6\b/);
        assert.equal(reply.telemetry.exitCode, 1);
    });

    test(`${tool}: an exit code or a signal is reported as the cause`, async () => {
        const exited = (await runner.run(`console.log('bye'); process.exit(3)`)).assertFailed(
            /\b3\b/,
        );
        assert.equal(exited.stdout, 'bye\n');
        assert.equal(exited.telemetry.exitCode, 3);

        const killed = await runner.run(`process.kill(process.pid, 'SIGKILL')`);
        assert.doesNotMatch(killed.assertFailed(/SIGKILL|signal|137/).cause, /out of memory/);
    });

    test(`${tool}: output on stderr is not a failure`, async () => {
        assert.equal((await runner.run(`console.error('careful')`)).assertOk().stderr, 'careful\n');
    });

    test(`${tool}: a failing node:test fails the run, with its report`, async () => {
        const reply = await runner.run(`
            import assert from 'node:assert';
            import test from 'node:test';
            test('sums up', () => assert.equal(1 + 1, 3));
        `);
        assert.match(reply.assertFailed().stdout, /sums up/);
        assert.equal(reply.telemetry.exitCode, 1);
    });

    test(`${tool}: output and files are returned however a script exits`, async () => {
        for (const [exitStatement, exitCode] of [
            [`throw new Error('no')`, 1],
            ['process.exit(3)', 3],
            ['', 0],
            [`(await import('node:test')).test('fails', () => Promise.reject())`, 1],
        ]) {
            const name = `${makeUniqueName('left')}.txt`;
            const reply = await runner.run(`console.log('out'); console.error('err');
                (await import('node:fs')).writeFileSync('${name}', 'behind'); ${exitStatement}`);
            assert.deepEqual([reply.isError, reply.telemetry.exitCode], [exitCode > 0, exitCode]);
            assert.match(reply.stdout + reply.stderr, /^out\n[^]*\berr\n/);
            assert.equal(reply.getFile(name).text, 'behind');
        }
    });

    test(`${tool}: syntax errors and unhandled rejections are reported as the cause`, async () => {
        (await runner.run('const = 1')).assertFailed(/SyntaxError/);
        (await runner.run(`Promise.reject(new Error('later'))`)).assertFailed(/later/);
    });

    test(`${tool}: importing an undeclared package gets a hint to add it`, async () => {
        (await runner.run(`import 'left-pad'`)).assertFailed(/left-pad/, /dependencies/);
        (await runner.run(`import '@acme/kit/deep.js'`)).assertFailed(/@acme\/kit/, /dependencies/);
    });

    test(`${tool}: code runs unmodified, as a module in /workspace`, async () => {
        const code = [
            '#!/usr/bin/env node',
            `import fs from 'node:fs'; // $HOME \`date\` "q" 'q' \\n %s 🐚\r`,
            'const source = fs.readFileSync(new URL(import.meta.url), "utf8");',
            'const files = fs.statSync("files").isDirectory();',
            'const stdin = fs.readFileSync(0, "utf8");',
            'console.log(JSON.stringify({ source, cwd: process.cwd(), files, stdin }));',
        ].join('\n');
        const expected = { source: code, cwd: '/workspace', files: true, stdin: '' };
        assert.deepEqual((await runner.run(code)).assertOk().json, expected);
    });

    test(`${tool}: arbitrary output bytes are converted to valid text`, async () => {
        const reply = await runner.run(`
            import { writeSync } from 'node:fs';
            writeSync(1, Buffer.from([0x61, 0, 0xff, 0x1b, 0x62]));
            for (const byte of Buffer.from('🐚')) {
                writeSync(1, Buffer.of(byte));
                await new Promise((resolve) => setTimeout(resolve, 5));
            }
            writeSync(2, Buffer.from('é').subarray(0, 1));
        `);
        // eslint-disable-next-line no-control-regex
        assert.match(reply.assertOk().stdout, /^a[\0\ufffd]\ufffd\x1bb🐚$/u);
        assert.equal(reply.stderr, '\ufffd');
    });

    test(`${tool}: a child that keeps stdout open does not delay the reply`, async () => {
        const reply = await runner.run(`
            import { spawn } from 'node:child_process';
            spawn('sleep', ['600'], { stdio: 'inherit', detached: true }).unref();
            console.log('done');
        `);
        assert.equal(reply.assertOk().stdout, 'done\n');
    });

    test(`${tool}: workers and forked children run as in plain Node`, async () => {
        const code = `
            import { fork } from 'node:child_process';
            import { once } from 'node:events';
            import { Worker } from 'node:worker_threads';
            const [a] = await once(new Worker('./worker.mjs'), 'message');
            const [b] = await once(fork('./child.mjs'), 'message');
            console.log(a * b);
        `;
        const files = [
            {
                path: 'worker.mjs',
                content: `(await import('node:worker_threads')).parentPort.postMessage(6)`,
            },
            { path: 'child.mjs', content: 'process.send(7, () => process.disconnect())' },
        ];
        assert.equal((await runner.run(code, { files })).assertOk().json, 42);
    });

    test(`${tool}: 5 MB of source runs`, async () => {
        const reply = await runner.run(`console.log('${'x'.repeat(5e6)}'.length)`);
        assert.equal(reply.assertOk().json, 5e6);
    });
}

test('the entry file of an ephemeral run is index.js', async () => {
    const reply = await sandpit.run('console.log(import.meta.url, process.argv[1])');
    assert.equal(reply.assertOk().stdout, 'file:///workspace/index.js /workspace/index.js\n');
});

test("a script's own error text is not mistaken for a limit", async () => {
    const reply = await sandpit.run(`throw new Error('upload: File too large')`);
    assert.doesNotMatch(reply.assertFailed(/upload: File too large/).cause, /disk/);
});

test('a script that sends SIGSTOP to every process still times out', async () => {
    const reply = await sandpit.run(`process.kill(-1, 'SIGSTOP'); for (;;);`, { timeoutMs: 300 });
    assert.doesNotMatch(reply.assertFailed(/ETIMEDOUT/).cause, /does not answer/);
});

test("a dependency that conflicts with the workspace's installed version is rejected", async () => {
    const sandbox = await sandpit.createSandbox();
    await sandbox.getOutput('npm install ms@2.0.0');
    (await sandbox.run(`import 'ms'`, { dependencies: ['ms@2.1.3'] })).assertFailed(
        /npm install 'ms@2.1.3'/,
    );
    (await sandbox.run(`import 'ms'`, { dependencies: ['ms@^2'] })).assertOk();
});
