// Tests HTTPS_PROXY, for scripts and isolates. It applies only to public addresses, so
// proxy.test.js runs this file in a network namespace whose only interface is a loopback with such
// an address.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { networkInterfaces } from 'node:os';
import { test } from 'node:test';

import { createSelfSignedCertificate } from '../../harness/certificate.js';
import { createUser, defer, fileScope, serveHttp, startManager } from '../../harness/index.js';

const [ADDRESS, XDG_STATE_HOME] = process.argv.slice(2);
assert.deepEqual(Object.keys(networkInterfaces()), ['lo']);

const user = createUser(fileScope);
const certificate = await createSelfSignedCertificate(fileScope, 'site.test');
const originServer = https.createServer(certificate, (request, response) => request.pipe(response));
await once(originServer.listen(443, ADDRESS), 'listening');
defer(fileScope, () => (originServer.close(), originServer.closeAllConnections()));

async function startProxy(t, scheme) {
    const targets = [];
    const server = scheme === 'https' ? https.createServer(certificate) : http.createServer();
    server.on('connect', ({ url }, client) => {
        targets.push(url);
        const upstream = net.connect(443, ADDRESS).on('error', () => client.destroy());
        client.on('error', () => {}).on('close', () => upstream.destroy());
        client.write('HTTP/1.1 200 OK\r\n\r\n');
        client.pipe(upstream).pipe(client);
    });
    await once(server.listen(0, ADDRESS), 'listening');
    defer(t, () => server.close());
    return { targets, url: `${scheme}://site.test:${server.address().port}` };
}

/** Posts a body to `url` from a script and from an isolate, and asserts that it is echoed. */
async function assertFetchEchoes(t, url, env) {
    const baseEnv = {
        https_proxy: undefined,
        no_proxy: undefined,
        NO_PROXY: undefined,
        XDG_STATE_HOME,
    };
    const sandpit = await startManager(t, {
        user,
        env: { ...baseEnv, NODE_EXTRA_CA_CERTS: certificate.path, SANDPIT_POOL_SIZE: '0', ...env },
    });
    const code = `
        const reply = await fetch('${url}', { method: 'POST', body: 'ab'.repeat(1e5) });
        console.log('got', (await reply.text()).length);`;
    assert.equal((await sandpit.run(code)).assertOk().stdout, 'got 200000\n');
    assert.match((await sandpit.call('run_javascript', { code })).assertOk().text, /got 200000/);
}

for (const scheme of ['http', 'https']) {
    test(`an ${scheme}:// proxy receives CONNECT for the checked address`, async (t) => {
        const proxy = await startProxy(t, scheme);
        await assertFetchEchoes(t, 'https://site.test/', { HTTPS_PROXY: proxy.url });
        assert.deepEqual(proxy.targets, [`${ADDRESS}:443`, `${ADDRESS}:443`]);
    });
}

test('names in NO_PROXY, and private addresses, are reached directly', async (t) => {
    const proxy = await startProxy(t, 'http');
    await assertFetchEchoes(t, 'https://site.test/', {
        HTTPS_PROXY: proxy.url,
        NO_PROXY: 'site.test',
    });
    const local = await serveHttp(t, (request, response) => request.pipe(response));
    await assertFetchEchoes(t, local.sandboxUrl, {
        HTTPS_PROXY: proxy.url,
        SANDPIT_ALLOW: local.allow,
    });
    assert.deepEqual(proxy.targets, []);
});
