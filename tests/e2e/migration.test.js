// The host's record of a named sandbox: migration from release 0.1.0, and records that are
// damaged, newer than this release, or updated concurrently.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { test } from 'node:test';

import { execFileAsync } from '../harness/docker.js';
import {
    createTempDir,
    fileScope,
    reserveFreePort,
    runDocker,
    serveHttp,
    startManager,
    startServer,
    waitUntil,
} from '../harness/index.js';
import { createRegistryHandler } from '../harness/npm-registry.js';

const RELEASE_COMMIT = 'dd88b44';
const LEGACY_DIRECTORIES = ['copies-1', 'linking-1', 'network-1', 'ports-1'];
const isRoot = process.getuid() === 0;

/** Builds release 0.1.0 from the git history, unless it is cached. Returns the binary's path. */
async function buildRelease() {
    const repository = join(import.meta.dirname, '../..');
    const cachedPath = join(repository, `build/release-${RELEASE_COMMIT}/sandpit`);
    if (fs.existsSync(cachedPath)) return cachedPath;

    const cwd = createTempDir(fileScope);
    const archive = join(cwd, 'source.tar');
    await execFileAsync('git', ['-C', repository, 'archive', '-o', archive, RELEASE_COMMIT]).catch(
        (cause) => {
            const message = `cannot read commit ${RELEASE_COMMIT} (release 0.1.0); run this test in a full git clone, or run \`git fetch --unshallow\``;
            throw new Error(message, { cause });
        },
    );
    await execFileAsync('tar', ['-xf', archive], { cwd });
    // `make test` exports its own variables, which must not configure this build.
    const env = { ...process.env, MAKEFLAGS: '', BUILD: 'build', CFLAGS: '-O0', SANITIZE: '' };
    await execFileAsync('make', ['-s', `-j${availableParallelism()}`], { cwd, env });

    fs.mkdirSync(dirname(cachedPath), { recursive: true });
    fs.copyFileSync(join(cwd, 'build/sandpit'), `${cachedPath}.tmp`);
    fs.renameSync(`${cachedPath}.tmp`, cachedPath);
    return cachedPath;
}

const releaseBinary = await buildRelease();

const getStatePath = (user, ...names) => join(user.env.XDG_STATE_HOME, 'sandpit', ...names);
const getRecordPath = (user, id) => getStatePath(user, 'sandboxes', `${id}.json`);
const readRecord = (user, id) => JSON.parse(fs.readFileSync(getRecordPath(user, id), 'utf8'));
const listLegacyState = (user) =>
    LEGACY_DIRECTORIES.filter((name) => fs.existsSync(getStatePath(user, name)));

const makeServiceCode = (port) => `import { createServer } from 'node:http';
    let count = 0;
    createServer((request, response) => {
        response.setHeader('connection', 'close').end(String(++count));
    }).listen(${port});`;

const fetchText = async (url) => (await fetch(url)).text();

/** Fetches from inside the container without a call, which would replace the stored policy. */
function probeEgress(id, server) {
    const code = `fetch('${server.sandboxUrl}').then(() => 'reached', () => 'denied').then(console.log)`;
    return runDocker('exec', id, 'node', '-e', code);
}

const serveEmptyResponses = (t) => serveHttp(t, (request, response) => response.end());

test('a named sandbox from release 0.1.0 opens with all of its state', async (t) => {
    const [allowed, denied] = [await serveEmptyResponses(t), await serveEmptyResponses(t)];
    const registry = await serveHttp(
        t,
        createRegistryHandler(t, [{ name: 'first' }, { name: 'second' }]),
    );
    const directory = createTempDir(t);
    function writeHostFile(name, text) {
        fs.writeFileSync(join(directory, name), text);
        fs.utimesSync(join(directory, name), 1, 1);
    }
    for (const name of ['host-edit', 'sandbox-edit']) writeHostFile(name, 'old');
    const env = {
        FILES_DIR: directory,
        SANDPIT_NETWORK: 'allowlist',
        SANDPIT_ALLOW: allowed.allow,
        npm_config_registry: `${registry.url}/`,
    };

    const release = await startManager(t, { command: releaseBinary, env });
    const { user } = release;
    const original = await release.createSandbox({ name: 'project' });
    const { id } = original;
    const port = await reserveFreePort();
    (await original.run(`import 'first'`, { dependencies: ['first'] })).assertOk();
    const { url } = (await original.run(makeServiceCode(port), { listenOnPort: port })).assertOk();
    assert.equal(await fetchText(url), '1');
    await original.getOutput('echo kept > notes.txt');
    await release.close();
    assert.deepEqual(listLegacyState(user), LEGACY_DIRECTORIES.slice(isRoot ? 0 : 1));

    // Neither edit changes the size or the mtime, so only the stored sync time orders them.
    writeHostFile('host-edit', 'new');
    const editCommand = 'printf new > files/sandbox-edit; touch -d @1 files/sandbox-edit';
    await runDocker('exec', id, 'sh', '-c', editCommand);

    const widerEnv = { ...env, SANDPIT_ALLOW: `${allowed.allow},${denied.allow}` };
    const manager = await startManager(t, { user, env: widerEnv });
    const sandbox = manager.getSandbox('project');

    await t.test('the service still runs, and its port reopens without a call', async () => {
        await manager.client.listTools();
        const count = await waitUntil('the port reopens', () => fetchText(url).catch(() => false));
        assert.equal(count, '2');
    });

    await t.test('one record replaces the old state', () => {
        const { syncTimes, ...record } = readRecord(user, id);
        assert.deepEqual(record, {
            version: 1,
            network: { mode: 'allowlist', allow: allowed.allow },
            ports: { [port]: null },
        });
        assert.equal(Object.keys(syncTimes).length, isRoot ? 1 : 0);
        assert.deepEqual(listLegacyState(user), []);
    });

    await t.test('the stored network policy applies until the next call', async () => {
        assert.equal(await probeEgress(id, allowed), 'reached');
        assert.equal(await probeEgress(id, denied), 'denied');
        await sandbox.getOutput('true');
        assert.equal(await probeEgress(id, denied), 'reached');
    });

    await t.test('the workspace is kept, and new dependencies add to the old', async () => {
        assert.equal(await sandbox.getOutput('cat notes.txt'), 'kept');
        const code = `import a from 'first'; import b from 'second'; console.log(a, b)`;
        const reply = await sandbox.run(code, { dependencies: ['second'] });
        assert.equal(reply.assertOk().stdout, 'first@1.0.0 second@1.0.0\n');
    });

    const skip = !isRoot && 'release 0.1.0 copies FILES_DIR only if root owns it';
    await t.test('a copied FILES_DIR keeps the edits of both sides', { skip }, async () => {
        assert.deepEqual(
            JSON.parse(await runDocker('inspect', '-f', '{{json .Mounts}}', id)).filter(
                ({ Type }) => Type === 'bind',
            ),
            [],
        );
        assert.equal(await sandbox.getOutput('cat files/host-edit files/sandbox-edit'), 'newnew');
        assert.equal(fs.readFileSync(join(directory, 'sandbox-edit'), 'utf8'), 'new');
    });

    await t.test('stopping the sandbox removes the record', async () => {
        (await sandbox.stop()).assertOk();
        assert.deepEqual(fs.readdirSync(getStatePath(user, 'sandboxes')), []);
    });
});

test('a named sandbox from release 0.1.0 keeps its mounted FILES_DIR', async (t) => {
    const directory = createTempDir(t);
    if (isRoot) fs.chownSync(directory, 4242, 4242);
    const env = { FILES_DIR: directory, SANDPIT_POOL_SIZE: '0' };
    const release = await startManager(t, { command: releaseBinary, env });
    await (await release.createSandbox({ name: 'project' })).getOutput('touch files/old');
    await release.close();

    const sandbox = (await startManager(t, { user: release.user, env })).getSandbox('project');
    const reply = await sandbox.exec('mv files/old files/new');
    assert.deepEqual(reply.assertOk().deletions, ['old']);
    assert.deepEqual(fs.readdirSync(directory), ['new']);
    (await sandbox.stop()).assertOk();
});

test("a token's service from release 0.1.0 keeps its URL", async (t) => {
    const env = { SANDPIT_SERVICES_LISTEN: `127.0.0.1:${await reserveFreePort()}` };
    const release = await startServer(t, { command: releaseBinary, env });
    const sandbox = await (await release.connect('a')).createSandbox({ name: 'project' });
    const { url } = (await sandbox.run(makeServiceCode(3000), { listenOnPort: 3000 })).assertOk();
    assert.equal(await fetchText(url), '1');
    await release.close();

    await startServer(t, { user: release.user, env });
    const response = await waitUntil('the port reopens', async () => {
        const attempt = await fetch(url);
        return attempt.ok && attempt;
    });
    assert.equal(await response.text(), '2');
    assert.deepEqual(listLegacyState(release.user), []);
});

test('a damaged policy from release 0.1.0 migrates as no network', async (t) => {
    const server = await serveEmptyResponses(t);
    const env = { SANDPIT_ALLOW: server.allow };
    const release = await startManager(t, { command: releaseBinary, env });
    const sandbox = await release.createSandbox({ name: 'project' });
    const port = await reserveFreePort();
    const { url } = (await sandbox.run(makeServiceCode(port), { listenOnPort: port })).assertOk();
    await release.close();
    fs.writeFileSync(getStatePath(release.user, 'network-1', sandbox.id), '9');

    await (await startManager(t, { user: release.user, env })).client.listTools();
    await waitUntil('the port reopens', () => fetchText(url).catch(() => false));
    assert.deepEqual(readRecord(release.user, sandbox.id).network, { mode: 'none', allow: '' });
    assert.equal(await probeEgress(sandbox.id, server), 'denied');
});

test('an unusable record denies the network, fails calls, and is not overwritten', async (t) => {
    const server = await serveEmptyResponses(t);
    const env = { SANDPIT_ALLOW: server.allow };
    const manager = await startManager(t, { env });
    const sandbox = await manager.createSandbox({ name: 'project' });
    const unattached = (await startManager(t, { user: manager.user, env })).getSandbox('project');
    const path = getRecordPath(manager.user, sandbox.id);
    const valid = readRecord(manager.user, sandbox.id);
    await sandbox.getOutput('echo kept > notes.txt');
    assert.equal(await probeEgress(sandbox.id, server), 'reached');

    for (const [content, expectedError] of [
        [{ ...valid, version: 2 }, /has version 2.*upgrade/],
        ['', /is damaged/],
        [JSON.stringify(valid).slice(0, -1), /is damaged/],
        [{ ...valid, network: { ...valid.network, mode: 'all' } }, /is damaged/],
        [{ ...valid, ports: { 70000: null } }, /is damaged/],
    ]) {
        const text = typeof content === 'string' ? content : JSON.stringify(content);
        fs.writeFileSync(path, text);
        for (const client of [sandbox, unattached]) {
            const reply = await client.exec('true');
            reply.assertFailed(expectedError);
            assert.ok(reply.text.includes(path));
        }
        assert.equal(await probeEgress(sandbox.id, server), 'denied');
        assert.equal(fs.readFileSync(path, 'utf8'), text);
    }

    fs.rmSync(path);
    assert.equal(await sandbox.getOutput('cat notes.txt'), 'kept');
    assert.equal(await probeEgress(sandbox.id, server), 'reached');

    fs.writeFileSync(path, '');
    (await unattached.stop()).assertOk();
    assert.ok(!fs.existsSync(path));
});

test('concurrent updates by two managers lose no port', async (t) => {
    const first = await startManager(t);
    const second = await startManager(t, { user: first.user });
    const { id } = await first.createSandbox({ name: 'project' });
    const ports = Array.from({ length: 6 }, (_, index) => 3000 + index);
    await Promise.all(
        ports.map(async (port) => {
            const sandbox = (port % 2 ? first : second).getSandbox(id);
            (await sandbox.run(makeServiceCode(port), { listenOnPort: port })).assertOk();
        }),
    );
    assert.deepEqual(Object.keys(readRecord(first.user, id).ports).map(Number), ports);
});
