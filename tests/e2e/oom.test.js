// An OOM kill is attributed to the call or service whose process was killed, and to no other.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createCli } from '../harness/cli.js';
import { fileScope, reserveFreePort, startManager, waitUntil } from '../harness/index.js';

const env = { SANDBOX_MEMORY_LIMIT: '192m', SANDPIT_POOL_SIZE: '0' };
const sandpit = await startManager(fileScope, { env });
const sandbox = await sandpit.createSandbox({ name: 'oom' });
const cli = createCli(fileScope, env, sandpit.user);

const ALLOCATE = 'const all = []; for (let i = 0; i < 100; i++) all.push(Buffer.alloc(1e7, 1))';

/** Starts a service whose child exhausts the memory on each request. It then runs `onChildExit`. */
async function startService(onChildExit) {
    const port = await reserveFreePort();
    const code = `
        import { spawn } from 'node:child_process';
        import { createServer } from 'node:http';
        createServer((request, response) => {
            spawn('node', ['-e', '${ALLOCATE}']).on('exit', () => response.end(() => { ${onChildExit} }));
        }).listen(${port});`;
    return { port, url: (await sandbox.run(code, { listenOnPort: port })).assertOk().url };
}

async function getStatus({ port }) {
    const [{ services }] = (await sandpit.call('sandbox_list')).assertOk().json;
    return services.find((service) => service.port === port);
}

test("a service's killed child is shown as the cause, for that service alone", async () => {
    const runningService = await startService('');
    const exitingService = await startService('process.exit(0)');

    await fetch(exitingService.url);
    await waitUntil('the service exits', async () => !(await getStatus(exitingService)).running);
    const exited = await getStatus(exitingService);
    assert.equal(exited.exitCode, 0);
    assert.match(exited.cause, /out of memory.*192 MiB.*SANDBOX_MEMORY_LIMIT/);
    assert.equal((await getStatus(runningService)).cause, undefined);

    await fetch(runningService.url);
    await waitUntil('the cause is listed', async () => (await getStatus(runningService)).cause);
    assert.equal((await getStatus(runningService)).running, true);

    const table = await cli.getOutput(['ls']);
    assert.match(table, /\(exited with 0, out of memory\)/);
    assert.match(table, /\(running, out of memory\)/);
    assert.match(await cli.getOutput(['logs', 'oom']), /killed.*out of memory/);
});

test('a call that succeeds reports its killed child, and a concurrent call does not', async () => {
    const concurrentCall = sandbox.exec(
        'touch begun; until [ -e done ]; do sleep 0.05; done; exit 3',
    );
    await sandbox.getOutput('until [ -e begun ]; do sleep 0.01; done');
    const reply = await sandbox.exec(`node -e '${ALLOCATE}' | cat; touch done`);
    assert.match(reply.assertOk().stderr, /killed.*out of memory/);
    assert.doesNotMatch((await concurrentCall).assertFailed(/exit code 3/).text, /memory/);
});

test('a service that exits with 0 before it listens reports its killed child', async () => {
    const reply = await sandbox.exec(`node -e '${ALLOCATE}'; true`, {
        listenOnPort: await reserveFreePort(),
    });
    reply.assertFailed(/out of memory/);
});
