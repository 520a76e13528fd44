// Named sandboxes belong to a user, not to a manager.

import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { startBlockingServer } from '../harness/blocking-server.js';
import {
    binary,
    createTempDir,
    createUser,
    fileScope,
    inspectContainer,
    makeUniqueName,
    reserveFreePort,
    runDocker,
    serveHttp,
    startManager,
    waitUntil,
    waitForContainerRemoval,
} from '../harness/index.js';
import { createRegistryHandler } from '../harness/npm-registry.js';

const user = createUser(fileScope);
const sandpit = await startManager(fileScope, { user });

for (const [exitKind, terminate] of Object.entries({
    exit: (manager) => manager.close(),
    SIGKILL: (manager) => manager.kill(),
})) {
    test(`files, packages and processes survive the manager's ${exitKind}`, async (t) => {
        const name = makeUniqueName('project');
        const first = await startManager(t, { user });
        const sandbox = await first.createSandbox({ name });
        (await sandbox.run(`import 'ms'`, { dependencies: ['ms@2'] })).assertOk();
        await sandbox.getOutput(['echo kept > notes.txt', 'sleep 600 & echo $! > pid']);
        await terminate(first);

        assert.ok((await sandpit.call('sandbox_list')).assertOk().text.includes(name));
        const reopened = sandpit.getSandbox(name);
        assert.equal(await reopened.getOutput(['kill -0 "$(cat pid)"', 'cat notes.txt']), 'kept');
        (
            await reopened.run(`import 'ms'; import 'is-number'`, { dependencies: ['is-number@7'] })
        ).assertOk();
        (await reopened.run(`import 'ms'`)).assertOk();

        (await reopened.stop()).assertOk();
        await waitForContainerRemoval(sandbox.id);
    });
}

test('a service survives its manager, and the next manager reopens its port', async (t) => {
    const name = makeUniqueName('service');
    const first = await startManager(t, { user });
    const code = `
        let visits = 0;
        (await import('http')).createServer((request, response) => {
            console.log('visit', ++visits);
            response.setHeader('connection', 'close').end(String(visits));
        }).listen(3000);
    `;
    const { url } = (
        await (await first.createSandbox({ name })).run(code, { listenOnPort: 3000 })
    ).assertOk();
    assert.equal(await (await fetch(url)).text(), '1');
    await first.kill();

    const second = await startManager(t, { user });
    await second.getSandbox(name).getOutput('true');
    const list = (await second.call('sandbox_list')).assertOk();
    assert.match(list.text, /visit 1/);
    assert.equal(await (await fetch(list.text.match(/http:[\w/.:]+/)[0])).text(), '2');
    (await second.getSandbox(name).stop()).assertOk();
});

test('two managers use one named sandbox concurrently', async (t) => {
    const name = makeUniqueName('shared');
    const firstHandle = await sandpit.createSandbox({ name });
    const secondHandle = (await startManager(t, { user })).getSandbox(name);
    await firstHandle.getOutput('mkfifo pipe');
    const [received] = await Promise.all([
        firstHandle.getOutput('cat pipe'),
        secondHandle.getOutput('echo hi > pipe'),
    ]);
    assert.equal(received, 'hi');

    (await secondHandle.stop()).assertOk();
    (await firstHandle.exec('true')).assertFailed();
});

test('concurrent installs by two managers keep both sets of dependencies', async (t) => {
    const handleRegistryRequest = createRegistryHandler(t, [{ name: 'early' }, { name: 'late' }]);
    const registry = await startBlockingServer(t, handleRegistryRequest);
    const options = { user, env: { npm_config_registry: `${registry.url}/` } };
    const firstHandle = await (
        await startManager(t, options)
    ).createSandbox({ name: makeUniqueName('shared') });
    const secondHandle = (await startManager(t, options)).getSandbox(firstHandle.id);
    await secondHandle.getOutput('true');

    const early = firstHandle.run(`import 'early'`, { dependencies: ['early'] });
    await waitUntil('the first install has started', () => registry.blockedRequests.length > 0);
    const onprogress = ({ message }) => /install/i.test(message) && registry.release();
    (
        await secondHandle.run(`import 'late'`, { dependencies: ['late'] }, { onprogress })
    ).assertOk();
    (await early).assertOk();
    (await firstHandle.run(`import 'early'; import 'late'`)).assertOk();
    (await firstHandle.stop()).assertOk();
});

test('a name works wherever the id does, and is reserved until its sandbox is stopped', async () => {
    const name = makeUniqueName('taken');
    const sandbox = await sandpit.createSandbox({ name });
    await sandbox.getOutput('touch precious');
    (await sandpit.call('sandbox_initialize', { name })).assertFailed(
        new RegExp(name),
        /exists|in use/,
    );
    await sandpit.getSandbox(name).getOutput('[ -e precious ]');

    (await sandpit.getSandbox(name).stop()).assertOk();
    await (await sandpit.createSandbox({ name })).getOutput('[ ! -e precious ]');
});

test('another user cannot list, use or stop a named sandbox', async (t) => {
    const name = makeUniqueName('private');
    const sandbox = await sandpit.createSandbox({ name });
    const otherUser = await startManager(t);

    assert.ok(!(await otherUser.call('sandbox_list')).assertOk().text.includes(name));
    for (const id of [name, sandbox.id]) {
        (await otherUser.getSandbox(id).exec('true')).assertFailed();
        (await otherUser.getSandbox(id).stop()).assertFailed();
    }
    assert.equal(await sandbox.getOutput('echo alive'), 'alive');
});

test('a release with a different agent opens a named sandbox, with its files and services', async (t) => {
    const older = await startManager(t);
    const sandbox = await older.createSandbox({ name: 'upgraded' });
    const port = await reserveFreePort();
    const server = `import { createServer } from 'node:http';
        createServer((request, response) => response.end('still here')).listen(${port});`;
    (
        await sandbox.run(server, { listenOnPort: port, files: [{ path: 'a', content: 'kept' }] })
    ).assertOk();
    await older.close();

    // A release is identified by the digest of the assets that it copies into containers.
    const digest = (await inspectContainer(sandbox.id)).Config.Labels['sandpit.assets'];
    const bytes = readFileSync(binary);
    const otherDigest = 'f'.repeat(digest.length);
    bytes.write(otherDigest, bytes.indexOf(digest));
    const command = join(createTempDir(t), 'sandpit');
    writeFileSync(command, bytes, { mode: 0o755 });

    const newer = (await startManager(t, { user: older.user, command })).getSandbox('upgraded');
    assert.equal(await newer.getOutput('cat a'), 'kept');
    assert.equal(await newer.getOutput('ls /.sandpit/releases'), otherDigest);
    assert.equal(await (await fetch(`http://127.0.0.1:${port}`)).text(), 'still here');
    assert.equal((await newer.run('console.log(1)')).assertOk().json, 1);

    // The other release's preload library may not write the write log, so the log is not used.
    const makeBarrierScript = (ownMarker, peerMarker) => `import fs from 'node:fs';
        fs.writeFileSync('/tmp/${ownMarker}', '');
        while (!fs.existsSync('/tmp/${peerMarker}')) await new Promise((resolve) => setTimeout(resolve, 5));`;
    const [reply] = await Promise.all([
        newer.run(`${makeBarrierScript(1, 2)} fs.rmSync('a');`),
        newer.run(makeBarrierScript(2, 1)),
    ]);
    assert.match(reply.assertOk().text, /a was deleted, perhaps not by this call/);
});

test("a call uses its own manager's network policy, even with another manager attached", async (t) => {
    const server = await serveHttp(t, (request, response) => response.end('reached'));
    const permissive = await startManager(t, { env: { SANDPIT_ALLOW: server.allow } });
    const restrictive = await startManager(t, {
        user: permissive.user,
        env: { SANDPIT_NETWORK: 'none' },
    });
    const { id } = await permissive.createSandbox({ name: 'between' });

    const code = `console.log(await (await fetch('${server.sandboxUrl}')).text())`;
    for (let round = 0; round < 2; round++) {
        assert.equal((await permissive.getSandbox(id).run(code)).assertOk().stdout, 'reached\n');
        (await restrictive.getSandbox(id).run(code)).assertFailed(/SANDPIT_NETWORK/);
    }

    // After the stricter manager exits, the other one handles the sandbox's connections.
    await restrictive.close();
    const fetchScript = `fetch('${server.sandboxUrl}').then(() => 'reached', () => 'refused').then(console.log)`;
    await waitUntil('the other manager has taken over', () =>
        runDocker('exec', id, 'bash', '-c', ': </dev/tcp/127.0.0.1/2').then(
            () => true,
            () => false,
        ),
    );
    assert.equal(await runDocker('exec', id, 'node', '-e', fetchScript), 'refused');
    assert.equal((await permissive.getSandbox(id).run(code)).assertOk().stdout, 'reached\n');
    assert.equal(await runDocker('exec', id, 'node', '-e', fetchScript), 'reached');
});
