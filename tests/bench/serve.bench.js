// Measures the overhead of HTTP, the overhead of forwarding between nodes, and many concurrent
// clients.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

import { execFileAsync } from '../harness/docker.js';
import {
    createTempDir,
    reserveFreePort,
    startManager,
    startServer,
    waitUntil,
} from '../harness/index.js';
import { getTokenSecret } from '../harness/serve.js';
import {
    collectSamples,
    measureAtInterval,
    measureDuration,
    measureSequentialCalls,
} from './lib/measure.js';
import { requireMaxOverhead } from './lib/table.js';
import { createMinimalHttpClient, createMinimalStdioClient } from './lib/minimal-clients.js';

const CLIENT_COUNT = 200;
const tokens = Array.from({ length: 10 }, (_, i) => `t${i}`);

async function startNodes(scope) {
    const keyFile = join(createTempDir(scope), 'key');
    writeFileSync(keyFile, randomBytes(32).toString('hex'));
    const [hosts, port] = [['127.0.0.2', '127.0.0.3'], await reserveFreePort()];
    const cluster = {
        SANDPIT_PEERS: hosts.map((host) => `${host}:${port}`).join(),
        SANDPIT_CLUSTER_KEY_FILE: keyFile,
    };
    const startNode = (host) =>
        startServer(scope, { tokens, env: { ...cluster, SANDPIT_LISTEN: `${host}:0` } });
    const nodes = [await startNode(hosts[0]), await startNode(hosts[1])];
    await waitUntil(
        'the nodes are connected',
        async () => (await nodes[0].getMetrics('t0')).sandpit_nodes === 2,
    );
    return nodes;
}

const createSandbox = async (caller, args) =>
    (await caller.call('sandbox_initialize', args)).assertOk().texts[0];

const makeEchoOperation = (caller, container_id) => async (n) => {
    const reply = await caller.call('sandbox_exec', { container_id, commands: [`echo ${n}`] });
    assert.equal(reply.assertOk().json, n);
};

/** Measures calls at an interval, after V8 has compiled the client's code. */
async function measureExecs(caller, id) {
    await measureSequentialCalls(500, makeEchoOperation(caller, id));
    return measureAtInterval(30, makeEchoOperation(caller, id));
}

async function benchTransports(bench, label, [stdio, direct, forwarding]) {
    const id = await createSandbox(direct);
    const overStdio = await measureExecs(stdio, await createSandbox(stdio));
    const [overHttp, forwarded] = [
        await measureExecs(direct, id),
        await measureExecs(forwarding, id),
    ];
    bench.report(`${label}: HTTP, against stdio`, {
        sandpit: overHttp,
        baseline: overStdio,
        target: requireMaxOverhead(1),
    });
    bench.report(`${label}: forwarded, against HTTP`, {
        sandpit: forwarded,
        baseline: overHttp,
        target: requireMaxOverhead(2),
    });
}

/**
 * Each client makes a call about every second: an isolate run, or a command in its token's sandbox.
 */
async function benchManyClients(bench, server) {
    const clients = await collectSamples(CLIENT_COUNT, (i) =>
        server.connect(tokens[i % tokens.length], { revision: i % 20 < 10 ? 'legacy' : 'modern' }),
    );
    const makeAddOperation = (caller) => async (n) =>
        assert.match(
            (await caller.call('run_typescript', { code: `return ${n} + 1` })).assertOk().text,
            RegExp(`\n${n + 1}$`),
        );
    const ids = [];
    for (const caller of clients.slice(0, tokens.length)) {
        ids.push(await createSandbox(caller));
        await measureDuration(makeAddOperation(caller));
    }
    await sleep(3000);

    const durations = await Promise.all(
        clients.map((caller, i) =>
            collectSamples(20, async (round) => {
                await sleep(Math.random() * 2000);
                return measureDuration(
                    (round + i) % 2
                        ? makeAddOperation(caller)
                        : makeEchoOperation(caller, ids[i % tokens.length]),
                );
            }),
        ),
    );
    const { process_resident_memory_bytes: bytes } = await server.getMetrics('t0');
    const calls = durations.flat();
    bench.report(`${clients.length} clients: ${calls.length} calls, none failed`, {
        sandpit: calls,
    });
    bench.report(`${clients.length} clients: the manager's memory`, {
        sandpit: [bytes / 2 ** 20],
        unit: 'MiB',
    });
}

async function benchService(bench, caller) {
    const code = `const megabyte = Buffer.alloc(1e6);
        (await import('http')).createServer(async (request, response) => {
            for (let left = request.url.slice(1); left-- > 0;)
                response.write(megabyte) || (await new Promise((go) => response.once('drain', go)));
            response.end();
        }).listen(3000)`;
    const { url } = (
        await (await caller.createSandbox()).run(code, { listenOnPort: 3000 })
    ).assertOk();
    const loadProgram = join(import.meta.dirname, 'lib/http-load.js');
    const samples = JSON.parse((await execFileAsync(process.execPath, [loadProgram, url])).stdout);
    bench.report("a service's URL: a request", { sandpit: samples.request });
    bench.report("a service's URL: a download", { sandpit: samples.download, unit: 'MB/s' });
}

export default async function (bench) {
    const [localNode, remoteNode] = await startNodes(bench);
    const overHttp = [localNode, remoteNode].map(({ url }) =>
        createMinimalHttpClient(bench, url, getTokenSecret('t0')),
    );
    const minimalClients = [createMinimalStdioClient(bench), ...overHttp];
    await benchTransports(bench, 'exec, bare client', minimalClients);
    await createSandbox(minimalClients[1], { name: 'dev' });
    bench.report('exec, bare client: forwarded by name', {
        sandpit: await measureExecs(minimalClients[2], 'dev'),
    });
    const official = [
        await startManager(bench),
        await localNode.connect('t0'),
        await remoteNode.connect('t0'),
    ];
    await benchTransports(bench, 'exec, official client', official);

    const runScript = async (n) =>
        assert.equal((await official[1].run(`console.log(${n})`)).assertOk().json, n);
    bench.report('run_js_ephemeral, official client', {
        sandpit: await measureAtInterval(20, runScript),
    });
    await benchService(bench, official[1]);
    await benchManyClients(bench, localNode);
}
