// FILES_DIR loses nothing when code clears the working directory, or when several writers share it.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { createCli } from '../harness/cli.js';
import {
    createTempDir,
    runDocker,
    startBarrier,
    startManager,
    waitUntil,
} from '../harness/index.js';

const IMPORT = `import fs from 'node:fs';`;
const listTree = (dir) => fs.readdirSync(dir, { recursive: true }).sort();

/**
 * Appends unique lines to four files in `directory`, some through a descriptor that stays open
 * during a delay. Returns the lines. Runs on the host and, as source text, in sandboxes.
 */
async function writeRandomLines(directory, seed) {
    let state = seed;
    const getRandomInt = (limit) => (state = (state * 48271) % 2147483647) % limit;
    const lines = Array.from({ length: 10 }, (_, index) => `${seed}-${index}`);
    for (const line of lines) {
        const path = `${directory}/random-${getRandomInt(4)}`;
        const openFd = getRandomInt(3) === 0 ? fs.openSync(path, 'a') : undefined;
        await new Promise((resolve) => setTimeout(resolve, getRandomInt(8)));
        fs.appendFileSync(openFd ?? path, `${line}\n`);
        if (openFd !== undefined) fs.closeSync(openFd);
    }
    return lines;
}

for (const mode of ['auto', 'copy']) {
    test(`SANDPIT_FILES_MODE=${mode}`, async (t) => {
        const dir = createTempDir(t);
        const env = {
            FILES_DIR: dir,
            RUN_SCRIPT_TIMEOUT: '2m', // the first of eight scripts waits for the last to start
            SANDPIT_ALLOW: 'host.docker.internal:*',
            SANDPIT_FILES_MODE: mode,
            SANDPIT_POOL_SIZE: '0',
        };
        const sandpit = await startManager(t, { env });
        const sandbox = await sandpit.createSandbox();
        const readHostFile = (name) => fs.readFileSync(join(dir, name), 'utf8');
        t.beforeEach(() => {
            for (const name of fs.readdirSync(dir)) fs.rmSync(join(dir, name), { recursive: true });
            fs.mkdirSync(join(dir, 'data'));
            fs.writeFileSync(join(dir, 'data/kept'), 'kept');
        });

        await t.test('clearing the working directory deletes nothing in FILES_DIR', async () => {
            for (const command of [
                'rm -rf *',
                'find . -mindepth 1 -delete',
                'mv files elsewhere',
                `node -e "for (const name of fs.readdirSync('.')) fs.rmSync(name, { recursive: true })"`,
            ]) {
                const reply = await sandbox.exec([command, 'test ! -e files']);
                assert.deepEqual(reply.assertOk().deletions, []);
                assert.equal(await sandbox.getOutput('cat files/data/kept'), 'kept');
            }
            const reply = await sandpit.run(`${IMPORT} fs.rmSync('files', { recursive: true })`);
            assert.deepEqual(reply.assertOk().changes, {});
            assert.deepEqual(listTree(dir), ['data', 'data/kept']);
        });

        await t.test('a directory that replaces ./files is merged into FILES_DIR', async () => {
            await sandbox.getOutput('rm -rf *; mkdir -p files/data; echo new > files/data/new');
            assert.deepEqual(listTree(dir), ['data', 'data/kept', 'data/new']);
            assert.equal(readHostFile('data/new'), 'new\n');

            const reply = await sandbox.exec('rm files; mkdir files; echo file > files/data');
            reply.assertFailed(/files\.unsaved-/);
            assert.equal(await sandbox.getOutput('cat files.unsaved-*/data'), 'file');
        });

        await t.test("a module in ./files imports the working directory's packages", async () => {
            fs.writeFileSync(join(dir, 'main.mjs'), `import name from 'local'; console.log(name)`);
            const output = await sandbox.getOutput([
                'mkdir -p node_modules/local',
                `echo 'module.exports = "local"' > node_modules/local/index.js`,
                'node files/main.mjs',
            ]);
            assert.equal(output, 'local');
        });

        await t.test('every reply names what was deleted', async () => {
            await sandbox.getOutput('mkdir files/empty files/.git; touch files/.git/HEAD other');
            const reply = await sandbox.exec(
                'rm -r other files/data files/empty files/.git; false',
            );
            assert.deepEqual(reply.assertFailed().deletions, [
                mode === 'copy' ? '.git/HEAD' : '.git/',
                'data/kept',
                'empty/',
            ]);

            await sandbox.getOutput('touch files/last');
            const longReply = await sandbox.run(`${IMPORT} fs.rmSync('files/last');
                for (let i = 0; i < 100; i++) fs.writeFileSync('output-' + i, '')`);
            assert.deepEqual(longReply.assertOk().deletions, ['last']);
        });

        await t.test('the CLI copies through ./files, and names deletions', async (t) => {
            const cli = createCli(t, env);
            const output = join(createTempDir(t), 'output');
            const id = await cli.getOutput(['up']);
            await cli.getOutput(['cp', `${id}:files`, output]);
            assert.deepEqual(listTree(output), ['data', 'data/kept']);
            const { stderr } = await cli.runCommand(['exec', id, '--', 'rm', 'files/data/kept']);
            assert.match(stderr, /Deleted in FILES_DIR.*\n- data\/kept was deleted/);
            await cli.getOutput(['cp', join(output, 'data'), `${id}:files`]);
            assert.equal(readHostFile('data/kept'), 'kept');
        });

        await t.test('a service loses no row or log line when another run reads them', async () => {
            const openDatabase = `${IMPORT} import { DatabaseSync } from 'node:sqlite';
                const db = new DatabaseSync('files/app.db');`;
            const countRows = `${openDatabase}
                console.log(db.prepare('SELECT count(*) AS n FROM t').get().n); db.close();`;
            const service = await sandpit.createSandbox();
            const reply = await service.run(
                `${openDatabase} import { createServer } from 'node:http';
                db.exec('PRAGMA journal_mode = WAL; CREATE TABLE t (n)');
                const log = fs.openSync('files/app.log', 'a');
                createServer((request, response) => {
                    db.exec('INSERT INTO t VALUES (1)');
                    fs.writeSync(log, 'row\\n');
                    response.end();
                }).listen(3000);`,
                { listenOnPort: 3000 },
            );
            async function insertRows(count) {
                for (let i = 0; i < count; i++) await (await fetch(reply.assertOk().url)).text();
                await service.getOutput('true');
            }
            await insertRows(20);
            const appendLine = `fs.appendFileSync('files/app.log', 'reader\\n');`;
            assert.equal((await sandpit.run(countRows + appendLine)).assertOk().json, 20);
            await service.getOutput('true');
            await insertRows(40);
            (await service.stop()).assertOk();

            assert.equal((await sandpit.run(countRows)).assertOk().json, 60);
            assert.equal(readHostFile('app.log').match(/row/g).length, 60);
        });

        await t.test('eight parallel appends lose no line', async (t) => {
            fs.writeFileSync(join(dir, 'log'), '');
            const { waitStatement } = await startBarrier(t, 8);
            const lines = Array.from({ length: 8 }, (_, i) => `line-${i}`);
            const replies = await Promise.all(
                lines.map((line) =>
                    sandpit.run(
                        `${IMPORT} ${waitStatement} fs.appendFileSync('files/log', '${line}\\n')`,
                    ),
                ),
            );
            for (const reply of replies) reply.assertOk();
            const versions = fs.readdirSync(dir).filter((name) => name.startsWith('log'));
            assert.equal(versions.length, mode === 'copy' ? 8 : 1);
            assert.deepEqual(versions.map(readHostFile).join('').trim().split('\n').sort(), lines);
            const text = replies.map((reply) => reply.text).join();
            for (const name of versions) assert.ok(text.includes(name), `no reply names ${name}`);
        });

        const otherSandbox = await sandpit.createSandbox();
        for (const seed of [1, 2]) {
            await t.test(
                `concurrent writers on both sides lose no line (seed ${seed})`,
                async () => {
                    const writers = [sandbox, sandbox, otherSandbox, sandpit];
                    let runningCount = writers.length;
                    const expectedLines = [];
                    const calls = writers.map(async (writer, index) => {
                        try {
                            for (let round = 0; round < (writer === sandpit ? 1 : 3); round++) {
                                const writerSeed = seed * 1000 + index * 10 + round;
                                const code = `${IMPORT} ${writeRandomLines}
                                console.log(JSON.stringify(await writeRandomLines('files', ${writerSeed})));`;
                                expectedLines.push(...(await writer.run(code)).assertOk().json);
                            }
                        } finally {
                            runningCount--;
                        }
                    });
                    const settled = Promise.allSettled(calls);
                    for (let round = 0; runningCount > 0 && round < 500; round++)
                        expectedLines.push(
                            ...(await writeRandomLines(dir, seed * 1000 + 100 + round)),
                        );
                    await settled;
                    await Promise.all(calls);
                    for (const writer of [sandbox, otherSandbox]) await writer.getOutput('true');

                    const names = fs.readdirSync(dir).filter((name) => name.startsWith('random-'));
                    const actualLines = new Set(
                        names.flatMap((name) => readHostFile(name).split('\n')),
                    );
                    assert.deepEqual(
                        expectedLines.filter((line) => !actualLines.has(line)),
                        [],
                    );
                },
            );
        }

        await t.test('closing the terminal of a shell saves ./files', async (t) => {
            const terminal = createCli(t, env).startTerminal('exec sandpit shell');
            await terminal.waitForOutput(/workspace\$ $/);
            terminal.sendKeys('echo saved > files/shell; echo $((6 * 7))\r');
            await terminal.waitForOutput(/42\r/);
            terminal.child.kill('SIGKILL');
            await waitUntil('the file is saved', () => fs.existsSync(join(dir, 'shell')));
        });

        if (mode === 'copy') return;

        await t.test('code is not root, and cannot create a set-user-ID file', async () => {
            const reply = await sandbox.run(`${IMPORT}
                fs.writeFileSync('files/plain', '');
                const attempts = [
                    () => fs.chmodSync('files/plain', 0o4755),
                    () => fs.fchmodSync(fs.openSync('files/plain'), 0o4755),
                    () => fs.openSync('files/setuid', 'w', 0o4755),
                    () => fs.chmodSync('files/plain', 0o755),
                ];
                const codes = attempts.map((attempt) => {
                    try { attempt(); } catch (error) { return error.code; }
                });
                console.log(JSON.stringify({ isRoot: process.getuid() === 0, codes }));`);
            assert.deepEqual(reply.assertOk().json, {
                isRoot: false,
                codes: ['EPERM', 'EPERM', 'EPERM', null],
            });
            const { uid, gid, mode: fileMode } = fs.statSync(join(dir, 'plain'));
            const owner = fs.statSync(dir);
            assert.deepEqual([uid, gid, fileMode & 0o7777], [owner.uid, owner.gid, 0o755]);
        });

        await t.test('a named sandbox shares the directory again after a restart', async () => {
            const named = await sandpit.createSandbox({ name: 'kept' });
            await runDocker('restart', named.id);
            await named.exec('true'); // may report the lost connection
            await named.getOutput('echo named > files/data/kept');
            assert.equal(readHostFile('data/kept'), 'named\n');
            (await named.stop()).assertOk();
        });
    });
}
