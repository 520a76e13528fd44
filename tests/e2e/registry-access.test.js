// Who may reach the npm registry, and which of npm's settings apply to it.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import https from 'node:https';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { createSelfSignedCertificate } from '../harness/certificate.js';
import { createCli, createTempTree } from '../harness/cli.js';
import {
    createUser,
    fileScope,
    startListening,
    startManager,
    waitUntil,
} from '../harness/index.js';
import { createRegistryHandler, startNpmRegistry } from '../harness/npm-registry.js';

const PACKAGES = [{ name: 'first' }, { name: 'second' }];

const registry = await startNpmRegistry(fileScope, PACKAGES);
const env = { ...registry.env, SANDPIT_NETWORK: 'allowlist', SANDPIT_POOL_SIZE: '0' };
const user = createUser(fileScope);
const sandpit = await startManager(fileScope, { user, env });

const token = 'a#b';
const protectedRegistry = await startNpmRegistry(fileScope, PACKAGES, { token });

const certificate = await createSelfSignedCertificate(fileScope, 'localhost');
const [cert, key] = [String(certificate.cert), String(certificate.key)];
const handleRequest = createRegistryHandler(fileScope, PACKAGES);
const startTlsRegistry = (options) =>
    startListening(fileScope, https.createServer({ cert, key, ...options }, handleRequest));
const port = await startTlsRegistry();
const mutualPort = await startTlsRegistry({ ca: cert, requestCert: true });

describe('under allowlist', () => {
    const listLeakedUrls = () =>
        registry.requests.map(({ url }) => url).filter((url) => /secret|audit|bulk/.test(url));

    const PROBE = `(async () => {
        for (const [path, method] of [
            ['secret'], ['first/-/secret.tgz'], ['-/v1/search?text=secret'],
            ['-/npm/v1/security/advisories/bulk', 'POST'],
        ]) {
            const response = await fetch(process.env.npm_config_registry + path, { method });
            console.log(response.status, (await response.json()).error);
        }
    })()`;
    const DENIALS = /^(403 .*add npm to SANDPIT_ALLOW\n){4}$/;

    test('code cannot reach the registry, but dependencies install', async (t) => {
        const reply = await sandpit.run(`import 'first'; ${PROBE}`, { dependencies: ['first'] });
        assert.match(reply.assertOk().stdout, DENIALS);
        const job = await createCli(t, env, user).runCommand(['run', '-e', PROBE]);
        assert.match(job.assertOk(), DENIALS);
        assert.deepEqual(listLeakedUrls(), []);
    });

    test("code cannot add a package to its sandbox's next install", async () => {
        const state = JSON.stringify({ package: { dependencies: { secret: '1' } } });
        for (const name of [undefined, 'named']) {
            const sandbox = await sandpit.createSandbox({ name });
            await sandbox.getOutput(`echo '${state}' > /.sandpit/state/dependencies-1.json`);
            (await sandbox.run(`import 'first'`, { dependencies: ['first'] })).assertOk();
        }
        assert.deepEqual(listLeakedUrls(), []);
    });
});

describe("npm's settings", { concurrency: 2 }, () => {
    const unset = {
        npm_config_registry: undefined,
        npm_config_userconfig: undefined,
        npm_config_globalconfig: undefined,
        npm_config_prefix: undefined,
        PREFIX: undefined,
        SANDPIT_POOL_SIZE: '0',
    };
    const registryLine = `registry=${protectedRegistry.url}/\n`;
    const tokenKey = `//127.0.0.1:${protectedRegistry.port}/:_authToken`;
    const tokenLine = `${tokenKey}=a\\#b ; comment\n`;

    /** Searches with `files` as the home directory, whose `bin` comes first on the PATH. */
    async function searchWithHome(t, files, prepare) {
        const HOME = createTempTree(t, files);
        const PATH = `${HOME}/bin:${process.env.PATH}`;
        const env = { ...unset, HOME, PATH, ...prepare?.(HOME) };
        const manager = await startManager(t, { env });
        return manager.call('search_npm_packages', { searchTerm: 'first' });
    }

    const makeExecutable = (path) => (home) => fs.chmodSync(join(home, path), 0o755);
    const locations = {
        "the global npmrc of Node's prefix": [
            { 'bin/node': '', 'etc/npmrc': tokenLine, '.npmrc': registryLine },
            makeExecutable('bin/node'),
        ],
        "the global npmrc of the user's prefix": [
            { 'prefix/etc/npmrc': tokenLine, '.npmrc': `${registryLine}prefix=~/prefix` },
        ],
        'the file that npm_config_globalconfig names': [
            { global: tokenLine, '.npmrc': registryLine },
            (home) => ({ npm_config_globalconfig: join(home, 'global') }),
        ],
        "the file that npm's builtin npmrc names": [
            {
                'bin/.keep': '',
                'npm/bin/npm-cli.js': '',
                'npm/npmrc': 'globalconfig=${HOME}/global',
                global: tokenLine,
                '.npmrc': registryLine,
            },
            (home) => {
                makeExecutable('npm/bin/npm-cli.js')(home);
                fs.symlinkSync('../npm/bin/npm-cli.js', join(home, 'bin/npm'));
            },
        ],
        "the file that a version manager's npm reports": [
            { 'bin/npm': '#!/bin/sh\necho ~/global', global: tokenLine, '.npmrc': registryLine },
            makeExecutable('bin/npm'),
        ],
        "the user's .npmrc, which overrides the global one": [
            {
                global: `${tokenKey}=old`,
                '.npmrc': `${registryLine}globalconfig=~/global\n${tokenLine}`,
            },
        ],
    };
    for (const [name, [files, prepare]] of Object.entries(locations)) {
        test(`a token is read from ${name}`, async (t) => {
            assert.equal((await searchWithHome(t, files, prepare)).assertOk().json.length, 1);
        });
    }

    const tlsSettings = {
        cafile: [port, 'cafile=~/cert.pem'],
        // A `cafile` in the machine's global npmrc would take precedence.
        'ca[]': [port, `cafile=null\nca[]=${JSON.stringify(cert)}\nca[]=null`],
        'strict-ssl': [port, 'strict-ssl=false'],
        'certfile and keyfile': [
            mutualPort,
            `cafile=~/cert.pem
            //localhost:${mutualPort}/:certfile=\${HOME}/cert.pem
            //localhost:${mutualPort}/:keyfile=\${HOME}/key.pem`,
        ],
    };
    for (const [name, [registryPort, lines]] of Object.entries(tlsSettings)) {
        test(`${name} applies to the registry`, async (t) => {
            const files = {
                '.npmrc': `registry=https://LOCALHOST:${registryPort}/\n${lines}`,
                'cert.pem': cert,
                'key.pem': key,
            };
            assert.equal((await searchWithHome(t, files)).assertOk().json.length, 1);
        });
    }

    test('cafile is not trusted for other requests', async (t) => {
        const url = `https://localhost:${port}/`;
        const manager = await startManager(t, {
            env: {
                npm_config_registry: url,
                npm_config_cafile: certificate.path,
                SANDPIT_POOL_SIZE: '0',
            },
            config: { mcpServers: { upstream: { url } } },
        });
        (await manager.call('search_npm_packages', { searchTerm: 'first' })).assertOk();
        await manager.call('describe_actions', { names: ['upstream'] });
        await waitUntil("the upstream's certificate is rejected", () =>
            /certificate/.test(manager.stderr),
        );
    });
});
