// Runs a mixed workload at a constant rate, and checks every reply. Fails on a wrong or missing
// reply, a leaked resource, or memory growth.
//
//     node tests/system/soak/main.js [MINUTES]

import assert from 'node:assert/strict';
import { EventEmitter } from 'node:events';
import { readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';

import { listContainersByLabel, runDocker } from '../../harness/docker.js';
import { isAlive, listDescendants } from '../../harness/process.js';
import { waitUntil } from '../../harness/scope.js';
import { startManagers } from './managers.js';
import { computeTrend, countResources, gauges, getResourceLimits } from './metrics.js';
import { runScript, runSnippet, workloads } from './workloads.js';

const FULL_MINUTES = 30;
const CONCURRENT_CALLS = 4; // for each workload
const SAMPLE_COUNT = 60;
const BURST_SIZE = 500;

/** Idle containers and workers are removed after one or two minutes. */
const IDLE_TIMEOUT_MS = 200_000;

const minutes = Number(process.argv[2] ?? FULL_MINUTES);
assert.ok(minutes > 0, 'MINUTES must be a number above 0');

// The official client adds a listener for each write that has to wait.
EventEmitter.defaultMaxListeners = 2 * BURST_SIZE;

const hooks = [];
const scope = { after: (hook) => hooks.push(hook) };
const table = [];
const interrupted = new AbortController();
for (const name of ['SIGINT', 'SIGTERM']) process.once(name, () => interrupted.abort());

const sleepUntilAborted = (ms) => sleep(Math.max(ms, 0), undefined, { signal: interrupted.signal });

function recordResult(label, summary, passed) {
    table.push(`${label.padEnd(36)}${summary.padEnd(56)}${passed ? 'ok' : 'FAILED'}`);
    if (!passed) process.exitCode = 1;
}

/** Distributes one workload's calls evenly over the duration and the clients. */
async function runWorkload({ name, count, run, lastClientOnly }, clients) {
    const total = Math.ceil((count * minutes) / FULL_MINUTES);
    const [started, intervalMs] = [Date.now(), (minutes * 60_000) / total];
    let [nextSerial, correctCount, maxLatencyMs] = [0, 0, 0];

    async function runCalls() {
        for (let serial; (serial = nextSerial++) < total;) {
            await sleepUntilAborted(started + serial * intervalMs - Date.now());
            const callStart = Date.now();
            await run(clients.at(lastClientOnly ? -1 : serial % clients.length), serial).then(
                () => correctCount++,
                (error) =>
                    console.error(`${name}, call ${serial}: ${error.message.slice(0, 2000)}`),
            );
            maxLatencyMs = Math.max(maxLatencyMs, Date.now() - callStart);
        }
    }
    await Promise.all(Array.from({ length: CONCURRENT_CALLS }, runCalls));
    return [
        name,
        `${correctCount} of ${total} correct, the slowest in ${maxLatencyMs} ms`,
        correctCount === total,
    ];
}

async function sampleGauge({ name, read, toleranceBytes }, manager) {
    const [started, samples] = [Date.now(), []];
    for (let i = 1; i <= SAMPLE_COUNT; i++) {
        await sleepUntilAborted(started + (i * minutes * 60_000) / SAMPLE_COUNT - Date.now());
        samples.push(await read(manager.pid));
    }
    const { earlyMiB, lateMiB, isFlat } = computeTrend(samples.filter(Boolean), toleranceBytes);
    const summary = `${earlyMiB.toFixed(1)} MiB, then ${lateMiB.toFixed(1)} MiB`;
    return [`${manager.name}: memory, ${name}`, summary, isFlat];
}

/** Half of the calls are container runs. A rejection must name a limit and the next step. */
async function sendBurst({ name, clients: [client] }) {
    const longTimeoutClient = Object.create(client);
    longTimeoutClient.call = (tool, args) => client.call(tool, args, { timeout: 600_000 });
    const calls = Array.from({ length: BURST_SIZE }, (_, i) =>
        (i % 2 ? runScript : runSnippet)(longTimeoutClient, i),
    );
    const errors = (await Promise.allSettled(calls)).flatMap(({ reason }) => reason?.message ?? []);
    const unexpectedErrors = errors.filter(
        (message) => !/queue is full.*retry later|raise SANDPIT_MAX_/.test(message),
    );
    for (const message of new Set(unexpectedErrors))
        console.error(`burst: ${message.slice(0, 2000)}`);

    const summary = `${BURST_SIZE - errors.length} correct, ${errors.length - unexpectedErrors.length} rejected at a limit`;
    recordResult(`${name}: a burst of ${BURST_SIZE}`, summary, unexpectedErrors.length === 0);
}

/**
 * Lists the files in the client's long-lived sandbox, and whether it has more than one Node
 * process.
 */
const listSandboxContents = ({ sandbox }) =>
    sandbox.getOutput([
        'ls -A . files /tmp',
        'echo $(($(grep -ls launcher.cj[s] /proc/*/cmdline | wc -l) > 1))',
    ]);

async function checkIdleResources(manager, before) {
    const limits = getResourceLimits(before, manager.clients.length);
    const deadline = Date.now() + IDLE_TIMEOUT_MS;
    let excess;
    do {
        await sleepUntilAborted(2000);
        const counts = Object.entries(await countResources(manager));
        excess = counts.filter(([label, count]) => count > limits[label]);
    } while (excess.length > 0 && Date.now() < deadline);

    const summary = excess.map(([label, count]) => `${count - limits[label]} ${label}`).join(', ');
    recordResult(`${manager.name}: leaked while idle`, summary || 'nothing', !summary);
}

async function checkAfterExit({ name, pid, user, env, stores, close }) {
    const processes = listDescendants(pid);
    const owners = new Set(
        (await listContainersByLabel(`sandpit.pid=${pid}`)).map(({ owner }) => owner),
    );
    await close();
    const countLeaks = async () => {
        const labels = await runDocker('volume', 'ls', '--format={{.Label "sandpit.owner"}}');
        const volumes = labels.split('\n').filter((owner) => owners.has(owner));
        const files = readdirSync(user.home, { recursive: true });
        return {
            containers: (await listContainersByLabel(`sandpit.pid=${pid}`)).length,
            volumes: Math.max(volumes.length - stores, 0),
            processes: processes.filter(isAlive).length,
            'temporary files': readdirSync(env.TMPDIR).length,
            'partial files': files.filter((path) => /registry-1\/.*\.|\.sandpit-/.test(path))
                .length,
        };
    };
    const listLeaks = async () => Object.entries(await countLeaks()).filter(([, n]) => n > 0);
    await waitUntil(
        'all resources are released',
        async () => (await listLeaks()).length === 0,
    ).catch(() => {});
    const summary = (await listLeaks()).map(([label, n]) => `${n} ${label}`).join(', ');
    recordResult(`${name}: leaked after exit`, summary || 'nothing', !summary);
}

async function runSoakTest() {
    const managers = await startManagers(scope);
    const clients = managers.flatMap((manager) => manager.clients);

    console.log('Warming up');
    const warmUpManagers = async (client) => {
        client.sandbox = await client.createSandbox();
        for (const { run } of workloads) await run(client, 0);
    };
    await Promise.all(clients.map(warmUpManagers));
    await sleepUntilAborted(5000); // Containers may still be starting or being removed.
    const before = await Promise.all(managers.map(countResources));
    const contents = await Promise.all(clients.map(listSandboxContents));

    console.log(`Working for ${minutes} minutes`);
    const started = Date.now();
    const rows = await Promise.all([
        ...workloads.map((workload) => runWorkload(workload, clients)),
        ...managers.flatMap((manager) => gauges.map((gauge) => sampleGauge(gauge, manager))),
    ]);
    for (const row of rows) recordResult(...row);
    const elapsedMinutes = (Date.now() - started) / 60_000;

    console.log('Sending a burst, then idling');
    for (const manager of managers) await sendBurst(manager);
    const isClean = isDeepStrictEqual(
        await Promise.all(clients.map(listSandboxContents)),
        contents,
    );
    recordResult('sandboxes: leaked inside', isClean ? 'nothing' : 'files or scripts', isClean);
    for (const { sandbox } of clients) (await sandbox.stop()).assertOk();
    await Promise.all(managers.map((manager, i) => checkIdleResources(manager, before[i])));
    for (const manager of managers) await checkAfterExit(manager);
    console.log(`\n${elapsedMinutes.toFixed(1)} minutes of work by ${clients.length} clients`);
}

try {
    await runSoakTest();
} finally {
    console.log(table.join('\n'));
    for (const hook of hooks) await hook();
}
