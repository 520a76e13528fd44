// The sources of settings, and the handling of invalid ones.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import {
    createTempDir,
    createUser,
    inspectContainer,
    startManager,
    startRawSession,
} from '../harness/index.js';

const MiB = 2 ** 20;

async function assertStartupFails(session, ...patterns) {
    session.child.stdin.end();
    assert.equal(await session.exited, 125);
    assert.deepEqual(session.messages, []);
    for (const pattern of patterns) assert.match(session.stderr, pattern);
}

async function getLimits(sandpit) {
    const { HostConfig } = await inspectContainer((await sandpit.createSandbox()).id);
    return { memory: HostConfig.Memory / MiB, cpus: HostConfig.NanoCpus / 1e9 };
}

for (const [name, value] of Object.entries({
    SANDBOX_MEMORY_LIMIT: 'plenty',
    SANDBOX_CPU_LIMIT: '-1',
    SANDPIT_DISK_LIMIT: '2 gallons',
    RUN_SCRIPT_TIMEOUT: 'soon',
    NODE_CONTAINER_TIMEOUT: '-5',
    SANDPIT_NETWORK: 'host',
    SANDPIT_ALLOW: 'shop.test:99999',
})) {
    test(`${name}=${value} fails at startup and names the setting`, async (t) => {
        await assertStartupFails(startRawSession(t, { env: { [name]: value } }), new RegExp(name));
    });
}

for (const [description, text, pattern] of [
    ['an unknown key', '{\n  "network": "none",\n  "netwrok": "none"\n}', /netwrok/],
    ['an invalid value', '{\n  "image": "node",\n  "network": "host"\n}', /network/],
    ['malformed JSON', '{\n  "network": "none",\n  oops\n}', /config\.json/],
]) {
    test(`${description} in the file fails at startup and gives its line`, async (t) => {
        const user = createUser(t);
        user.writeConfig(text);
        await assertStartupFails(startRawSession(t, { user }), pattern, /(:|line )3\b/);
    });
}

test('a SANDPIT_CONFIG that does not exist fails at startup', async (t) => {
    const env = { SANDPIT_CONFIG: '/nonexistent/sandpit.json' };
    await assertStartupFails(startRawSession(t, { env }), /nonexistent\/sandpit\.json/);
});

test('a flag overrides the environment, which overrides the file', async (t) => {
    const path = join(createTempDir(t), 'settings.json');
    writeFileSync(path, JSON.stringify({ memoryLimit: '200m', cpuLimit: 0.5 }));
    const env = { SANDPIT_CONFIG: path, SANDBOX_MEMORY_LIMIT: '300m' };

    assert.deepEqual(await getLimits(await startManager(t, { env })), { memory: 300, cpus: 0.5 });
    const flagged = await startManager(t, { env, args: ['--memory', '400m'] });
    assert.deepEqual(await getLimits(flagged), { memory: 400, cpus: 0.5 });
});

test('SANDPIT_RUNTIME is passed to the engine', async (t) => {
    const sandpit = await startManager(t, { env: { SANDPIT_RUNTIME: 'no-such-runtime' } });
    (await sandpit.run('1')).assertFailed(/no-such-runtime/);
});
