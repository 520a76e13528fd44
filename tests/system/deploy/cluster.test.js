// Tests compose/stack.yaml on a Swarm of two engines, connected by a veth pair. Each test depends
// on the previous ones.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { copyFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { before, test } from 'node:test';
import tls from 'node:tls';

import { createSelfSignedCertificate } from '../../harness/certificate.js';
import { execFileAsync } from '../../harness/docker.js';
import { binary, createTempDir, fileScope, waitUntil } from '../../harness/index.js';
import { connectHttp } from '../../harness/serve.js';
import { repositoryRoot, runMainJob, serveText } from './smoke.js';
import { MANAGER_IMAGE, startSimulatedHost } from './simulated-host.js';

/** Uses a long timeout, because Swarm is slow to detect that a node has joined or left. */
const waitForSwarm = (description, probe) =>
    waitUntil(description, () => probe().catch(() => false), 300_000);

const cwd = createTempDir(fileScope);
const tokens = {};
let a, b;

async function startSwarm() {
    a = { ...(await startSimulatedHost(fileScope)), address: '10.213.0.1' };
    b = { ...(await startSimulatedHost(fileScope)), address: '10.213.0.2' };
    await a.runIp(`link add swarm0 type veth peer name swarm0 netns ${b.getPid()}`);
    for (const node of [a, b]) {
        await node.runIp(`address add ${node.address}/24 dev swarm0`);
        await node.runIp('link set swarm0 up');
        node.url = await node.forwardUrl('https://localhost:8080/mcp');
    }
    await a.runDocker('swarm', 'init', '--advertise-addr', a.address);
    const joinToken = await a.runDocker('swarm', 'join-token', '--quiet', 'worker');
    await b.runDocker('swarm', 'join', '--token', joinToken, a.address);
}

async function writeStack() {
    copyFileSync(join(repositoryRoot, 'compose/stack.yaml'), join(cwd, 'stack.yaml'));
    writeFileSync(join(cwd, 'cluster.key'), randomBytes(32).toString('hex'));
    const { cert, key } = await createSelfSignedCertificate(fileScope, 'localhost');
    writeFileSync(join(cwd, 'cert.pem'), cert);
    writeFileSync(join(cwd, 'key.pem'), key);
    tls.setDefaultCACertificates([...tls.getCACertificates(), cert]);
    const override = { version: '3.8', services: { sandpit: { environment: a.settings } } };
    writeFileSync(join(cwd, 'test.yaml'), JSON.stringify(override));
    // These nodes share a file system, so each finds its socket by its node id, which Swarm
    // substitutes.
    for (const node of [a, b])
        symlinkSync(
            node.socket,
            join(cwd, await node.runDocker('info', '-f', '{{.Swarm.NodeID}}')),
        );
}

async function runInStackDirectory(variables, command, ...args) {
    const env = { ...process.env, ...variables };
    return (await execFileAsync(command, args, { cwd, env })).stdout.trim();
}

const createToken = (name) =>
    runInStackDirectory({ SANDPIT_CONFIG: 'config.json' }, binary, 'token', name);

const deployStack = (revision) =>
    runInStackDirectory(
        {
            DOCKER_HOST: a.host,
            DOCKER_SOCKET: join(cwd, '{{.Node.ID}}'),
            SANDPIT_MANAGER_IMAGE: MANAGER_IMAGE,
            SANDPIT_REVISION: revision,
        },
        ...['docker', 'stack', 'deploy', '--resolve-image=never'],
        ...['-c', 'stack.yaml', '-c', 'test.yaml', 'sandpit'],
    );

const connectToNode = (scope, node, name = 'laptop') =>
    connectHttp(scope, node.url, tokens[name], { revision: node === a ? 'legacy' : 'modern' });

const getManagerContainer = (node) =>
    node.runDocker('ps', '-q', '-f', 'label=com.docker.swarm.task');

async function getNodeCount(node, name = 'laptop') {
    const headers = { authorization: `Bearer ${tokens[name]}` };
    const metrics = await (await fetch(new URL('/metrics', node.url), { headers })).text();
    return Number(metrics.match(/^sandpit_nodes (\d+)$/m)[1]);
}

const waitForCluster = (name) =>
    waitForSwarm('the managers are connected', async () => {
        return (await getNodeCount(a, name)) === 2 && (await getNodeCount(b, name)) === 2;
    });

before(async () => {
    await startSwarm();
    await writeStack();
    for (const name of ['laptop', 'ci']) tokens[name] = await createToken(name);
    await deployStack('1');
    await waitForCluster();
});

test('each node runs the main job, and the other serves its result', async (t) => {
    async function runAndReadResource(runNode, readNode) {
        const reply = await runMainJob(await connectToNode(t, runNode));
        const bytes = await (
            await connectToNode(t, readNode)
        ).readResource(reply.getFile('qrcode.png').uri);
        assert.equal(bytes.toString('base64'), reply.getBlocks('image')[0].data);
    }
    await Promise.all([runAndReadResource(a, b), runAndReadResource(b, a)]);
});

test('no node answers in plain HTTP', async () => {
    for (const node of [a, b])
        await assert.rejects(fetch(new URL('/healthz', node.url.replace('https:', 'http:'))));
});

test('a sandbox that was created through one node works through the other', async (t) => {
    const [viaA, viaB] = [await connectToNode(t, a), await connectToNode(t, b)];
    const { id } = await viaA.createSandbox();
    assert.ok(await a.runDocker('ps', '-q', '-f', `name=${id}`));
    assert.equal(await b.runDocker('ps', '-q', '-f', `name=${id}`), '');

    const sandbox = viaB.getSandbox(id);
    await sandbox.getOutput('echo hello > note');
    assert.equal(await viaA.getSandbox(id).getOutput('cat note'), 'hello');

    const service = await serveText(sandbox, 'served');
    for (const node of [a, b])
        assert.equal(await (await fetch(await node.forwardUrl(service))).text(), 'served');

    assert.match((await viaB.call('sandbox_list')).assertOk().text, new RegExp(id));
    (await (await connectToNode(t, b, 'ci')).getSandbox(id).exec('true')).assertFailed(
        /unknown sandbox/,
    );
    (await sandbox.stop()).assertOk();
    (await viaA.getSandbox(id).exec('true')).assertFailed(/was stopped/);
});

test('a name resolves on any node, and only for its token', async (t) => {
    const [viaA, viaB] = [await connectToNode(t, a), await connectToNode(t, b)];
    await (await viaA.createSandbox({ name: 'on-a' })).getOutput('echo a > note');
    await (await viaB.createSandbox({ name: 'on-b' })).getOutput('echo b > note');
    assert.equal(await viaB.getSandbox('on-a').getOutput('cat note'), 'a');
    assert.equal(await viaA.getSandbox('on-b').getOutput('cat note'), 'b');
    (await viaB.call('sandbox_initialize', { name: 'on-a' })).assertFailed(/is in use/);
    (await (await connectToNode(t, b, 'ci')).getSandbox('on-a').exec('true')).assertFailed(
        /unknown sandbox/,
    );
});

test('FILES_DIR is per node', async (t) => {
    const viaA = await connectToNode(t, a);
    await viaA.getSandbox('on-a').getOutput('touch files/only-on-a');
    const code = `import fs from 'node:fs'; console.log(fs.existsSync('files/only-on-a'));`;
    assert.equal((await viaA.run(code)).assertOk().json, true);
    assert.equal((await (await connectToNode(t, b)).run(code)).assertOk().json, false);
});

test('Swarm replaces a killed manager, and its named sandboxes survive', async (t) => {
    const viaA = await connectToNode(t, a);
    const service = await serveText(viaA.getSandbox('on-b'), 'lasting');
    const unnamed = await (await connectToNode(t, b)).createSandbox();
    const killed = await getManagerContainer(b);
    await b.runDocker('kill', killed);
    await waitForSwarm(
        'a new manager is running',
        async () => !['', killed].includes(await getManagerContainer(b)),
    );
    await waitForCluster();

    assert.equal(await viaA.getSandbox('on-b').getOutput('cat note'), 'b');
    assert.equal(await (await fetch(await a.forwardUrl(service))).text(), 'lasting');
    (await viaA.getSandbox(unnamed.id).exec('true')).assertFailed(/unknown sandbox/);
});

test('losing a node fails only its sandboxes, and a duplicate name lists both ids', async (t) => {
    const [viaA, viaB] = [await connectToNode(t, a), await connectToNode(t, b)];
    const lost = await viaB.createSandbox({ name: 'twice' });
    const pendingCall = viaA
        .getSandbox(lost.id)
        .exec('touch begun && sleep 100', { timeoutMs: 110_000 });
    await waitForSwarm(
        'the command has started',
        async () => !(await lost.exec('ls begun')).isError,
    );
    await b.runIp('link set swarm0 down');

    const node = lost.id.split('-').at(-1);
    (await pendingCall).assertFailed(new RegExp(`node ${node}`));
    (await viaA.getSandbox(lost.id).exec('true')).assertFailed(
        new RegExp(`${node}, which cannot be reached`),
    );
    (await viaA.getSandbox('on-b').exec('true')).assertFailed(/cannot be reached/);
    assert.equal(await viaA.getSandbox('on-a').getOutput('cat note'), 'a');
    await runMainJob(viaA);
    const duplicate = await viaA.createSandbox({ name: 'twice' });

    await b.runIp('link set swarm0 up');
    await waitForCluster();
    assert.equal(await viaA.getSandbox('on-b').getOutput('cat note'), 'b');
    (await viaA.getSandbox('twice').exec('true')).assertFailed(
        new RegExp(lost.id),
        new RegExp(duplicate.id),
    );
    (await duplicate.stop()).assertOk();
    assert.equal(await viaA.getSandbox('twice').getOutput('ls begun'), 'begun');
});

test('a new revision of the settings adds a token in a rolling update', async (t) => {
    tokens.newcomer = await createToken('newcomer');
    await deployStack('2');
    await waitForCluster('newcomer');
    assert.equal(await (await connectToNode(t, a)).getSandbox('on-b').getOutput('cat note'), 'b');
});
