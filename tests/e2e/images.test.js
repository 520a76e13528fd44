// Non-default images, and pulls from a real registry that requires authentication.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { hash } from 'node:crypto';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { watchProgress } from '../harness/clock.js';
import { execFileAsync } from '../harness/docker.js';
import { startEngineProxy } from '../harness/engine-proxy.js';
import {
    createTempDir,
    defer,
    fileScope,
    images,
    makeUniqueName,
    reserveFreePort,
    runDocker,
    startManager,
    waitUntil,
} from '../harness/index.js';

const LOGIN = { Username: 'tester', Secret: 'open-sesame' };
const HTPASSWD = 'tester:$2y$04$fS1AqKkG/FLlB6yZP.CLCuVj7ri5TGlO5BJ66cyqeosxAdPNmSFzK\n';
const PRINT_MAJOR = 'console.log(parseInt(process.versions.node))';

async function startImageRegistry(scope) {
    const dir = createTempDir(scope);
    const address = `127.0.0.1:${await reserveFreePort()}`;
    const config = {
        version: '0.1',
        http: { addr: address },
        storage: { filesystem: { rootdirectory: dir } },
        auth: { htpasswd: { realm: 'tests', path: join(dir, 'htpasswd') } },
    };
    writeFileSync(join(dir, 'htpasswd'), HTPASSWD);
    writeFileSync(join(dir, 'config.yml'), JSON.stringify(config));

    const child = spawn('docker-registry', ['serve', join(dir, 'config.yml')], { stdio: 'ignore' });
    await once(child, 'spawn');
    defer(scope, () => child.kill() && once(child, 'exit'));
    await waitUntil('the registry is up', () => fetch(`http://${address}/v2/`).catch(() => {}));
    return address;
}

function createDockerConfig(scope, config) {
    const dir = createTempDir(scope);
    writeFileSync(join(dir, 'config.json'), JSON.stringify(config));
    return dir;
}

const registry = await startImageRegistry(fileScope);
const auth = btoa(`${LOGIN.Username}:${LOGIN.Secret}`);
const authenticatedConfig = createDockerConfig(fileScope, { auths: { [registry]: { auth } } });
const sandpit = await startManager(fileScope, { env: { DOCKER_CONFIG: authenticatedConfig } });

test('an image with Node 18 runs scripts and packages', async () => {
    const code = `import ms from 'ms'; console.log(parseInt(process.versions.node), ms('1m'))`;
    const reply = await sandpit.run(code, { image: images.node18, dependencies: ['ms@2'] });
    assert.equal(reply.assertOk().stdout, '18 60000\n');

    const sandbox = await sandpit.createSandbox({ image: images.node18 });
    assert.equal((await sandbox.run(PRINT_MAJOR)).assertOk().json, 18);
});

test('SANDPIT_IMAGE is the default image', async (t) => {
    const manager = await startManager(t, { env: { SANDPIT_IMAGE: images.node18 } });
    assert.equal((await manager.run(PRINT_MAJOR)).assertOk().json, 18);
});

test("an image's entrypoint, user and working directory are ignored", async (t) => {
    const image = makeUniqueName('sandpit-local/custom-config');
    const container = await runDocker('create', '--network=none', images.node);
    const changes = ['ENTRYPOINT ["false"]', 'USER root', 'WORKDIR /srv'].flatMap((change) => [
        '-c',
        change,
    ]);
    await runDocker('commit', ...changes, container, image);
    await runDocker('rm', container);
    defer(t, () =>
        waitUntil('the image is removed', () => runDocker('rmi', image).catch(() => {})),
    );

    const manager = await startManager(t);
    const reply = await manager.run('console.log(process.cwd(), process.getuid() > 0)', { image });
    assert.equal(reply.assertOk().stdout, '/workspace true\n');
});

test('an image without Node, a missing image and a malformed name each get a specific error', async () => {
    (await sandpit.run('1', { image: images.noNode })).assertFailed(
        /no .?node|node.*not|without node/i,
    );
    const missing = `${registry}/nothing:here`;
    (await sandpit.run('1', { image: missing })).assertFailed(/nothing:here/, /not found|unknown/i);
    (await sandpit.run('1', { image: `${registry}/Not An Image` })).assertFailed(/image/i);
    (await sandpit.run('1')).assertOk();
});

test('a private image', async (t) => {
    const image = `${registry}/private/node:18`;
    const removeTag = () => runDocker('rmi', '--force', image).catch(() => {});
    await runDocker('tag', images.node18, image);
    await runDocker('--config', authenticatedConfig, 'push', '--quiet', image).finally(removeTag);

    await t.test('is denied without credentials, and the error says to log in', async (t) => {
        const anonymous = await startManager(t, {
            env: { DOCKER_CONFIG: createDockerConfig(t, {}) },
        });
        (await anonymous.run('1', { image })).assertFailed(/private\/node:18/, /log ?in/i);
    });

    await t.test("is pulled with the Docker CLI's credentials, and reports progress", async (t) => {
        defer(t, removeTag);
        const proxy = await startEngineProxy(t);
        const env = { DOCKER_CONFIG: authenticatedConfig, DOCKER_HOST: proxy.host };
        const authenticated = await startManager(t, { env });

        // A fast pull reports no progress, so delay the request.
        const { seen, options } = watchProgress(`Pulling ${image}`);
        const pullRequest = proxy.hold('request', /images\/create/);
        const call = authenticated.run(PRINT_MAJOR, { image }, options);
        Promise.all([pullRequest, seen]).then(([{ release }]) => release());
        assert.equal((await call).assertOk().json, 18);
        await seen;
    });

    await t.test('is pulled with the credentials from a credential helper', async (t) => {
        defer(t, removeTag);
        const dir = createDockerConfig(t, { credHelpers: { [registry]: 'tests' } });
        const helper = `#!/bin/sh\n[ "$(cat)" = ${registry} ] && echo '${JSON.stringify(LOGIN)}'\n`;
        writeFileSync(join(dir, 'docker-credential-tests'), helper, { mode: 0o755 });
        const env = { DOCKER_CONFIG: dir, PATH: `${dir}:${process.env.PATH}` };
        const authenticated = await startManager(t, { env });
        assert.equal((await authenticated.run(PRINT_MAJOR, { image })).assertOk().json, 18);
    });
});

async function buildImage(t, command) {
    const [container, image] = [makeUniqueName('modules'), makeUniqueName('sandpit-local/modules')];
    const flags = ['--name', container, '--network=none'];
    await runDocker('run', ...flags, images.node, 'sh', '-c', command);
    await runDocker('commit', container, image);
    await runDocker('rm', container);
    defer(t, () => runDocker('rmi', '--force', image));
    return image;
}

test('commands run in sh in an image without bash', async (t) => {
    const image = await buildImage(t, 'rm -f /bin/bash /usr/bin/bash');
    const sandbox = await (await startManager(t)).createSandbox({ image });
    assert.equal(await sandbox.getOutput(['cd /tmp', 'echo $0 $PWD']), 'sh /tmp');
});

test("an image's own /node_modules is preserved", async (t) => {
    const install = `mkdir /node_modules && echo 'module.exports = 42' > /node_modules/answer.js`;
    const image = await buildImage(t, install);

    const sandpit = await startManager(t);
    const code = `import { createRequire } from 'node:module';
        console.log(createRequire(import.meta.url)('answer'));`;
    assert.equal((await sandpit.run(code, { image })).assertOk().json, 42);
    const reply = await sandpit.run(`import 'ms'; ${code}`, { image, dependencies: ['ms@2'] });
    assert.deepEqual([reply.assertOk().json, reply.changes], [42, {}]);
    const sandbox = await sandpit.createSandbox({ image });
    (await sandbox.run(code, { dependencies: ['ms@2'] })).assertFailed(
        /\/node_modules of its own.*npm install/,
    );
});

test("an image's packages in /workspace/node_modules work together with `dependencies`", async (t) => {
    const install = `own=/workspace/node_modules/@own/answer && mkdir -p $own && cd $own &&
        echo '{ "version": "1.0.0" }' > package.json && echo 'module.exports = 42' > index.js`;
    const image = await buildImage(t, install);

    const sandpit = await startManager(t);
    const code = `import answer from '@own/answer'; import ms from 'ms'; console.log(ms(answer));`;
    const reply = await sandpit.run(code, { image, dependencies: ['ms@2'] });
    assert.equal(reply.assertOk().stdout, '42ms\n');
});

test('preparing an image removes stale prepared images and keeps recent ones', async (t) => {
    const dir = createTempDir(t);
    const [stale, recent] = [makeUniqueName('stale'), makeUniqueName('recent')].map(
        (tag) => `sandpit-prepared:${tag}`,
    );
    const layer = Buffer.alloc(1024);
    const rootfs = { type: 'layers', diff_ids: [`sha256:${hash('sha256', layer)}`] };
    writeFileSync(join(dir, 'layer.tar'), layer);
    const manifest = [
        [stale, 8],
        [recent, 6],
    ].map(([name, days]) => {
        const created = new Date(Date.now() - days * 24 * 3600_000);
        writeFileSync(join(dir, `${days}.json`), JSON.stringify({ os: 'linux', created, rootfs }));
        return { Config: `${days}.json`, RepoTags: [name], Layers: ['layer.tar'] };
    });
    writeFileSync(join(dir, 'manifest.json'), JSON.stringify(manifest));
    const archive = join(createTempDir(t), 'images.tar');
    await execFileAsync('tar', ['-cf', archive, '-C', dir, '.']);
    const image = await buildImage(t, 'true');
    await runDocker('load', '-i', archive);
    defer(t, () => runDocker('rmi', recent));

    const sandpit = await startManager(t);
    (await sandpit.run('', { image })).assertOk();
    await waitUntil(
        'the stale image is removed',
        async () => !(await runDocker('images', '-q', stale)),
    );
    await sandpit.close();
    assert.notEqual(await runDocker('images', '-q', recent), '');
});
