// The size of V8's heap in a container.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { fileScope, images, startManager } from '../harness/index.js';

const sandpit = await startManager(fileScope, { env: { SANDPIT_POOL_SIZE: '0' } });
const sandbox = await sandpit.createSandbox();

const HEAP_MIB = `require('v8').getHeapStatistics().heap_size_limit / 2 ** 20`;

function assertDefaultHeap(output) {
    assert.ok(Number(output) >= 384 && Number(output) < 512, output);
}

test('the heap of a script is three quarters of the memory limit', async () => {
    assertDefaultHeap((await sandbox.run(`return ${HEAP_MIB}`)).assertOk().stdout);
    const reply = await sandpit.run(`return ${HEAP_MIB}`, { image: images.node18 });
    assertDefaultHeap(reply.assertOk().stdout);
});

test('a command has the same heap, unless it sets its own', async () => {
    const getHeapMib = (options) =>
        sandbox.getOutput(`NODE_OPTIONS=${options} node -p "${HEAP_MIB}"`);
    assertDefaultHeap(await getHeapMib(''));
    assertDefaultHeap(await getHeapMib('--no-warnings'));
    assert.ok(Number(await getHeapMib('--max-old-space-size=64')) < 200);
});

test('a worker thread starts with a copy of the environment', async () => {
    const code = `const { Worker } = require('worker_threads');
        new Worker('console.log(42)', { eval: true, env: { ...process.env } });`;
    assert.equal((await sandbox.run(code)).assertOk().json, 42);
});
