// Access control, startup and shutdown of `sandpit serve`.

import assert from 'node:assert/strict';
import { chmodSync, copyFileSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import https from 'node:https';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { makeStdioEntry, waitForDeclarations } from './codemode/index.js';
import { createSelfSignedCertificate } from '../harness/certificate.js';
import { execFileAsync, runDocker } from '../harness/docker.js';
import {
    binary,
    createTempDir,
    createUser,
    fileScope,
    makeUniqueName,
    startBarrier,
    startServer,
    waitUntil,
} from '../harness/index.js';
import {
    buildModernRequest,
    connectHttp,
    getTokenSecret,
    makeTokenEntry,
} from '../harness/serve.js';
import { formatRequestHead, openRawConnection } from '../harness/wire.js';

const TRUSTED = 'https://console.example';
const server = await startServer(fileScope, { env: { SANDPIT_ORIGINS: TRUSTED } });
const listRequest = buildModernRequest('tools/list');

const runSandpit = (user, ...args) => execFileAsync(binary, args, { env: user.env });
const getConfigPath = (user) => join(user.env.XDG_CONFIG_HOME, 'sandpit/config.json');
const getStatusWithAuth = async (authorization) =>
    (await server.fetch(undefined, '/metrics', { headers: { authorization } })).status;

test('everything but /healthz needs a token', async () => {
    assert.equal(await (await server.fetch(undefined, '/healthz')).text(), 'ok\n');
    for (const token of [undefined, 'unknown']) {
        for (const path of ['/mcp', '/metrics', '/', '/healthz/../metrics', '/healthzz']) {
            const response = await server.fetch(token, path);
            assert.equal(response.status, 401, path);
            assert.match(response.headers.get('www-authenticate'), /^Bearer/);
            assert.match(await response.text(), /sandpit token/);
        }
        assert.equal((await server.post(token, listRequest)).status, 401);
    }
    for (const invalidHeader of [
        'Bearer',
        'Basic',
        'Basic !',
        `Bearer ${makeTokenEntry('a').sha256}`,
        getTokenSecret('a'),
    ])
        assert.equal(await getStatusWithAuth(invalidHeader), 401, invalidHeader);
    assert.equal(await getStatusWithAuth(`bearer  ${getTokenSecret('a')}`), 200);
    assert.equal((await server.fetch('a', '/')).status, 404);
});

test('a foreign origin is rejected, even with a valid token', async (t) => {
    const postFromOrigin = (origin) =>
        server.post('a', { ...listRequest, headers: { ...listRequest.headers, origin } });
    for (const origin of [
        'https://elsewhere.example',
        'null',
        server.servicesUrl,
        `${TRUSTED}.net`,
    ])
        assert.equal((await postFromOrigin(origin)).status, 403, origin);
    assert.equal((await postFromOrigin(new URL(server.url).origin)).status, 200);
    assert.equal(
        (await postFromOrigin(TRUSTED)).headers.get('access-control-allow-origin'),
        TRUSTED,
    );

    const rebindingSocket = await openRawConnection(t, server.url);
    const authorization = `Bearer ${getTokenSecret('a')}`;
    rebindingSocket.write(
        formatRequestHead('GET /metrics', {
            host: 'x.example',
            origin: 'http://x.example',
            authorization,
        }),
    );
    await rebindingSocket.waitForData(/^HTTP\/1.1 403/);
});

describe('`sandpit token`', () => {
    test('creates a token that a running server accepts until it is replaced or deleted', async () => {
        const createToken = async (...args) =>
            (await runSandpit(server.user, 'token', 'new', ...args)).stdout.trim();
        const first = await createToken();
        assert.equal(await getStatusWithAuth(`Bearer ${first}`), 200);
        assert.ok(!readFileSync(getConfigPath(server.user), 'utf8').includes(first));

        await assert.rejects(createToken(), /--replace/);
        const second = await createToken('--replace');
        assert.equal(await getStatusWithAuth(`Bearer ${first}`), 401);
        assert.equal(await getStatusWithAuth(`Bearer ${second}`), 200);

        server.user.writeConfig('{ "tokens": [ oops');
        assert.equal(await getStatusWithAuth(`Bearer ${second}`), 200);
        await waitUntil('a warning is logged', () =>
            /keeping the previous tokens.*line 1/.test(server.stderr),
        );
        server.user.writeConfig({ tokens: [makeTokenEntry('a')], poolSize: 1 });
        assert.equal(await getStatusWithAuth(`Bearer ${second}`), 401);
        await waitUntil('a warning is logged', () =>
            /"warning".*restart the server/.test(server.stderr),
        );
    });

    test('preserves the other settings, and loses no concurrently created token', async (t) => {
        const user = createUser(t);
        const otherSettings = {
            cpuLimit: 0.1,
            filesDir: '~/é',
            roles: { reader: { tools: ['a.*'] } },
        };
        user.writeConfig(
            `\uFEFF${JSON.stringify(otherSettings, null, 4).replaceAll('\n', '\r\n')}`,
        );
        chmodSync(getConfigPath(user), 0o640);
        const names = ['a', 'b', 'c', 'd'];
        await Promise.all(names.map((name) => runSandpit(user, 'token', name, '--role', 'reader')));

        await assert.rejects(runSandpit(user, 'token', 'e'), /needs a "role"/);
        await assert.rejects(
            runSandpit(user, 'token', 'e', '--role', 'x'),
            /not among the "roles"/,
        );
        await assert.rejects(runSandpit(user, 'token', '../e', '--role', 'reader'), /letters/);
        await assert.rejects(
            runSandpit(user, 'token', 'A', '--role', 'reader'),
            /name or the digest/,
        );
        const { tokens, ...preserved } = JSON.parse(readFileSync(getConfigPath(user)));
        assert.deepEqual(
            [preserved, tokens.map(({ name }) => name).sort()],
            [otherSettings, names],
        );
        assert.equal(statSync(getConfigPath(user)).mode & 0o777, 0o640);
    });

    test('creates the settings file if it is missing', async (t) => {
        const user = createUser(t);
        user.env.SANDPIT_CONFIG = join(user.home, 'new/settings.json');
        await runSandpit(user, 'token', 'first');
        assert.equal(JSON.parse(readFileSync(user.env.SANDPIT_CONFIG)).tokens[0].name, 'first');
    });
});

test("a token's role decides which tools its scripts see", async (t) => {
    const roles = { reader: { tools: ['demo.journal'] }, all: { tools: ['*'] } };
    const testServer = await startServer(t, {
        tokens: [
            { name: 'a', role: 'reader' },
            { name: 'b', role: 'all' },
        ],
        config: { mcpServers: { demo: makeStdioEntry('demo') }, roles },
        env: { SANDPIT_POOL_SIZE: '0' },
    });
    await waitForDeclarations(await testServer.connect('b'));
    const listVisibleActions = async (token) =>
        (await (await testServer.connect(token)).call('describe_actions')).json;
    assert.ok((await listVisibleActions('b')).length > 1);
    assert.deepEqual(
        (await listVisibleActions('a')).map(({ id }) => id),
        ['demo.journal'],
    );
});

test("a token's containers and store are labelled with its name", async (t) => {
    const name = makeUniqueName('token');
    const testServer = await startServer(t, { tokens: [name], env: { SANDPIT_POOL_SIZE: '0' } });
    const { id } = await (await testServer.connect(name)).createSandbox();
    const filter = `--filter=label=sandpit.token=${name}`;
    assert.equal(await runDocker('ps', filter, '--format={{.Names}}'), id);
    assert.match(await runDocker('volume', 'ls', '-q', filter), /^sandpit-store-1-\w+$/);
});

test('an invalid configuration fails at startup and is named', async (t) => {
    const [firstPair, secondPair] = [
        await createSelfSignedCertificate(t, 'localhost'),
        await createSelfSignedCertificate(t, 'localhost'),
    ];
    const getKeyPath = ({ path }) => path.replace('cert.pem', 'key.pem');
    const usedAddress = new URL(server.url).host;
    for (const [config, message] of [
        [{ tokens: {} }, /line 1: "tokens" must be a list/],
        [{ tokens: [{ name: 'a', sha256: 'the token itself' }] }, /entry 1 .*64 hex digits/],
        [{ tokens: [{ ...makeTokenEntry('a'), rol: 'x' }] }, /unknown key/],
        [{ tokens: [makeTokenEntry('a')], roles: { r: { tools: [] } } }, /needs a "role"/],
        [{ listen: '8080' }, /listen must be HOST:PORT/],
        [{ listen: usedAddress, servicesListen: '127.0.0.1:0' }, /another --listen.*in use/],
        [{ servicesListen: usedAddress }, /SANDPIT_SERVICES_LISTEN.*in use/],
        [{ tlsCert: firstPair.path }, /needs both/],
        [{ tlsCert: '/nowhere', tlsKey: getKeyPath(firstPair) }, /SANDPIT_TLS_CERT.*No such file/],
        [
            { tlsCert: firstPair.path, tlsKey: getKeyPath(secondPair) },
            /SANDPIT_TLS_KEY must be the cert/,
        ],
        [{ peers: ['127.0.0.1:1'] }, /needs SANDPIT_CLUSTER_KEY_FILE/],
        [{ peers: ['127.0.0.1:1'], clusterKeyFile: '/dev/null' }, /32 or more/],
    ]) {
        const user = createUser(t);
        user.writeConfig({ listen: '127.0.0.1:0', ...config });
        await assert.rejects(runSandpit(user, 'serve'), { code: 125, stderr: message });
    }
});

test('TLS serves MCP and services, and a renewed certificate is reloaded', async (t) => {
    const [first, second] = [
        await createSelfSignedCertificate(t, 'localhost'),
        await createSelfSignedCertificate(t, 'localhost'),
    ];
    const [cert, key] = ['cert.pem', 'key.pem'].map((name) => join(createTempDir(t), name));
    const installCertificate = (pair) => (
        copyFileSync(pair.path, cert),
        writeFileSync(key, pair.key)
    );
    installCertificate(first);
    const testServer = await startServer(t, { args: ['--tls-cert', cert, '--tls-key', key] });
    const url = testServer.url.replace('127.0.0.1', 'localhost');

    const script = `
        import { connectHttp } from '${import.meta.resolve('../harness/serve.js')}';
        const sandpit = await connectHttp({ after() {} }, '${url}', '${getTokenSecret('a')}');
        const { url } = await (await sandpit.createSandbox()).run(
            "(await import('http')).createServer((q, s) => q.pipe(s)).listen(80)", { listenOnPort: 80 });
        const echo = await fetch(url, { method: 'PUT', body: 'x'.repeat(3e6) });
        console.log(new URL(url).protocol, (await echo.text()).length);
        process.exit();`;
    const env = { ...process.env, NODE_EXTRA_CA_CERTS: first.path };
    const { stdout } = await execFileAsync(
        process.execPath,
        ['--input-type=module', '-e', script],
        {
            env,
        },
    );
    assert.equal(stdout, 'https: 3000000\n');

    const getHealthStatus = (ca) =>
        new Promise((resolve, reject) =>
            https
                .get(new URL('/healthz', url), { ca, agent: false, family: 4 }, (response) =>
                    resolve(response.resume().statusCode),
                )
                .on('error', reject),
        );
    await assert.rejects(fetch(testServer.url.replace('https', 'http')));
    await assert.rejects(getHealthStatus(second.cert));
    writeFileSync(key, second.key);
    assert.equal(await getHealthStatus(first.cert), 200);
    installCertificate(second);
    assert.equal(await getHealthStatus(second.cert), 200);
    await runSandpit(
        testServer.user,
        'health',
        '--listen',
        new URL(testServer.url).host,
        '--tls-cert',
        cert,
    );
});

describe('SIGTERM', () => {
    test('lets running calls finish, rejects new ones, and leaves no container', async (t) => {
        const barrier = await startBarrier(t, 2);
        const testServer = await startServer(t, { env: { SANDPIT_ALLOW: barrier.allow } });
        const client = await connectHttp(t, testServer.url, getTokenSecret('a'), {
            revision: 'modern',
        });
        const listening = await testServer.post(
            'a',
            buildModernRequest('subscriptions/listen', { notifications: {} }),
        );
        const call = client.run(`${barrier.waitStatement} console.log('ended')`);
        await waitUntil('the call runs', () => barrier.requests.length);

        const closed = testServer.close();
        await testServer.waitForLog({ event: 'draining', calls: 1 });
        assert.equal((await testServer.fetch(undefined, '/healthz')).status, 503);
        assert.equal((await testServer.post('a', listRequest)).status, 503);
        await assert.rejects(
            runSandpit(testServer.user, 'health', '--listen', new URL(testServer.url).host),
            {
                code: 1,
            },
        );
        await fetch(barrier.url);
        assert.equal((await call).assertOk().stdout, 'ended\n');
        assert.equal(await closed, 0);
        const [first, last] = (await listening.text()).match(/(?<=^data: ).*/gm).map(JSON.parse);
        assert.match(first.method, /acknowledged/);
        assert.deepEqual(last.result, { resultType: 'complete', _meta: first.params._meta });
        await waitUntil(
            'no container is left',
            async () => !(await testServer.listContainers()).length,
        );
    });

    test('cancels calls that exceed SANDPIT_DRAIN_TIMEOUT, and reports that to the client', async (t) => {
        const barrier = await startBarrier(t, 2);
        const env = { SANDPIT_ALLOW: barrier.allow, SANDPIT_DRAIN_TIMEOUT: '100ms' };
        const testServer = await startServer(t, { env });
        const call = assert.rejects(
            (await testServer.connect('a')).run(barrier.waitStatement),
            /server stopped/,
        );
        await waitUntil('the call runs', () => barrier.requests.length);
        assert.equal(await testServer.close(), 0);
        await call;
    });
});
