import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { copyFileSync, cpSync, rmSync } from 'node:fs';
import net from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';

import { runDocker } from '../../harness/docker.js';
import { createTempDir, defer, startListening, startManager } from '../../harness/index.js';
import { startPrivateEngine } from '../../harness/private-engine.js';
import { createCertificates } from './certificates.js';
import { assertConcurrentSandboxes, runCommonSuite } from './common-suite.js';

/** Forwards a local port to port 2376 in the engine's network namespace. */
async function startRelay(t, engine) {
    const relay = { connections: 0 };
    const server = net.createServer({ pauseOnConnect: true, noDelay: true }, (socket) => {
        const socat = ['socat', '-t', '30', '-', 'TCP:127.0.0.1:2376,nodelay'];
        const stdio = [socket, socket, 'ignore'];
        const child = spawn('nsenter', ['-n', '-t', engine.getPid(), ...socat], { stdio });
        defer(t, () => child.kill());
        socket.destroy();
        relay.connections++;
    });
    relay.port = await startListening(t, server);
    return relay;
}

test('tcp:// with TLS', async (t) => {
    const [{ server, client }, untrusted] = [
        await createCertificates(t),
        await createCertificates(t),
    ];
    const engine = await startPrivateEngine(t, [
        ...['--host=tcp://127.0.0.1:2376', '--tlsverify', `--tlscacert=${server}/ca.pem`],
        ...[`--tlscert=${server}/cert.pem`, `--tlskey=${server}/key.pem`],
    ]);
    const relay = await startRelay(t, engine);
    const DOCKER_HOST = `tcp://127.0.0.1:${relay.port}`;
    const env = { DOCKER_HOST, DOCKER_TLS_VERIFY: '1', DOCKER_CERT_PATH: client };

    const runScript = async (t, overrides) =>
        (await startManager(t, { env: { ...env, SANDPIT_POOL_SIZE: '0', ...overrides } })).run('1');

    /**
     * Copies the client's certificate directory, and replaces the files `names` with the other
     * CA's.
     */
    function copyWithUntrustedFiles(t, ...names) {
        const directory = createTempDir(t);
        cpSync(client, directory, { recursive: true });
        for (const name of names) copyFileSync(join(untrusted.client, name), join(directory, name));
        return directory;
    }

    await runCommonSuite(t, { host: engine.host, env });

    await t.test('connections are reused, however many sandboxes there are', async (t) => {
        const sandpit = await startManager(t, { env: { ...env, SANDPIT_POOL_SIZE: '0' } });
        await assertConcurrentSandboxes(sandpit, 34);
        const before = relay.connections;
        for (let i = 0; i < 10; i++) (await sandpit.call('sandbox_list')).assertOk();
        assert.ok(relay.connections - before <= 1, `${relay.connections - before} new connections`);
    });

    await t.test("a context's own certificates are used", async (t) => {
        const DOCKER_CONFIG = createTempDir(t);
        const files = ['ca', 'cert', 'key'].map((name) => `${name}=${client}/${name}.pem`);
        const endpoint = `host=${DOCKER_HOST},${files}`;
        await runDocker(
            '--config',
            DOCKER_CONFIG,
            'context',
            'create',
            'remote',
            '--docker',
            endpoint,
        );
        const context = { DOCKER_CONFIG, DOCKER_CONTEXT: 'remote', DOCKER_HOST: undefined };
        (await runScript(t, { ...context, DOCKER_CERT_PATH: untrusted.client })).assertOk();
    });

    await t.test('only ca.pem is trusted, and only for the right name', async (t) => {
        const DOCKER_CERT_PATH = copyWithUntrustedFiles(t, 'ca.pem');
        const NODE_EXTRA_CA_CERTS = join(client, 'ca.pem');
        (await runScript(t, { DOCKER_CERT_PATH, NODE_EXTRA_CA_CERTS })).assertFailed(
            /certificate/,
            /ca\.pem/,
        );
        (await runScript(t, { DOCKER_HOST: `tcp://localhost:${relay.port}` })).assertFailed(
            /host ?name/,
        );
        (
            await runScript(t, { DOCKER_CERT_PATH, DOCKER_TLS_VERIFY: '', DOCKER_TLS: '1' })
        ).assertOk();
    });

    await t.test('each configuration error has a specific message', async (t) => {
        const DOCKER_CERT_PATH = copyWithUntrustedFiles(t, 'cert.pem', 'key.pem');
        (await runScript(t, { DOCKER_CERT_PATH })).assertFailed(/cannot reach/, /cert\.pem/);
        rmSync(join(DOCKER_CERT_PATH, 'ca.pem'));
        (await runScript(t, { DOCKER_CERT_PATH })).assertFailed(/no ca\.pem/, /DOCKER_CERT_PATH/);
        (await runScript(t, { DOCKER_TLS_VERIFY: undefined })).assertFailed(/DOCKER_TLS_VERIFY/);
    });
});
