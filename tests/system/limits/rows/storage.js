import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { appendFileSync, mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

import { makeFaultyEntry } from '../../../e2e/codemode/index.js';
import { createCli } from '../../../harness/cli.js';
import { startBlockingServer } from '../../../harness/blocking-server.js';
import { createUser, waitUntil } from '../../../harness/index.js';
import { startNpmRegistry } from '../../../harness/npm-registry.js';
import { defineQuickCheck, defineSlowCheck, KiB, makeArray, MiB } from '../table.js';

/** Ignores errors, because eviction may remove a file that `du` is about to count. */
const getDiskUsage = (path) =>
    execFileSync('sh', ['-c', 'du -sB1 "$0" 2>/dev/null | cut -f1', path]) * 1;

export default {
    "A user's or token's store": defineSlowCheck(async (_, fixture) => {
        const packages = makeArray(5, (n) => ({
            name: `p${n}`,
            files: { big: 'x'.repeat(400 * KiB) },
        }));
        const { env } = await startNpmRegistry(fixture.t, packages);
        const { a, b } = await fixture.startServer({ ...env, SANDPIT_STORE_LIMIT: '1m' });
        const importPackage = (runner, n) =>
            runner.run(`import 'p${n}'`, { dependencies: [`p${n}`] });
        (await importPackage(b, 0)).assertOk();

        // Two sets fit. The set that a sandbox uses is not evicted, although it is the oldest.
        const sandbox = await a.createSandbox();
        (await importPackage(sandbox, 0)).assertOk();
        for (const n of [1, 2, 3]) {
            const temporarySandbox = await a.createSandbox();
            await waitUntil('the previous set is released', async () => {
                const reply = await importPackage(temporarySandbox, n);
                return !/sandboxes are using/.test(reply.text) && reply.assertOk();
            });
            assert.equal(
                await sandbox.getOutput('ls -d $(readlink -f /node_modules)/../../* | wc -l'),
                '2',
            );
            if (n < 3) (await temporarySandbox.stop()).assertOk();
        }
        (await importPackage(a, 4)).assertFailed(/SANDPIT_STORE_LIMIT.*sandboxes are using/);
        (await sandbox.run(`import 'p0'`)).assertOk();
        assert.match((await importPackage(b, 0)).assertOk().telemetry.installOutput, /Linked/);
    }),
    "A user's or token's saved results": defineQuickCheck(async (_, fixture) => {
        const user = createUser(fixture.t);
        const blockingServer = await startBlockingServer(fixture.t);
        const manager = await fixture.startManager({ SANDPIT_RESULTS_LIMIT: '1m' }, { user });
        const printStatement = `await new Promise((done) => process.stdout.write('x'.repeat(3e5), done));`;
        const directory = join(user.env.XDG_STATE_HOME, 'sandpit/results-1');
        const oldest = manager.run(`${printStatement} ${blockingServer.waitStatement}`, {
            timeoutMs: 600_000,
        });
        await waitUntil('the first result is saved', () => getDiskUsage(directory) > 3e5);

        const sandbox = await manager.createSandbox();
        for (let n = 0; n < 30; n++) (await sandbox.exec('head -c 300000 /dev/zero')).assertOk();
        await waitUntil(
            'only the running call exceeds the limit',
            () => getDiskUsage(directory) < MiB + 3.2e5,
        );
        blockingServer.release();
        assert.equal((await oldest).assertOk().getFile('stdout.txt').size, 3e5);
    }),
    "The registry's cache": defineSlowCheck(async (limit, fixture) => {
        const user = createUser(fixture.t);
        const directory = join(user.env.XDG_CACHE_HOME, 'sandpit/registry-1');
        mkdirSync(directory, { recursive: true });
        makeArray(8, (n) =>
            execFileSync('fallocate', ['-l', `${limit / 8}`, join(directory, `${n}`)]),
        );
        const { env } = await startNpmRegistry(fixture.t, [{ name: 'p' }]);
        const manager = await fixture.startManager(env, { user });
        (await manager.call('get_dependency_types', { dependencies: [{ name: 'p' }] })).assertOk();
        await waitUntil('the cache is within its limit', () => getDiskUsage(directory) <= limit);
        assert.equal(readdirSync(directory).filter((name) => name.length === 1).length, 7);
    }),
    "A service's log": defineSlowCheck(async (limit, { t }) => {
        const cli = createCli(t);
        const code = `process.stdout.write('a'.repeat(${3 * limit}) + 'b'.repeat(${limit - 1}) + '!');
            setInterval(() => {}, 1000)`;
        const id = await cli.getOutput(['up', '-e', code]);
        const readLog = () => cli.getOutput(['logs', id]);
        await waitUntil('all output is logged', async () => (await readLog()).endsWith('!'));
        const log = await readLog();
        assert.ok(log === `${'b'.repeat(limit - 1)}!`, `${log.length} bytes were kept`);
    }),
    '`manager.log`': defineQuickCheck(async (limit, { t }) => {
        const cli = createCli(t, { SANDPIT_POOL_SIZE: '0' });
        cli.user.writeConfig({ mcpServers: { x: makeFaultyEntry('crashes') } });
        await cli.getOutput(['ls']);
        const log = join(cli.runtimeDirectory, 'manager.log');
        appendFileSync(log, '#'.repeat(limit));
        await waitUntil(
            'the server has failed',
            async () => !/still starting/.test(await cli.getOutput(['types'])),
        );
        assert.match(
            readFileSync(log, 'utf8'),
            /^sandpit: the log reached its size limit[^#]*server "x"[^#]*$/,
        );
    }),
};
