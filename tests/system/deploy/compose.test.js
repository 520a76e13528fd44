// Tests compose/compose.yaml with the commands in docs/deployment.md.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { before, test } from 'node:test';

import { execFileAsync } from '../../harness/docker.js';
import { createTempDir, fileScope } from '../../harness/index.js';
import { connectHttp } from '../../harness/serve.js';
import { repositoryRoot, runMainJob, serveText } from './smoke.js';
import { MANAGER_IMAGE, startSimulatedHost } from './simulated-host.js';

const override = join(createTempDir(fileScope), 'compose.override.yaml');
let machine, token, url;

const runCompose = (...args) => runComposeWithEnv({}, ...args);

async function runComposeWithEnv(variables, ...args) {
    const standalone = process.env.SANDPIT_TEST_COMPOSE;
    const [command, ...commandArgs] = standalone ? [standalone] : ['docker', 'compose'];
    const files = ['-f', join(repositoryRoot, 'compose/compose.yaml'), '-f', override];
    const env = {
        ...process.env,
        DOCKER_HOST: machine.host,
        DOCKER_SOCKET: machine.socket,
        SANDPIT_MANAGER_IMAGE: MANAGER_IMAGE,
        ...variables,
    };
    return (
        await execFileAsync(command, [...commandArgs, ...files, ...args], { env })
    ).stdout.trim();
}

before(async () => {
    machine = await startSimulatedHost(fileScope);
    const environment = machine.settings;
    writeFileSync(override, JSON.stringify({ services: { sandpit: { environment } } }));
    await runCompose('up', '--detach', '--wait');
    token = await runCompose('exec', '-T', 'sandpit', 'sandpit', 'token', 'laptop');
    url = await machine.forwardUrl('http://localhost:8080/mcp');
});

test('the server runs the main job, and requires a token', async (t) => {
    await runMainJob(await connectHttp(t, url, token));
    assert.equal((await fetch(url, { method: 'POST' })).status, 401);
});

test("a service's URL works", async (t) => {
    const sandbox = await (await connectHttp(t, url, token)).createSandbox();
    const service = await serveText(sandbox, 'hello');
    assert.equal(new URL(service).port, '8081');
    assert.equal(await (await fetch(await machine.forwardUrl(service))).text(), 'hello');
});

test('tokens, named sandboxes, files and results persist across `down`', async (t) => {
    const earlier = await connectHttp(t, url, token, { revision: 'modern' });
    const sandbox = await earlier.createSandbox({ name: 'kept' });
    await sandbox.getOutput(['echo own > own', 'grep /mnt/sandpit/shared/files /proc/mounts']);
    const code = `import fs from 'node:fs'; fs.writeFileSync('files/shared', 'shared\\n');`;
    const { uri } = (await earlier.run(code)).assertOk().getFile('shared');

    await runCompose('down');
    assert.equal(await machine.runDocker('ps', '-a', '--format', '{{.Names}}'), sandbox.id);
    await runCompose('up', '--detach', '--wait');

    const later = await connectHttp(t, url, token, { revision: 'modern' });
    assert.equal(await later.getSandbox('kept').getOutput('cat own files/shared'), 'own\nshared');
    assert.equal(String(await later.readResource(uri)), 'shared\n');
});

test('with SANDPIT_ADDRESS, plain HTTP needs SANDPIT_PLAIN_HTTP', async () => {
    const env = { SANDPIT_ADDRESS: '0.0.0.0' };
    await assert.rejects(runComposeWithEnv(env, 'run', '--rm', '-T', 'sandpit'), {
        stderr: /not a loopback address/,
    });
    await runComposeWithEnv({ ...env, SANDPIT_PLAIN_HTTP: 'true' }, 'up', '--detach', '--wait');
    assert.equal((await fetch(new URL('/healthz', url))).status, 200);
});
