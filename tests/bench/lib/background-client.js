// A second client of the same server, which makes small calls. It runs in a worker thread, because
// the official client blocks the main thread while it encodes or parses a large message.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';

import { defer } from '../../harness/index.js';
import { measureDuration } from './measure.js';
import { createMinimalHttpClient } from './minimal-clients.js';

const PAUSE_MS = 5;

/**
 * Returns `measureLatencyDuring(action)`, which resolves to the latency in milliseconds of each small call
 * made during `action`.
 */
export async function startBackgroundClient(scope, url, secret) {
    const worker = new Worker(import.meta.filename, { workerData: { url, secret } });
    defer(scope, () => worker.terminate());
    await once(worker, 'message');
    return async function measureLatencyDuring(action) {
        worker.postMessage('start');
        await action().finally(() => worker.postMessage('stop'));
        return (await once(worker, 'message'))[0];
    };
}

async function runClient({ url, secret }) {
    const client = createMinimalHttpClient({ after() {} }, url, secret);
    const [container_id] = (await client.call('sandbox_initialize')).assertOk().texts;
    const callEcho = async (n) => {
        const reply = await client.call('sandbox_exec', { container_id, commands: [`echo ${n}`] });
        assert.equal(reply.assertOk().json, n);
    };
    for (let i = 0; i < 200; i++) await measureDuration(callEcho);

    let state;
    parentPort.on('message', async (command) => {
        const samples = [];
        for (state = command; state === 'start'; await sleep(PAUSE_MS))
            samples.push(await measureDuration(callEcho));
        if (command === 'start') parentPort.postMessage(samples);
    });
    parentPort.postMessage('ready');
}

if (!isMainThread) await runClient(workerData);
