// Each limit stops the script, is named in the error, preserves earlier output, and does not affect
// later runs.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createClock } from '../harness/clock.js';
import { fileScope, startManager } from '../harness/index.js';

const clock = await createClock(fileScope);
const env = { ...clock.env, SANDBOX_MEMORY_LIMIT: '192m', SANDPIT_DISK_LIMIT: '16m' };
const sandpit = await startManager(fileScope, { env });
const sandbox = await sandpit.createSandbox();

/** Returns a script that writes to `path`. It stops after 4 GB in case the limit fails. */
const makeDiskFillScript = (path) => `
    import { appendFileSync } from 'node:fs';
    console.log('begun');
    for (let i = 0; i < 4000; i++) {
        appendFileSync('${path}', Buffer.alloc(1e6, 1));
        await new Promise((resolve) => setTimeout(resolve, 5));
    }
`;

for (const [tool, runner] of Object.entries({ run_js_ephemeral: sandpit, run_js: sandbox })) {
    async function assertRunStopped(reply, ...patterns) {
        assert.equal(reply.assertFailed(...patterns).stdout, 'begun\n');
        assert.equal((await runner.run('console.log(1)')).assertOk().json, 1);
    }

    test(`${tool} enforces the timeout`, async () => {
        const code = `
            import { writeFileSync } from 'node:fs';
            process.on('SIGTERM', () => {});
            writeFileSync('partial.txt', 'half');
            console.log('begun');
            for (;;);
        `;
        const reply = await clock.forceTimeout(sandpit, 'begun', (...rest) =>
            runner.run(code, ...rest),
        );
        await assertRunStopped(reply, /timed out/, /ETIMEDOUT/, /timeoutMs/);
        assert.equal(reply.getFile('partial.txt').text, 'half');
    });

    for (const [kind, item] of Object.entries({
        buffers: 'Buffer.alloc(1e7, 1)',
        'the heap': 'new Array(1.25e6).fill(i)',
    })) {
        test(`${tool} enforces the memory limit for ${kind}`, async () => {
            const code = `console.log('begun'); const all = [];
                          for (let i = 0; i < 200; i++) all.push(${item});`;
            await assertRunStopped(await runner.run(code), /out of memory/, /SANDBOX_MEMORY_LIMIT/);
        });
    }
}

for (const path of ['big.bin', 'files/big.bin', '/tmp/big.bin']) {
    test(`the disk limit applies to ${path}`, async () => {
        const reply = (await sandpit.run(makeDiskFillScript(path))).assertFailed(
            /disk/,
            /SANDPIT_DISK_LIMIT/,
        );
        assert.equal(reply.stdout, 'begun\n');
    });
}

test('a sandbox that exceeded its disk limit can be cleaned up and reused', async () => {
    await sandbox.getOutput('echo precious > kept.txt');
    (await sandbox.run(makeDiskFillScript('big.bin'))).assertFailed(/disk/, /SANDPIT_DISK_LIMIT/);
    assert.equal(await sandbox.getOutput(['rm big.bin', 'cat kept.txt']), 'precious');
});

test('the number of processes is limited', async () => {
    const code = `
        import { spawnSync } from 'node:child_process';
        const loop = 'for i in $(seq 600); do sleep 60 >/dev/null 2>&1 & echo $i; done';
        console.log(spawnSync('sh', ['-c', loop]).stdout.toString().trim().split('\\n').at(-1));
    `;
    const processCount = (await sandpit.run(code)).assertOk().json;
    assert.ok(processCount > 100 && processCount < 512, `${processCount} processes started`);
});

test('RUN_SCRIPT_TIMEOUT is the default timeout, and timeoutMs overrides it', async (t) => {
    const manager = await startManager(t, { env: { RUN_SCRIPT_TIMEOUT: '100' } });
    const code = `import 'ms'; setTimeout(() => {}, 300)`;
    (await manager.run('setTimeout(() => {}, 20_000)')).assertFailed(/timed out/, /\b100\b|0\.1/);
    (await manager.run(code, { dependencies: ['ms@2'], timeoutMs: 60_000 })).assertOk();
});
