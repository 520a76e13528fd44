// What an install downloads, in which order, and what the registry proxy passes to npm.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { serveHttp, startManager } from '../harness/index.js';
import { createRegistryHandler } from '../harness/npm-registry.js';

const PACKAGES = [
    {
        name: 'top',
        dependencies: { tarball: '^1' },
        optionalDependencies: { glibc: '1', musl: '1', windows: '1' },
        bin: { top: 'index.js' },
        readme: 'with "tarball": "in it", \\ and { [',
    },
    { name: 'tarball' },
    { name: 'tarball', version: '2.0.0' },
    { name: 'glibc', os: ['linux'], libc: ['glibc'] },
    { name: 'musl', os: ['linux'], libc: ['musl'] },
    { name: 'windows', os: ['win32'] },
];

async function runInstall(t, handler) {
    const { url, requests } = await serveHttp(t, handler);
    const sandpit = await startManager(t, { env: { npm_config_registry: url } });
    const code = `import fs from 'node:fs';
        console.log(JSON.stringify(fs.readdirSync('/node_modules', { recursive: true })))`;
    const reply = await sandpit.run(code, { dependencies: ['top'] });
    return { reply, urls: requests.map((request) => request.url) };
}

test("downloads start during npm's resolution, with no duplicate or unused download", async (t) => {
    const handleRegistryRequest = createRegistryHandler(t, PACKAGES);
    const download = Promise.withResolvers();
    const { reply, urls } = await runInstall(t, async (request, response) => {
        if (request.url === '/top/-/1.0.0.tgz') download.resolve();
        if (request.url === '/tarball') await download.promise;
        handleRegistryRequest(request, response);
    });

    assert.deepEqual(
        reply
            .assertOk()
            .json.filter((path) => /index.js|\.bin\//.test(path))
            .toSorted(),
        ['.bin/top', 'glibc/index.js', 'tarball/index.js', 'top/index.js'],
    );
    assert.deepEqual(urls.toSorted(), [
        '/glibc',
        '/glibc/-/1.0.0.tgz',
        '/musl',
        '/tarball',
        '/tarball/-/1.0.0.tgz',
        '/top',
        '/top/-/1.0.0.tgz',
        '/windows',
    ]);
});

test('a registry that responds with HTML is reported as the cause', async (t) => {
    const { reply } = await runInstall(t, (_request, response) => response.end('<h1>Sign in</h1>'));
    reply.assertFailed(/response for top is not JSON/);
});

test('a failed request is retried, whether npm or the prefetcher sent it first', async (t) => {
    const handleRegistryRequest = createRegistryHandler(t, PACKAGES);
    const failOnceUrls = new Set(['/tarball', '/top/-/1.0.0.tgz', '/glibc/-/1.0.0.tgz']);
    const { reply } = await runInstall(t, (request, response) =>
        failOnceUrls.delete(request.url)
            ? response.writeHead(503).end()
            : handleRegistryRequest(request, response),
    );
    assert.ok(reply.assertOk().json.includes('glibc/index.js'));
    assert.equal(failOnceUrls.size, 0);
});
