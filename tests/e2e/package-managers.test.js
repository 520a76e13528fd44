// What package managers need from a sandbox's registry, and the lockfiles of Sandpit's own packages.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { buffer } from 'node:stream/consumers';
import { test } from 'node:test';
import { gunzipSync } from 'node:zlib';

import { fileScope, serveHttp, startManager } from '../harness/index.js';
import { createRegistryHandler } from '../harness/npm-registry.js';

const ADVISORY = { id: 1, title: 'Unsafe kit', severity: 'high', vulnerable_versions: '<2' };

const handleRegistryRequest = createRegistryHandler(fileScope, [{ name: '@acme/kit' }]);
const audits = [];
const registry = await serveHttp(fileScope, async (request, response) => {
    if (request.method !== 'POST') return handleRegistryRequest(request, response);
    audits.push(JSON.parse(gunzipSync(await buffer(request))));
    response.end(JSON.stringify({ '@acme/kit': [ADVISORY] }));
});
const sandpit = await startManager(fileScope, { env: { npm_config_registry: registry.url } });

test('npm audit reports the advisories of the registry', async () => {
    const sandbox = await sandpit.createSandbox();
    const output = await sandbox.getOutput(['npm install @acme/kit', 'npm audit || true']);
    assert.match(output, /Unsafe kit/);
    assert.deepEqual(audits, [{ '@acme/kit': ['1.0.0'] }]);
});

test('an oversized audit request, and any other POST, is not forwarded', async () => {
    const requestCount = registry.requests.length;
    const reply = await sandpit.run(`
        for (const [path, size] of [['-/npm/v1/security/audits', (4 << 20) + 1], ['-/npm/v1/tokens', 0]]) {
            const options = { method: 'POST', body: ' '.repeat(size) };
            console.log((await fetch(process.env.npm_config_registry + path, options)).status);
        }`);
    assert.equal(reply.assertOk().stdout, '424\n403\n');
    assert.equal(registry.requests.length, requestCount);
});

test('a version is served by number and by tag, with a conventional tarball URL', async () => {
    const reply = await sandpit.run(`
        for (const path of ['@acme/kit/1.0.0', '@acme%2fkit/latest']) {
            const { dist } = await (await fetch(process.env.npm_config_registry + path)).json();
            console.log(new URL(dist.tarball).pathname, (await fetch(dist.tarball)).status);
        }`);
    assert.equal(reply.assertOk().stdout, '/@acme/kit/-/kit-1.0.0.tgz 200\n'.repeat(2));
});

test('Yarn 1 and Bun, which record tarball URLs, get none that names the proxy', async () => {
    const reply = await sandpit.run(`
        for (const agent of ['yarn/1.22.22 npm/?', 'Bun/1.5.0']) {
            const url = process.env.npm_config_registry + '@acme%2fkit';
            const { versions } = await (await fetch(url, { headers: { 'user-agent': agent } })).json();
            console.log(versions['1.0.0'].dist.tarball);
        }`);
    assert.equal(reply.assertOk().stdout, '@acme/kit/-/1.0.0.tgz\n\n');
});

test('the variables of pnpm, Yarn 2+ and corepack name the proxy', async () => {
    const reply = await sandpit.run(`
        for (const name of ['pnpm_config_registry', 'YARN_NPM_REGISTRY_SERVER', 'COREPACK_NPM_REGISTRY'])
            console.log((await fetch(new URL('@acme/kit', process.env[name]))).status);`);
    assert.equal(reply.assertOk().stdout, '200\n'.repeat(3));
});

test("the workers' lockfiles match their package.json, with hashes and no URLs", () => {
    for (const directory of ['checker', 'isolate', 'runtime']) {
        const readJson = (name) =>
            JSON.parse(readFileSync(`${import.meta.dirname}/../../images/${directory}/${name}`));
        const { '': root, ...packages } = readJson('package-lock.json').packages;
        assert.deepEqual(root.dependencies, readJson('package.json').dependencies);
        for (const [path, { integrity, resolved }] of Object.entries(packages)) {
            assert.match(integrity, /^sha512-/, path);
            assert.equal(resolved, undefined, path);
        }
    }
});
