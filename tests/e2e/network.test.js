// The network modes and the allowlist. Every destination is a test server on the host's loopback
// interface. Unit tests cover the classification of public addresses.

import assert from 'node:assert/strict';
import https from 'node:https';
import net from 'node:net';
import { test } from 'node:test';

import { createSelfSignedCertificate } from '../harness/certificate.js';
import {
    fileScope,
    reserveFreePort,
    serveHttp,
    startListening,
    startManager,
} from '../harness/index.js';
import { startNpmRegistry } from '../harness/npm-registry.js';

const HOST = 'host.docker.internal';
const registry = await startNpmRegistry(fileScope, [{ name: 'from-store' }, { name: 'from-npm' }]);
const sandpit = await startManager(fileScope, {
    env: { SANDPIT_ALLOW: `other.test:443,${HOST}:*` },
});

const startHelloServer = (t) => serveHttp(t, (request, response) => response.end('hello'));
const makeFetchScript = (url) => `console.log(await (await fetch('${url}')).text())`;

test('by default the host is unreachable, and the error names the setting', async (t) => {
    const server = await startHelloServer(t);
    const manager = await startManager(t);
    (await manager.run(makeFetchScript(server.sandboxUrl))).assertFailed(/SANDPIT_ALLOW/);
    (await manager.run(makeFetchScript(server.url))).assertFailed(/host\.docker\.internal/);
    assert.equal(server.requests.length, 0);
});

test('a wildcard host does not allow private addresses', async (t) => {
    const server = await startHelloServer(t);
    const SANDPIT_ALLOW = `*:${server.port},*.docker.internal:${server.port}`;
    const manager = await startManager(t, { env: { SANDPIT_ALLOW } });
    (await manager.run(makeFetchScript(server.sandboxUrl))).assertFailed();
    assert.equal(server.requests.length, 0);
});

for (const [mode, isAllowed] of Object.entries({ public: true, allowlist: true, none: false })) {
    test(`in mode ${mode}`, async (t) => {
        const [listed, unlisted] = [await startHelloServer(t), await startHelloServer(t)];
        const env = {
            ...registry.env,
            SANDPIT_NETWORK: mode,
            SANDPIT_ALLOW: `${listed.allow},npm`,
        };
        const sandbox = await (await startManager(t, { env })).createSandbox();
        const outcome = isAllowed ? 'works' : 'fails';

        await t.test(`the listed port ${outcome}, and another fails`, async () => {
            const reply = await sandbox.run(makeFetchScript(listed.sandboxUrl));
            if (isAllowed) assert.equal(reply.assertOk().stdout, 'hello\n');
            else reply.assertFailed(/SANDPIT_NETWORK/);
            (await sandbox.run(makeFetchScript(unlisted.sandboxUrl))).assertFailed();
            assert.deepEqual(
                [listed.requests.length, unlisted.requests.length],
                [Number(isAllowed), 0],
            );
        });

        await t.test(`dependencies install, and npm install ${outcome}`, async () => {
            (await sandbox.run(`import 'from-store'`, { dependencies: ['from-store'] })).assertOk();
            const reply = await sandbox.exec('npm install --fetch-retries=0 from-npm');
            assert.equal(reply.isError, !isAllowed, reply.text);
        });

        await t.test('a service is reachable', async () => {
            const code = `(await import('http')).createServer((q, s) => s.end('up')).listen(3000)`;
            const { url } = (await sandbox.run(code, { listenOnPort: 3000 })).assertOk();
            assert.equal(await (await fetch(url)).text(), 'up');
        });
    });
}

test('any TCP protocol works in both directions, including half-close', async (t) => {
    const echo = net.createServer({ allowHalfOpen: true }, (socket) => socket.pipe(socket));
    const reply = await sandpit.run(`
        import { randomBytes } from 'node:crypto';
        import { connect } from 'node:net';
        import { buffer } from 'node:stream/consumers';
        const sent = randomBytes(8e6);
        console.log(sent.equals(await buffer(connect(${await startListening(t, echo)}, '${HOST}').end(sent))));
    `);
    assert.equal(reply.assertOk().json, true);
});

test('a connection to a closed port fails instead of hanging', async () => {
    const reply = await sandpit.run(makeFetchScript(`http://${HOST}:${await reserveFreePort()}`));
    assert.match(reply.assertFailed().text, /refused/i);
});

test('a script may listen on a port that it also connects to on the host', async (t) => {
    const server = await startHelloServer(t);
    const reply = await sandpit.run(`
        import { once } from 'node:events';
        import { createServer } from 'node:http';
        ${makeFetchScript(server.sandboxUrl)};
        const own = createServer((request, response) => response.end('mine'));
        await once(own.listen(${server.port}), 'listening');
        ${makeFetchScript(server.url)};
        (await import('node:http')).get('${server.sandboxUrl}', { agent: false }, (response) => {
            response.on('data', (text) => console.log(String(text))).on('end', process.exit);
        });
    `);
    assert.equal(reply.assertOk().stdout, 'hello\nmine\nhello\n');
});

test("TLS is end to end, and trusts the host's NODE_EXTRA_CA_CERTS", async (t) => {
    const certificate = await createSelfSignedCertificate(t, HOST);
    const server = https.createServer(certificate, (request, response) => response.end('secure'));
    const url = `https://${HOST}:${await startListening(t, server)}`;
    assert.match((await sandpit.run(makeFetchScript(url))).assertFailed().text, /self.signed/i);

    const env = { SANDPIT_ALLOW: `${HOST}:*`, NODE_EXTRA_CA_CERTS: certificate.path };
    const trusting = await startManager(t, { env });
    assert.equal((await trusting.run(makeFetchScript(url))).assertOk().stdout, 'secure\n');
});
