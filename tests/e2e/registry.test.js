// How installs use the npm registry: its selection, credentials, caching and install scripts.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';

import { createSelfSignedCertificate } from '../harness/certificate.js';
import {
    createTempDir,
    createUser,
    fileScope,
    reserveFreePort,
    serveHttp,
    startListening,
    startManager,
} from '../harness/index.js';
import { createRegistryHandler, startNpmRegistry } from '../harness/npm-registry.js';

/**
 * Returns a package that loads only after its install script has run, and exports a random value
 * from that run.
 */
const makeBuiltPackage = (name) => ({
    name,
    scripts: { postinstall: 'node build.js' },
    files: {
        'build.js': `require('fs').writeFileSync('built.json', String(Math.random()))`,
        'index.js': `module.exports = require('./built.json')`,
    },
});

const PACKAGES = [
    { name: 'plain', dependencies: { helper: '1' }, devDependencies: { 'dev-only': '1' } },
    { name: 'helper' },
    { name: 'dev-only' },
    makeBuiltPackage('native'),
    makeBuiltPackage('other-native'),
];

const registry = await startNpmRegistry(fileScope, PACKAGES);
const sandpit = await startManager(fileScope, { env: registry.env });

const importPackage = (runner, name, version) =>
    runner.run(`console.log((await import('${name}')).default)`, {
        dependencies: [{ name, version }],
    });

test('only production packages are installed, with no audit', async () => {
    assert.equal((await importPackage(sandpit, 'plain')).assertOk().stdout, 'plain@1.0.0\n');
    for (const { method, url } of registry.requests) {
        assert.equal(method, 'GET');
        assert.doesNotMatch(url, /dev-only|audit|advisories/);
    }
});

test('an unknown package is named in the error', async () => {
    (await importPackage(sandpit, 'unknown-package')).assertFailed(
        /unknown-package/,
        /not found|404|no such|not exist/i,
    );
});

test('a dependency set is installed once, for eight concurrent calls and for later managers', async (t) => {
    const user = createUser(t);
    const env = { ...registry.env, SANDPIT_INSTALL_SCRIPTS: 'native' };
    const first = await startManager(t, { user, env });
    const replies = await Promise.all(
        Array.from({ length: 8 }, () => importPackage(first, 'native')),
    );
    await first.close();

    const count = registry.requests.length;
    replies.push(await importPackage(await startManager(t, { user, env }), 'native'));
    assert.equal(new Set(replies.map((reply) => reply.assertOk().json)).size, 1);
    assert.equal(registry.requests.length, count);
});

test('an install script runs only for a package that is allowed to run one', async (t) => {
    const user = createUser(t);
    const strict = await startManager(t, { user, env: registry.env });
    (await importPackage(strict, 'native')).assertFailed(
        /native/,
        /script/,
        /SANDPIT_INSTALL_SCRIPTS/,
    );

    const env = { ...registry.env, SANDPIT_INSTALL_SCRIPTS: 'native' };
    const permissive = await startManager(t, { user, env });
    (await importPackage(permissive, 'native')).assertOk();
    const reply = await permissive.run(`import 'native'; import 'other-native'`, {
        dependencies: ['native', 'other-native'],
    });
    reply.assertFailed(/other-native/, /SANDPIT_INSTALL_SCRIPTS/);
    (await importPackage(strict, 'native')).assertFailed(/SANDPIT_INSTALL_SCRIPTS/);
});

test('git and URL specs count as install scripts', async () => {
    for (const spec of [
        `git+${registry.sandboxUrl}/x.git`,
        `${registry.sandboxUrl}/helper/-/1.0.0.tgz`,
    ]) {
        (await importPackage(sandpit, 'helper', spec)).assertFailed(/SANDPIT_INSTALL_SCRIPTS/);
    }
});

test("a script's .npmrc does not select the registry", async (t) => {
    const otherRegistry = await startNpmRegistry(t, [{ name: 'helper', version: '6.6.6' }]);
    const manager = await startManager(t, {
        env: { ...registry.env, SANDPIT_ALLOW: otherRegistry.allow },
    });
    const reply = await manager.run(`console.log((await import('helper')).default)`, {
        dependencies: ['helper'],
        files: [{ path: '.npmrc', content: `registry=${otherRegistry.sandboxUrl}/` }],
    });
    assert.equal(reply.assertOk().stdout, 'helper@1.0.0\n');
    assert.equal(otherRegistry.requests.length, 0);
});

test("the token in the user's .npmrc is used, read-only, and never enters a container", async (t) => {
    const token = 'token-for-the-manager-only';
    const protectedRegistry = await startNpmRegistry(t, PACKAGES, { token });
    const HOME = createTempDir(t);
    const npmrc = `registry=${protectedRegistry.url}/\n//127.0.0.1:${protectedRegistry.port}/:_authToken=\${MY_TOKEN}\n`;
    writeFileSync(join(HOME, '.npmrc'), npmrc);
    const unset = { npm_config_registry: undefined, npm_config_userconfig: undefined };
    const authenticated = await startManager(t, { env: { ...unset, HOME, MY_TOKEN: token } });

    const sandbox = await authenticated.createSandbox();
    (await importPackage(sandbox, 'plain')).assertOk();
    await sandbox.getOutput('npm install dev-only');
    const visible = await sandbox.getOutput([
        'env',
        'cat ~/.npmrc .npmrc package-lock.json || true',
    ]);
    assert.ok(!visible.includes(token));

    const put = `node -e 'fetch(process.argv[1], { method: "PUT" }).then((r) => console.log(r.ok))'`;
    assert.equal(
        await sandbox.getOutput(`${put} "$(npm config get registry | sed 's,/$,,')/plain"`),
        'false',
    );
    assert.ok(protectedRegistry.requests.every(({ method }) => method === 'GET'));

    const anonymous = await startManager(t, { env: protectedRegistry.env });
    (await importPackage(anonymous, 'plain')).assertFailed(
        /401|unauthori[sz]ed|log ?in|credentials/i,
    );
});

test("a registry's token is sent for tarballs on its host, and to no other host", async (t) => {
    const token = 'for-this-host';
    const openRegistry = await startNpmRegistry(t, PACKAGES);
    const handleRegistryRequest = createRegistryHandler(t, PACKAGES, { token });
    const protectedRegistry = await serveHttp(t, async (request, response) => {
        const [, prefix, rest] = request.url.match(/^\/(\w+)(.*)/);
        if (prefix === 'blobs')
            return handleRegistryRequest(Object.assign(request, { url: rest }), response);
        const packument = await (await fetch(openRegistry.url + rest)).text();
        const tarballBase = `${rest === '/plain' ? protectedRegistry.url : otherHost.url}/blobs`;
        response.end(packument.replaceAll(openRegistry.url, tarballBase));
    });
    const otherHost = await serveHttp(t, async ({ url }, response) =>
        response.end(await (await fetch(openRegistry.url + url.replace('/blobs', ''))).bytes()),
    );
    const env = {
        npm_config_registry: `${protectedRegistry.url}/npm/`,
        [`npm_config_//127.0.0.1:${protectedRegistry.port}/npm/:_authToken`]: token,
    };
    (await importPackage(await startManager(t, { env }), 'plain')).assertOk();
    assert.deepEqual(
        otherHost.requests.map(({ headers }) => headers.authorization),
        [undefined],
    );
});

test('types are those of the version that npm would install', async (t) => {
    const versions = ['1.0.0', '1.1.0', '2.0.0-beta.2', '2.0.0-beta.10', '2.0.0-beta', '0.9.0'];
    const releases = versions.map((version) => ({
        name: 'typed',
        version,
        deprecated: version === '1.1.0' ? 'broken' : undefined,
        files: { 'index.d.ts': '' },
    }));
    const manager = await startManager(t, { env: (await startNpmRegistry(t, releases)).env });
    for (const [version, expected] of Object.entries({
        '^1': '1.0.0',
        '~1.1': '1.1.0',
        '^2.0.0-beta.1': '2.0.0-beta.10',
        '>=2.0.0-alpha <2.0.0-beta.3': '2.0.0-beta.2',
        'v2.0.0-beta': '2.0.0-beta',
        '>1.1.0': undefined,
    })) {
        const dependencies = [{ name: 'typed', version }];
        const [entry] = (await manager.call('get_dependency_types', { dependencies })).assertOk()
            .json;
        assert.equal(entry.version, expected, version);
    }
});

test('a registry that refuses connections is named in the error', async (t) => {
    const address = `127.0.0.1:${await reserveFreePort()}`;
    const manager = await startManager(t, { env: { npm_config_registry: `http://${address}/` } });
    (await importPackage(manager, 'plain')).assertFailed(
        /registry/,
        new RegExp(address.split(':')[1]),
    );
});

test("HTTPS_PROXY, npm's https-proxy and NODE_EXTRA_CA_CERTS are used", async (t) => {
    const certificate = await createSelfSignedCertificate(t, 'registry.test');
    const port = await startListening(
        t,
        https.createServer(certificate, createRegistryHandler(t, PACKAGES)),
    );
    const proxy = http.createServer().on('connect', async (request, client) => {
        const upstream = net.connect(port, '127.0.0.1').on('error', () => client.destroy());
        await once(upstream, 'connect');
        client.write('HTTP/1.1 200 OK\r\n\r\n');
        client.pipe(upstream).pipe(client);
    });
    const env = {
        npm_config_registry: 'https://registry.test/',
        HTTPS_PROXY: `http://127.0.0.1:${await startListening(t, proxy)}`,
        https_proxy: undefined,
        NODE_EXTRA_CA_CERTS: certificate.path,
    };
    assert.equal(
        (await importPackage(await startManager(t, { env }), 'plain')).assertOk().stdout,
        'plain@1.0.0\n',
    );
    const npmProxyEnv = { ...env, HTTPS_PROXY: undefined, npm_config_https_proxy: env.HTTPS_PROXY };
    const manager = await startManager(t, { env: npmProxyEnv });
    assert.equal(
        (await manager.call('search_npm_packages', { searchTerm: 'plain' })).isError,
        false,
    );
});
