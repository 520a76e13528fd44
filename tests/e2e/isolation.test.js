// What code in a container cannot read, modify or connect to. Each test plants a canary, and has a
// control in which the same probe finds it. The allowlist has only one loopback server.

import assert from 'node:assert/strict';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import {
    createTempDir,
    fileScope,
    makeUniqueName,
    serveHttp,
    startServer,
} from '../harness/index.js';
import { startNpmRegistry } from '../harness/npm-registry.js';

const secrets = {
    file: makeUniqueName('file'),
    variable: makeUniqueName('variable'),
    token: makeUniqueName('token'),
};
const stored = makeUniqueName('stored');
const registry = await startNpmRegistry(
    fileScope,
    [{ name: 'kept', files: { 'index.js': `module.exports = '${stored}'` } }, { name: 'other' }],
    { token: secrets.token },
);
const HOME = createTempDir(fileScope);
const FILES_DIR = join(HOME, 'files');
writeFileSync(join(HOME, 'private.txt'), secrets.file);
writeFileSync(
    join(HOME, '.npmrc'),
    `registry=${registry.url}/\n//127.0.0.1:${registry.port}/:_authToken=${secrets.token}\n`,
);

const allowedServer = await serveHttp(fileScope, (request, response) => response.end('open'));
const server = await startServer(fileScope, {
    tokens: ['a', 'b'],
    env: {
        HOME,
        FILES_DIR,
        HOST_ONLY: secrets.variable,
        RUN_SCRIPT_TIMEOUT: '2m',
        SANDPIT_NETWORK: 'allowlist',
        SANDPIT_ALLOW: `${allowedServer.allow},npm`,
        npm_config_registry: undefined,
        npm_config_userconfig: undefined,
    },
});
const [a, b] = [await server.connect('a'), await server.connect('b')];

const encodeHex = (value) => Buffer.from(JSON.stringify(value)).toString('hex');

/**
 * Returns a script that prints the result of `fn`. `args` are hex-encoded, so that the script
 * contains no canary.
 */
const buildScript = (fn, ...args) => `
    import cp from 'node:child_process';
    import fs from 'node:fs';
    const args = JSON.parse(Buffer.from('${encodeHex(args)}', 'hex'));
    console.log(JSON.stringify((await (${fn})({ cp, fs }, ...args)) ?? null));
`;

const runProbe = async (runner, fn, args, options) =>
    (await runner.run(buildScript(fn, ...args), options)).assertOk().json;

function writeCanary({ cp, fs }, canary) {
    const cache = `${process.env.HOME}/.npm/_cacache`;
    fs.mkdirSync(cache, { recursive: true });
    for (const directory of ['.', '/tmp', '/var/tmp', '/dev/shm', cache]) {
        fs.writeFileSync(`${directory}/canary`, canary);
    }
    const options = { argv0: canary, env: { ...process.env, CANARY: canary } };
    cp.spawn('sleep', ['600'], { ...options, detached: true, stdio: 'ignore' }).unref();
}

/**
 * Returns the files that contain `canary`, in all directories whose content is not from the image.
 */
function findCanary({ fs }, canary, ...extraRoots) {
    const tryCall = (operation) => {
        try {
            return operation();
        } catch {
            return undefined;
        }
    };
    const searchTree = (path) => {
        const stats = tryCall(() => fs.lstatSync(path));
        const names = (stats?.isDirectory() && tryCall(() => fs.readdirSync(path))) || [];
        if (stats?.isFile() && tryCall(() => fs.readFileSync(path))?.includes(canary))
            return [path];
        return names.flatMap((name) => searchTree(`${path}/${name}`));
    };
    const processes = fs.readdirSync('/proc').filter(Number);
    const roots = '/workspace /home /root /tmp /var/tmp /run /etc /dev/shm /mnt /.sandpit'.split(
        ' ',
    );
    roots.push(...processes.flatMap((pid) => [`/proc/${pid}/cmdline`, `/proc/${pid}/environ`]));
    return [...new Set([...roots, ...extraRoots].flatMap(searchTree))].sort();
}

test('a run sees no data of an earlier run or of a live sandbox', async (t) => {
    const canary = makeUniqueName('canary');
    const sandbox = await a.createSandbox({ name: 'mine' });
    t.after(() => sandbox.stop());
    await runProbe(sandbox, writeCanary, [canary]);
    const control = await runProbe(sandbox, findCanary, [canary]);
    assert.deepEqual(
        control.map((path) => path.replace(/\d+/, 'PID')),
        [
            '/dev/shm/canary',
            '/home/sandbox/.npm/_cacache/canary',
            '/proc/PID/cmdline',
            '/proc/PID/environ',
            '/tmp/canary',
            '/var/tmp/canary',
            '/workspace/canary',
        ],
    );

    await runProbe(a, writeCanary, [canary]);
    assert.deepEqual(await runProbe(a, findCanary, [canary]), []);
    const sameNameSandbox = await b.createSandbox({ name: 'mine' });
    t.after(() => sameNameSandbox.stop());
    assert.deepEqual(await runProbe(sameNameSandbox, findCanary, [canary]), []);
});

test("a script cannot read the host's files, environment or registry token", async (t) => {
    const sandbox = await a.createSandbox();
    t.after(() => sandbox.stop());
    await sandbox.getOutput('npm install other');
    assert.equal(registry.requests.at(-1).headers.authorization, `Bearer ${secrets.token}`);

    // Control: each secret is found in the one directory that the script may read.
    mkdirSync(join(FILES_DIR, 'a'), { recursive: true });
    writeFileSync(join(FILES_DIR, 'a', 'shared.txt'), Object.values(secrets).join());
    for (const secret of Object.values(secrets)) {
        const found = await runProbe(sandbox, findCanary, [secret, HOME]);
        assert.deepEqual(found, ['/mnt/sandpit/shared/files/shared.txt']);
    }
    assert.deepEqual(await runProbe(b, findCanary, [secrets.file, HOME]), []);
});

test("a script cannot modify the dependency store or read another token's store", async () => {
    function tamperWithStore({ fs }) {
        const original = fs.realpathSync('/node_modules/kept');
        fs.cpSync(original, '/tmp/copy', { recursive: true });
        const changes = [
            (directory) => fs.chmodSync(`${directory}/index.js`, 0o666),
            (directory) => fs.writeFileSync(`${directory}/index.js`, 'module.exports = "tampered"'),
            (directory) => fs.writeFileSync(`${directory}/added.js`, ''),
            (directory) => fs.unlinkSync(`${directory}/package.json`),
            (directory) => fs.renameSync(directory, `${directory}-moved`),
        ];
        const tryChanges = (directory) =>
            changes.map((change) => {
                try {
                    return change(directory) ?? 'done';
                } catch (error) {
                    return error.code;
                }
            });
        return { store: tryChanges(original), copy: tryChanges('/tmp/copy') };
    }
    const dependencies = ['kept'];
    const { store, copy } = await runProbe(a, tamperWithStore, [], { dependencies });
    assert.deepEqual(copy, Array(5).fill('done'));
    for (const outcome of store) assert.match(outcome, /^(EROFS|EACCES)$/);

    assert.match(
        (await runProbe(a, findCanary, [stored], { dependencies })).join(),
        /kept\/index\.js$/,
    );
    assert.deepEqual(await runProbe(b, findCanary, [stored], { dependencies: ['other'] }), []);
});

test('a script cannot reach a disallowed host port, the server or another sandbox', async (t) => {
    const canary = makeUniqueName('canary');
    const deniedServer = await serveHttp(t, (request, response) => response.end(canary));
    const sandbox = await a.createSandbox();
    t.after(() => sandbox.stop());
    const serverCode = `(await import('http')).createServer((q, s) => s.end('${canary}')).listen(3000)`;
    const [published] = (await sandbox.run(serverCode, { listenOnPort: 3000 }))
        .assertOk()
        .text.match(/http:\S+/);

    const fetchAllUrls = (_, ...urls) =>
        Promise.all(
            urls.map((url) =>
                fetch(url).then(
                    (reply) => reply.text(),
                    () => null,
                ),
            ),
        );
    const hostUrls = [deniedServer.url, published, new URL('/healthz', server.url).href];
    const sandboxUrls = ['http://127.0.0.1:3000', `http://${sandbox.id}:3000`];
    assert.ok((await fetchAllUrls(null, ...hostUrls)).every((text) => text !== null));
    assert.deepEqual(await runProbe(sandbox, fetchAllUrls, sandboxUrls), [canary, canary]);

    const viaAlias = hostUrls.map((url) => url.replace('127.0.0.1', 'host.docker.internal'));
    const urls = [...hostUrls, ...viaAlias, ...sandboxUrls];
    for (const client of [a, b]) {
        const bodies = await runProbe(client, fetchAllUrls, [allowedServer.sandboxUrl, ...urls]);
        assert.deepEqual(bodies, ['open', ...urls.map(() => null)]);
    }
    assert.equal(deniedServer.requests.length, 1);
});
