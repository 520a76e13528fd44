// The tests that must pass on every engine.

import assert from 'node:assert/strict';
import { createHash, randomBytes } from 'node:crypto';
import { chownSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execFileAsync, listContainersByLabel } from '../../harness/docker.js';
import {
    binary,
    createTempDir,
    createUser,
    reserveFreePort,
    serveHttp,
    startManager,
    waitUntil,
} from '../../harness/index.js';

/**
 * The uid of the account that ./daemon creates. It is outside the range that a user namespace maps.
 */
export const OWNER_UID = 161000;

const QR_CODE = `
    import QRCode from 'qrcode';
    await QRCode.toFile('files/qr.png', 'sandpit', { width: 232 });`;

async function assertQrCodeJob(sandpit) {
    const reply = (await sandpit.run(QR_CODE, { dependencies: ['qrcode@1'] })).assertOk();
    const png = Buffer.from(reply.getBlocks('image')[0].data, 'base64');
    assert.equal(png.toString('latin1', 1, 4), 'PNG');
    assert.equal(png.readUInt32BE(16), 232);
    return png;
}

/** Leaves `count` sandboxes running. */
export async function assertConcurrentSandboxes(sandpit, count) {
    const sandboxes = await Promise.all(
        Array.from({ length: count }, () => sandpit.createSandbox()),
    );
    for (const sandbox of sandboxes) assert.equal(await sandbox.getOutput('hostname'), sandbox.id);
}

/** Returns the output of `sandpit doctor`, regardless of its exit code. */
export async function runDoctor(user, env, command = binary) {
    const options = { env: { ...user.env, ...env }, cwd: '/' };
    return (await execFileAsync(command, ['doctor'], options).catch((error) => error)).stdout;
}

/**
 * - `env`: the variables with which Sandpit connects to the engine
 * - `host`: the engine address for the test's own Docker commands
 * - `user`, `command`: the user and command that run Sandpit; by default a new user with the test's
 * uid
 */
export async function runCommonSuite(t, { env, host, user = createUser(t), command }) {
    const allowedServer = await serveHttp(t, (request, response) => response.end('outside'));
    const FILES_DIR = createTempDir(t);
    chownSync(FILES_DIR, OWNER_UID, OWNER_UID);
    env = {
        FILES_DIR,
        SANDPIT_ALLOW: allowedServer.allow,
        SANDPIT_POOL_SIZE: '0',
        RUN_SCRIPT_TIMEOUT: '100s',
        SANDBOX_MEMORY_LIMIT: '256m',
        SANDPIT_DISK_LIMIT: '32m',
        ...env,
    };
    const startSuiteManager = (scope) => startManager(scope, { user, env, command, cwd: '/' });
    const sandpit = await startSuiteManager(t);

    await t.test('the main job returns a PNG, which is in FILES_DIR too', async () => {
        assert.deepEqual(await assertQrCodeJob(sandpit), readFileSync(join(FILES_DIR, 'qr.png')));
        assert.equal(statSync(join(FILES_DIR, 'qr.png')).uid, OWNER_UID);
    });

    await t.test('doctor reports no problem', async (t) => {
        const report = await runDoctor(user, env, command);
        assert.equal(report.match(/^ok /gm)?.length, report.trim().split('\n').length, report);
        t.diagnostic(report.match(/^ok +engine +(.*) at /m)[1]);
    });

    await t.test("a run sees the host's files, and reports what it changed", async () => {
        writeFileSync(join(FILES_DIR, 'in.txt'), 'from the host');
        chownSync(join(FILES_DIR, 'in.txt'), OWNER_UID, OWNER_UID);
        const reply = await sandpit.run(`
            import fs from 'node:fs';
            fs.appendFileSync('files/in.txt', ' and back');
            fs.rmSync('files/qr.png');
            fs.mkdirSync('deep/er', { recursive: true });
            fs.writeFileSync('deep/er/new.txt', 'new');`);
        assert.deepEqual(Object.values(reply.assertOk().changes).sort(), [
            'created',
            'deleted',
            'updated',
        ]);
        assert.equal(readFileSync(join(FILES_DIR, 'in.txt'), 'utf8'), 'from the host and back');
    });

    await t.test('a script can connect only to allowed hosts', async (t) => {
        const deniedServer = await serveHttp(t, (request, response) => response.end());
        const fetchInSandbox = (url) =>
            sandpit.run(`console.log(await (await fetch('${url}')).text())`);
        assert.equal(
            (await fetchInSandbox(allowedServer.sandboxUrl)).assertOk().stdout,
            'outside\n',
        );
        (await fetchInSandbox(deniedServer.sandboxUrl)).assertFailed(/SANDPIT_ALLOW/);
        assert.equal(deniedServer.requests.length, 0);
    });

    await t.test('an isolate runs', async () => {
        const reply = await sandpit.call('run_javascript', { code: 'return 6 * 7' });
        assert.match(reply.assertOk().text, /42/);
    });

    await t.test('a named sandbox keeps its files, packages and service', async (t) => {
        const port = await reserveFreePort();
        const first = await startSuiteManager(t);
        const sandbox = await first.createSandbox({ name: 'kept' });
        await sandbox.getOutput(['echo sentinel > note.txt', 'npm install is-number@7']);
        const serverCode = `require('http').createServer((q, s) => s.end('served')).listen(${port})`;
        const { url } = (
            await sandbox.exec(`node -e "${serverCode}"`, { listenOnPort: port })
        ).assertOk();
        assert.equal(await (await fetch(url)).text(), 'served');
        await first.close();

        (await sandpit.call('sandbox_initialize', { name: 'kept' })).assertFailed(/is in use/);
        const reopened = sandpit.getSandbox('kept');
        assert.equal(await reopened.getOutput('cat note.txt'), 'sentinel');
        const code = `import 'is-number'; console.log(await (await fetch('http://localhost:${port}')).text())`;
        assert.equal((await reopened.run(code)).assertOk().stdout, 'served\n');
        (await reopened.stop()).assertOk();
    });

    for (const name of [undefined, 'echo']) {
        await t.test(
            `any bytes reach a service in a${name ? ' ' : 'n un'}named sandbox`,
            async () => {
                const port = await reserveFreePort();
                const sandbox = await sandpit.createSandbox({ name });
                const code = `
                import { createHash } from 'node:crypto';
                import { createServer } from 'node:http';
                createServer(async (request, response) => {
                    const body = Buffer.concat(await request.toArray());
                    response.end(createHash('sha256').update(body).digest('hex'));
                }).listen(${port});`;
                const { url } = (await sandbox.run(code, { listenOnPort: port })).assertOk();
                // Docker's default detach keys, then each byte that an engine might buffer as the
                // start of another detach sequence.
                const sequences = [...'\x10\x110123456789abcdef'].map((last) => `\x10\x11.${last}`);
                for (const body of [...sequences, randomBytes(4 << 20)]) {
                    const digest = await (await fetch(url, { method: 'POST', body })).text();
                    assert.equal(digest, createHash('sha256').update(body).digest('hex'));
                }
                (await sandbox.stop()).assertOk();
            },
        );
    }

    await t.test('time and disk are limited', async () => {
        (await sandpit.run('for (;;);', { timeoutMs: 1500 })).assertFailed(/timed out/);
        const fillDiskCode = `
            import { writeFileSync } from 'node:fs';
            for (let i = 0; i < 500; i++) {
                writeFileSync(process.env.HOME + '/' + i, Buffer.alloc(1e6, 1));
                await new Promise((resolve) => setTimeout(resolve, 10));
            }`;
        (await sandpit.run(fillDiskCode)).assertFailed(/SANDPIT_DISK_LIMIT/);
    });

    if (!env.SANDPIT_WAIVED_LIMITS) {
        await t.test('memory is limited', async () => {
            const code = 'const all = []; while (all.push(Buffer.alloc(1e7, 1)) < 100);';
            (await sandpit.run(code)).assertFailed(/out of memory.*256 MiB/);
            (await sandpit.run('1')).assertOk();
        });
    }

    await t.test('the cleanup helper removes the containers of a killed manager', async () => {
        // A container that never started has no channel whose closing would stop it, so only the
        // cleanup helper removes it.
        const runOnEngine = async (...args) =>
            (await execFileAsync('docker', ['-H', host, ...args])).stdout;
        const { id } = await sandpit.createSandbox();
        const [{ Config, Image }] = JSON.parse(await runOnEngine('inspect', id));
        const label = `sandpit.manager=${Config.Labels['sandpit.manager']}`;
        await runOnEngine(
            'create',
            '--network=none',
            `--label=${label}`,
            '--label=sandpit.role=run',
            Image,
        );
        await sandpit.kill();
        await waitUntil(
            'all containers are removed',
            async () => (await listContainersByLabel(label, host)).length === 0,
        );
    });
}
