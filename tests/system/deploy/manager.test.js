// The manager's image, run by an MCP client as `docker run -i --rm`.

import assert from 'node:assert/strict';
import { chownSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { before, test } from 'node:test';

import {
    createTempDir,
    fileScope,
    images,
    makeUniqueName,
    startManager,
    waitUntil,
} from '../../harness/index.js';
import { runMainJob, serveText } from './smoke.js';
import { MANAGER_IMAGE, startSimulatedHost } from './simulated-host.js';

const OWNER_UID = 1234;

const home = createTempDir(fileScope);
let machine, socket, orphanId;

const toEnvFlags = (settings) => Object.entries(settings).map((pair) => `--env=${pair.join('=')}`);

function startContainerizedManager(scope, flags = [], settings = machine.settings) {
    const run = ['run', '-i', '--rm', ...socket, ...toEnvFlags(settings), ...flags, MANAGER_IMAGE];
    return startManager(scope, { command: ['docker', '-H', machine.host, ...run] });
}

const runSingleCall = (...args) => machine.runDocker('run', '--rm', ...args);
const listSandboxes = (...filters) =>
    machine.runDocker('ps', '-aq', '-f', 'label=sandpit=1', ...filters);

function createUserDirectory(scope) {
    const directory = join(createTempDir(scope), 'my files');
    mkdirSync(directory, { mode: 0o700 });
    writeFileSync(join(directory, 'in.txt'), 'from the host');
    for (const path of [directory, join(directory, 'in.txt')])
        chownSync(path, OWNER_UID, OWNER_UID);
    return directory;
}

before(async () => {
    machine = await startSimulatedHost(fileScope);
    socket = ['-v', `${machine.socket}:/var/run/docker.sock`];
    // Simulates a manager that was killed between creating and starting a container. The container
    // counts as orphaned only after two minutes, so it is created first and checked last.
    const labels = ['sandpit=1', 'sandpit.role=run', 'sandpit.owner=another'];
    orphanId = await machine.runDocker(
        'create',
        ...labels.map((label) => `-l=${label}`),
        images.node,
    );
});

test('the image is smaller than 40 MB', async () => {
    const bytes = await machine.runDocker('image', 'inspect', '-f', '{{.Size}}', MANAGER_IMAGE);
    assert.ok(bytes < 40e6, `${bytes} bytes`);
});

test('the image runs the main job, and keeps its identity across containers', async (t) => {
    const first = await startContainerizedManager(t);
    await runMainJob(first);
    await (await first.createSandbox({ name: 'kept' })).getOutput('echo still here > note');
    await first.close();

    const second = await startContainerizedManager(t);
    await runMainJob(second);
    assert.equal(await second.getSandbox('kept').getOutput('cat note'), 'still here');
    (await second.getSandbox('kept').stop()).assertOk();
    assert.match(await machine.runDocker('volume', 'ls', '-q'), /^sandpit-store-\S+$/);

    const withState = await startContainerizedManager(t, ['-v', 'state:/var/lib/sandpit']);
    const other = await withState.createSandbox({ name: 'own' });
    (await second.getSandbox('own').exec('true')).assertFailed(/unknown sandbox/);
    (await other.stop()).assertOk();
});

for (const [description, getTarget, getFilesDir] of [
    ["the host's path, mounted at /root", () => '/root', (directory) => directory],
    ["the host's path, mounted at the same", (directory) => directory, (directory) => directory],
    ["the container's path", () => '/files', () => '/files'],
]) {
    test(`FILES_DIR is ${description}`, async (t) => {
        const directory = createUserDirectory(t);
        const mount = [
            '-v',
            `${directory}:${getTarget(directory)}`,
            '-e',
            `FILES_DIR=${getFilesDir(directory)}`,
        ];
        const sandpit = await startContainerizedManager(t, mount);
        const code = `import fs from 'node:fs';
            fs.copyFileSync('files/in.txt', 'files/out.txt');
            console.log(fs.readFileSync('/proc/mounts', 'utf8').includes(' /mnt/sandpit/shared/files '));`;
        const reply = (await sandpit.run(code)).assertOk();
        assert.equal(reply.json, true, 'FILES_DIR must be mounted, not copied');
        assert.deepEqual(reply.changes, { 'out.txt': 'created' });
        await sandpit.close();

        assert.deepEqual(readdirSync(directory).sort(), ['in.txt', 'out.txt']);
        assert.equal(readFileSync(join(directory, 'out.txt'), 'utf8'), 'from the host');
        const { uid, gid } = statSync(join(directory, 'out.txt'));
        assert.deepEqual([uid, gid], [OWNER_UID, OWNER_UID]);
    });
}

test('no settings are read from a FILES_DIR that is mounted at /root', async (t) => {
    const directory = createUserDirectory(t);
    mkdirSync(join(directory, '.config/sandpit'), { recursive: true });
    writeFileSync(join(directory, '.config/sandpit/config.json'), 'not JSON');
    const report = await runSingleCall(
        ...[...socket, '-v', `${directory}:/root`, '-e', `FILES_DIR=${directory}`],
        ...[...toEnvFlags(machine.settings), MANAGER_IMAGE, 'doctor'],
    );
    assert.match(report, /valid, with no file/);
});

test('the error names a missing mount', async () => {
    await assert.rejects(runSingleCall(MANAGER_IMAGE), {
        stderr: /add `-v \/var\/run\/docker.sock:/,
    });
    await assert.rejects(runSingleCall(...socket, '-e', 'FILES_DIR=/srv/out', MANAGER_IMAGE), {
        stderr: /would be lost; add `-v \/srv\/out:\/files`/,
    });
});

test('the registry comes from a mounted .npmrc', async (t) => {
    const { npm_config_registry: registry, ...settings } = machine.settings;
    const npmrc = join(home, 'npmrc');
    writeFileSync(npmrc, `registry=${registry}\n`);
    const sandpit = await startContainerizedManager(
        t,
        ['-v', `${npmrc}:/home/sandpit/.npmrc:ro`],
        settings,
    );
    const code = `import ms from 'ms'; console.log(ms('1s'));`;
    assert.equal((await sandpit.run(code, { dependencies: ['ms'] })).assertOk().json, 1000);
});

test("with the host's network, a service's URL works on the host", async (t) => {
    const sandpit = await startContainerizedManager(t, ['--network', 'host']);
    const url = await serveText(await sandpit.createSandbox(), 'hello');
    assert.equal(await (await fetch(await machine.forwardUrl(url))).text(), 'hello');
});

test('ssh starts', async () => {
    const settings = await runSingleCall('--entrypoint=ssh', MANAGER_IMAGE, '-G', 'engine.invalid');
    assert.match(settings, /^userknownhostsfile \/home\/sandpit\/\.ssh\//m);
});

test("a killed manager's containers stop, and the next manager removes orphans", async (t) => {
    const name = makeUniqueName('manager');
    const killed = await startContainerizedManager(t, ['--name', name]);
    await killed.createSandbox();
    await machine.runDocker('kill', name);
    await waitUntil(
        'no container is running',
        async () => !(await listSandboxes('-f', 'status=running')),
    );

    await (await startContainerizedManager(t)).client.listTools();
    const isRemoved = async () => !(await listSandboxes('-f', `id=${orphanId}`));
    await waitUntil('the orphaned container is removed', isRemoved, 300_000);
});
