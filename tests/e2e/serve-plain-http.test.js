// Plain HTTP beyond the loopback. Each server runs in an empty network namespace.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createSelfSignedCertificate } from '../harness/certificate.js';
import { createCli } from '../harness/cli.js';
import { binary, fileScope } from '../harness/index.js';

const cli = createCli(fileScope);
const UNSHARE_ARGS = process.getuid() === 0 ? ['--net'] : ['--net', '--map-current-user'];
const probe = await cli.runCommand([...UNSHARE_ARGS, 'true'], { program: 'unshare' });
const skip = probe.status !== 0 && `cannot create a network namespace: ${probe.stderr}`;

/** Returns the server's first output: its error, or its `listening` line. */
async function getStartupOutput(config, args = [], env = {}) {
    cli.user.writeConfig({ poolSize: 0, ...config });
    const command = ['sh', '-c', 'exec "$@" 2>&1', 'sh', binary, 'serve', ...args];
    const server = cli.start([...UNSHARE_ARGS, ...command], { program: 'unshare', env });
    const [line] = await server.waitForOutput(/^(sandpit: .*|.*"listening".*)\n/m);
    server.child.kill();
    await server.ended;
    return line;
}

test('an address beyond the loopback is rejected without TLS', { skip }, async () => {
    for (const listen of ['0.0.0.0:8080', '[::]:8080', '0:8080', '[::ffff:0.0.0.0]:8080'])
        assert.match(await getStartupOutput({ listen }), /SANDPIT_LISTEN.*SANDPIT_PLAIN_HTTP/);
    assert.match(
        await getStartupOutput({ servicesListen: '0.0.0.0:8081' }),
        /SANDPIT_SERVICES_LISTEN.*SANDPIT_PLAIN_HTTP/,
    );
    assert.match(
        await getStartupOutput({ listen: '0.0.0.0:8080' }, ['--plain-http', 'false'], {
            SANDPIT_PLAIN_HTTP: 'true',
        }),
        /not a loopback address/,
    );
    assert.match(await getStartupOutput({ plainHttp: 'maybe' }), /must be true or false/);
});

test('it is accepted with TLS, or with the explicit setting', { skip }, async (t) => {
    const listen = '0.0.0.0:8080';
    const { path } = await createSelfSignedCertificate(t, 'localhost');
    const tls = { tlsCert: path, tlsKey: path.replace('cert.pem', 'key.pem') };
    assert.match(await getStartupOutput({ listen, ...tls }), /"mcp":"https:/);
    assert.match(await getStartupOutput({ listen, plainHttp: true }), /"mcp":"http:/);
});
