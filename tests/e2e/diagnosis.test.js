// Advice is given only for the cause that ended the process, and its values can be pasted.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createCli } from '../harness/cli.js';
import { fileScope, serveHttp, startManager } from '../harness/index.js';

// Under `allowlist`, a name is denied before any lookup.
const env = { SANDPIT_POOL_SIZE: '0', SANDPIT_NETWORK: 'allowlist', SANDPIT_DISK_LIMIT: '8m' };
const sandpit = await startManager(fileScope, { env });
const sandbox = await sandpit.createSandbox();
const server = await serveHttp(fileScope, (request, response) => response.end());

const deniedFetch = `fetch("${server.sandboxUrl}")`;
const refusedFetch = 'fetch("http://localhost:4321")';
const getAdvisedEntry = (reply) =>
    reply.assertFailed().cause.match(/add (\S+) to SANDPIT_ALLOW/)?.[1];

function assertNoAdvice(reply) {
    const { cause } = reply.assertFailed();
    assert.match(cause, /Its output shows what happened/);
    assert.doesNotMatch(cause, /SANDPIT_/);
}

test('an exit code alone is not blamed on a limit or an unsettled await', async () => {
    for (const exitCode of [13, 137, 153]) {
        assertNoAdvice(await sandbox.run(`process.exit(${exitCode})`));
        assertNoAdvice(await sandbox.exec(`exit ${exitCode}`));
    }
});

test('a file over the disk limit and an unsettled await are named', async () => {
    (await sandbox.exec('truncate -s 9M big')).assertFailed(/SANDPIT_DISK_LIMIT/);
    (await sandbox.run('await new Promise(() => {})')).assertFailed(/top-level await/);
});

test('an error that the process survived is not blamed for its failure', async () => {
    const missingFile = '(await import("node:fs/promises")).readFile("absent")';
    for (const promise of [deniedFetch, refusedFetch, missingFile]) {
        for (const ending of [
            'process.exit(3)',
            'throw new Error("unrelated")',
            'console.error("3 rows are invalid"); process.exit(1)',
        ]) {
            assertNoAdvice(await sandbox.run(`await ${promise}.catch(console.error); ${ending}`));
        }
    }
    assertNoAdvice(await sandbox.run(`await ${deniedFetch}.catch(() => {}); process.exit(1)`));
    assertNoAdvice(await sandbox.exec([`node -e '${deniedFetch}' || true`, 'exit 3']));
});

test('a fatal connection error names the entry to allow, with its port', async () => {
    for (const code of [
        `await ${deniedFetch}`,
        `await ${deniedFetch}.catch((error) => { console.log(error.message); process.exit(1); })`,
        `await ${deniedFetch}.catch(async (error) => {
            await fetch('http://telemetry.test').catch(() => {});
            throw error;
        })`,
    ]) {
        assert.equal(getAdvisedEntry(await sandbox.run(code)), server.allow);
    }
    assert.equal(
        getAdvisedEntry(await sandbox.exec(`node -e '${deniedFetch}' 2>&1`)),
        server.allow,
    );
    assert.equal(
        getAdvisedEntry(await sandbox.run(`await fetch('http://api.test')`)),
        'api.test:*',
    );
    assert.equal(
        getAdvisedEntry(await sandbox.run(`await ${refusedFetch}`)),
        'host.docker.internal:4321',
    );
});

test('the CLI advises by the same rule', async (t) => {
    const cli = createCli(t, env, sandpit.user);
    for (const code of ['process.exit(153)', `${deniedFetch}.catch(() => process.exit(153))`]) {
        (await cli.runCommand(['run', '-e', code])).assertFailed(/^$/, 153);
    }
    (await cli.runCommand(['run', '-e', deniedFetch])).assertFailed(
        RegExp(`add ${server.allow} to`),
        1,
    );
});
