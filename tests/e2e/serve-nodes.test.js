// A cluster whose nodes forward requests to each other, on one engine and several loopback
// addresses.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';

import { makeStdioEntry } from './codemode/servers.js';
import {
    clients,
    createTempDir,
    defer,
    fileScope,
    makeUniqueName,
    reserveFreePort,
    startBarrier,
    startServer,
    waitUntil,
} from '../harness/index.js';
import { getTokenSecret, makeTokenEntry } from '../harness/serve.js';
import { formatRequestHead, openRawConnection } from '../harness/wire.js';

const peerPort = await reserveFreePort();
const barrier = await startBarrier(fileScope, 2);
const secret = randomBytes(32).toString('hex');

function startNode(scope, number, { key = secret, user } = {}) {
    const keyFile = join(createTempDir(scope), 'key');
    writeFileSync(keyFile, key);
    return startServer(scope, {
        user,
        tokens: ['a', 'b'],
        config: { mcpServers: { demo: makeStdioEntry('demo') } },
        env: {
            SANDPIT_LISTEN: `127.0.0.${number}:0`,
            SANDPIT_PEERS: [2, 3, 4].map((octet) => `127.0.0.${octet}:${peerPort}`).join(),
            SANDPIT_CLUSTER_KEY_FILE: keyFile,
            SANDPIT_ALLOW: barrier.allow,
            SANDPIT_POOL_SIZE: '0',
        },
    });
}

const waitForNodeCount = (node, count) =>
    waitUntil(
        `the cluster has ${count} nodes`,
        async () => (await node.getMetrics('a')).sandpit_nodes === count,
    );

const localNode = await startNode(fileScope, 2);
const remoteNode = await startNode(fileScope, 3, { key: `\uFEFF${secret}\r\n` });
await Promise.all([waitForNodeCount(localNode, 2), waitForNodeCount(remoteNode, 2)]);
const [localClient, remoteClient] = [await localNode.connect('a'), await remoteNode.connect('a')];
const sandbox = await localClient.createSandbox({ name: 'dev' });

/** Returns a `fetch` that alternates between the two nodes, like a round-robin load balancer. */
function createRoundRobinFetch(first) {
    let index = first;
    return (url, init) => fetch([localNode, remoteNode][index++ % 2].url, init);
}

test('a handle names its node, and works through any other', async () => {
    assert.match(sandbox.id, RegExp(`-${localNode.node}$`));
    const reply = await remoteClient
        .getSandbox(sandbox.id)
        .run(`(await import('fs')).writeFileSync('big', 'é'.repeat(3e6))`);
    assert.equal(
        (await remoteClient.readResource(reply.assertOk().getFile('big').uri)).toString(),
        'é'.repeat(3e6),
    );
    assert.equal(await remoteClient.getSandbox('dev').getOutput('wc -c < big'), '6000000');
    await assert.rejects(remoteClient.readResource(`${reply.getFile('big').uri}x`), {
        code: -32002,
    });
    await remoteNode.waitForLog({ tool: 'run_js', token: 'a', ranOn: localNode.node });
    await localNode.waitForLog({ tool: 'run_js', token: 'a', via: remoteNode.node });

    const otherToken = await remoteNode.connect('b');
    for (const id of [sandbox.id, 'dev'])
        (await otherToken.getSandbox(id).exec('true')).assertFailed(/unknown sandbox/);
    await assert.rejects(otherToken.readResource(reply.getFile('big').uri));
    assert.deepEqual((await otherToken.call('sandbox_list')).json, []);
});

test('lists include the items of every node', async () => {
    const other = await remoteClient.createSandbox();
    const replies = await Promise.all(
        [sandbox, other].map((target) =>
            target.run(`(await import('fs')).writeFileSync('listed', '')`),
        ),
    );
    for (const client of [localClient, remoteClient]) {
        const ids = (await client.call('sandbox_list')).json.map(({ id }) => id);
        assert.deepEqual(ids.sort(), [sandbox.id, other.id].sort());

        const uris = [];
        for (let page = { nextCursor: undefined }, count = 0; !count++ || page.nextCursor;) {
            page = await client.client.listResources({ cursor: page.nextCursor });
            uris.push(
                ...page.resources.map(({ uri }) => uri).filter((uri) => uri.endsWith('/listed')),
            );
        }
        assert.deepEqual(uris.sort(), replies.map((reply) => reply.getFile('listed').uri).sort());
    }
    (await localClient.getSandbox(other.id).stop()).assertOk();
});

test('a service is reachable through any node', async (t) => {
    const code = `(await import('http')).createServer((q, s) => q.pipe(s)).listen(3000)`;
    const { url } = (
        await remoteClient.getSandbox('dev').run(code, { listenOnPort: 3000 })
    ).assertOk();
    assert.ok(url.startsWith(remoteNode.servicesUrl));
    const body = randomBytes(1 << 20).toString('hex');
    for (const serviceUrl of [url, url.replace(remoteNode.servicesUrl, localNode.servicesUrl)])
        assert.equal(await (await fetch(serviceUrl, { method: 'PUT', body })).text(), body);

    const socket = await openRawConnection(t, remoteNode.url);
    socket.write(
        formatRequestHead('CONNECT dev:3000', { authorization: `Bearer ${getTokenSecret('a')}` }),
    );
    socket.write(`${formatRequestHead('PUT /', { 'content-length': 6 })}tunnel`);
    await socket.waitForData(/200 OK.*200 OK.*tunnel/s);
});

for (const revision of Object.keys(clients)) {
    test(`the ${revision} client works through a load balancer without session affinity`, async () => {
        const clientOptions = { capabilities: { elicitation: {} } };
        const client = await localNode.connect('a', {
            revision,
            clientOptions,
            fetch: createRoundRobinFetch(0),
        });
        const handle = client.getSandbox(sandbox.id);
        client.client.setRequestHandler(
            revision === 'legacy' ? ElicitRequestSchema : 'elicitation/create',
            () => ({ action: 'accept', content: { approve: true } }),
        );
        assert.equal(
            (await client.call('run', { script: 'return demoWrite()' })).json.value,
            'done',
        );

        // Run twice, with an odd number of requests in between, so that each node gets each
        // request.
        for (let round = 0; round < 2; round++) {
            const onprogress = ({ message }) => message.includes('waiting') && fetch(barrier.url);
            (
                await handle.run(
                    `console.log('waiting'); ${barrier.waitStatement}`,
                    {},
                    { onprogress },
                )
            ).assertOk();

            const [lock, controller] = [makeUniqueName('lock'), new AbortController()];
            const call = handle.exec(
                `flock ${lock} sleep 600`,
                { timeoutMs: 600_000 },
                { signal: controller.signal },
            );
            const isHeld = async () => (await sandbox.exec(`flock -n ${lock} true`)).isError;
            await waitUntil('the command has started', isHeld);
            controller.abort();
            await assert.rejects(call);
            await waitUntil('the command has exited', async () => !(await isHeld()));
            if (revision === 'modern') await handle.getOutput('true');
        }
    });
}

test('a paused run is resumed through any node, by its own token only', async () => {
    const { executionId } = (await localClient.call('run', { script: 'return demoWrite()' })).json
        .paused;
    const resumeArgs = { executionId, approve: true };
    (await (await remoteNode.connect('b')).call('resume', resumeArgs)).assertFailed();
    assert.equal((await remoteClient.call('resume', resumeArgs)).json.value, 'done');
});

test("a name's new holder cannot use a node that still lists the earlier one", async (t) => {
    const third = await startNode(t, 4);
    await waitForNodeCount(third, 3);
    third.user.writeConfig({ tokens: [{ ...makeTokenEntry('successor'), name: 'a' }] });
    const client = await third.connect('successor');
    (await client.getSandbox(sandbox.id).exec('true')).assertFailed(/not in this node's settings/);
    (await client.getSandbox('dev').exec('true')).assertFailed();
    await third.close();
    await Promise.all([waitForNodeCount(localNode, 2), waitForNodeCount(remoteNode, 2)]);
});

test('a server with a different cluster key cannot join or forward calls', async (t) => {
    const foreignServer = await startNode(t, 4, { key: 'x'.repeat(32) });
    const client = await foreignServer.connect('a');
    (await client.getSandbox(sandbox.id).exec('true')).assertFailed(
        /cannot be reached, so nothing was run/,
    );
    assert.match(
        (await foreignServer.waitForLog({ event: 'warning' })).message,
        /not a node with the same/,
    );
    assert.equal((await localNode.getMetrics('a')).sandpit_nodes, 2);
});

test('a lost node fails only its own sandboxes, and its names resolve again when it returns', async (t) => {
    const third = await startNode(t, 4);
    await Promise.all([waitForNodeCount(localNode, 3), waitForNodeCount(remoteNode, 3)]);
    const { id } = await (await third.connect('a')).createSandbox({ name: 'twin' });
    (await localClient.call('sandbox_initialize', { name: 'twin' })).assertFailed(
        RegExp(`in use.*${id}`),
    );

    const requestCount = barrier.requests.length;
    const call = localClient.getSandbox(id).run(barrier.waitStatement);
    await waitUntil('the call runs', () => barrier.requests.length > requestCount);
    third.child.kill('SIGSTOP');
    defer(t, () => third.child.kill('SIGCONT')); // a stopped process would ignore SIGTERM
    (await call).assertFailed(RegExp(`node ${third.node}: the node was lost during the call`));
    await third.close('SIGKILL');

    (await localClient.getSandbox(id).exec('true')).assertFailed(
        RegExp(`node ${third.node}.*nothing was run`),
    );
    (await localClient.getSandbox('twin').exec('true')).assertFailed(
        RegExp(`unless it is on node ${third.node}`),
    );
    assert.match((await localClient.call('sandbox_list')).assertOk().texts[1], RegExp(third.node));
    assert.equal(await remoteClient.getSandbox('dev').getOutput('echo fine'), 'fine');

    const duplicate = await localClient.createSandbox({ name: 'twin' });
    await startNode(t, 4, { user: third.user });
    await waitForNodeCount(remoteNode, 3);
    (await remoteClient.getSandbox('twin').exec('true')).assertFailed(
        RegExp(id),
        RegExp(duplicate.id),
    );
    (await remoteClient.getSandbox(duplicate.id).stop()).assertOk();
    assert.equal(await remoteClient.getSandbox('twin').getOutput('echo back'), 'back');
});
