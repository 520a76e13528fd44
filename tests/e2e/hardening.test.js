// A container's configuration, as seen by the engine and by a script.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import {
    fileScope,
    inspectContainer,
    startManager,
    waitUntil,
    waitForContainerRemoval,
} from '../harness/index.js';

const sandpit = await startManager(fileScope);
const printHostname = `console.log((await import('os')).hostname())`;

test('a container has the default limits, no network and no log driver', async () => {
    const { Config, HostConfig, Mounts } = await inspectContainer(
        (await sandpit.createSandbox()).id,
    );

    assert.equal(Config.Labels.sandpit, '1');
    assert.equal(Config.Labels['mcp-sandbox'], 'true');
    assert.equal(HostConfig.NetworkMode, 'none');
    assert.equal(HostConfig.LogConfig.Type, 'none');
    assert.equal(HostConfig.Privileged, false);
    assert.equal(HostConfig.Memory, 512 * 2 ** 20);
    assert.equal(HostConfig.MemorySwap, HostConfig.Memory);
    assert.equal(HostConfig.NanoCpus, 1e9);
    assert.equal(HostConfig.PidsLimit, 512);
    assert.deepEqual(
        Mounts.filter(({ Type }) => Type === 'bind'),
        [],
    );
});

test('a script is not root, and has no capabilities', async () => {
    const reply = await sandpit.run(`
        import { readFileSync } from 'node:fs';
        const status = readFileSync('/proc/self/status', 'utf8');
        console.log(JSON.stringify({ uid: process.getuid(), status }));
    `);
    const { uid, status } = reply.assertOk().json;

    assert.notEqual(uid, 0);
    assert.match(status, /^CapEff:\s+0+$/m);
    assert.match(status, /^CapBnd:\s+0+$/m);
    assert.match(status, /^NoNewPrivs:\s+1$/m);
});

test('a container serves one run, and is then removed', async () => {
    const names = [];
    for (let i = 0; i < 3; i++)
        names.push((await sandpit.run(printHostname)).assertOk().stdout.trim());

    assert.equal(new Set(names).size, names.length);
    for (const name of names) {
        await waitForContainerRemoval(name);
    }
});

test('a run uses a prestarted container', async (t) => {
    // With a limit of one container, no later idle container can be chosen instead.
    const manager = await startManager(t, { env: { SANDPIT_MAX_CONTAINERS: '1' } });
    const usedName = (await manager.run(printHostname)).assertOk().stdout.trim();
    await waitForContainerRemoval(usedName);
    const idleContainers = await waitUntil('the pool has filled', async () => {
        const runContainers = await manager.listContainers('run');
        const states = await Promise.all(runContainers.map(({ name }) => inspectContainer(name)));
        return states.length > 0 && states.every(({ State }) => State.Running) && runContainers;
    });

    const name = (await manager.run(printHostname)).assertOk().stdout.trim();
    assert.ok(idleContainers.some((container) => container.name === name));
});

test('a script that needs root gets a hint', async () => {
    const reply = await sandpit.run(`(await import('fs')).writeFileSync('/etc/motd', 'hi')`);
    reply.assertFailed(/EACCES|EROFS/, /root/i);
});
