// `doctor` and `prune`.

import assert from 'node:assert/strict';
import { chmodSync } from 'node:fs';
import net from 'node:net';
import { join } from 'node:path';
import { test } from 'node:test';

import { makeStdioEntry } from './codemode/servers.js';
import { createCli, createTempTree } from '../harness/cli.js';
import { startEngineProxy } from '../harness/engine-proxy.js';
import {
    createTempDir,
    fileScope,
    images,
    serveHttp,
    startListening,
    startServer,
} from '../harness/index.js';
import { startNpmRegistry } from '../harness/npm-registry.js';
import { privateEngineSkipReason, startPrivateEngine } from '../harness/private-engine.js';

const registry = await startNpmRegistry(fileScope, [{ name: 'shared' }, { name: 'copied' }]);
const cli = createCli(fileScope, registry.env);

/** Asserts that `doctor` fails, and returns its output without the passing checks. */
async function getDoctorFailures(env) {
    const { status, stdout } = await cli.runCommand(['doctor'], { env });
    assert.equal(status, 1, stdout);
    return stdout.replace(/^ok .*\n/gm, '');
}

test('doctor passes on a correctly configured host', async () => {
    const job = await cli.runCommand(['doctor']);
    await cli.user.findOwner(job.child.pid);
    const checkNames = job.assertOk().match(/(?<=^ok +)\w+/gm);
    assert.deepEqual(checkNames, ['settings', 'engine', 'limits', 'image', 'files', 'registry']);
});

test('doctor suggests a fix for a missing engine, in colour unless NO_COLOR is set', async (t) => {
    const env = { DOCKER_HOST: `unix://${join(createTempDir(t), 'none.sock')}` };
    assert.match(
        await getDoctorFailures(env),
        /^FAIL +engine .*none\.sock.*DOCKER_HOST.*\n- +limits/,
    );
    const runOnTerminal = async (extraEnv) =>
        (await cli.startTerminal('sandpit doctor', { env: { ...env, ...extraEnv } }).ended).stdout;
    assert.ok((await runOnTerminal()).includes('\x1b[31mFAIL'));
    assert.ok(!(await runOnTerminal({ NO_COLOR: '1' })).includes('\x1b'));
});

test('doctor reports limit, image and registry failures in one run', async (t) => {
    const broken = await serveHttp(t, (request, response) => response.writeHead(401).end());
    const info = JSON.stringify({ MemoryLimit: true, CpuCfsQuota: true, PidsLimit: true });
    const engine = await startEngineProxy(t, {
        intercept: ({ url }, response) => url.endsWith('/info') && response.end(info),
    });
    const text = await getDoctorFailures({
        DOCKER_HOST: engine.host,
        SANDPIT_IMAGE: images.noNode,
        npm_config_registry: broken.url,
    });
    assert.match(text, /^FAIL +limits .*cannot limit swap.*cgroup/m);
    assert.match(text, /^FAIL +image .*no `node`.*Node 18 or later/m);
    assert.match(text, /^FAIL +registry .*npm config get registry/m);
});

test('doctor suggests a fix for a socket that the user has no permission to open', async (t) => {
    const path = join(createTempDir(t), 'locked.sock');
    await startListening(t, net.createServer(), path);
    chmodSync(path, 0);
    const dropCapabilities = process.getuid() === 0 ? 'setpriv --bounding-set -dac_override' : '';
    const job = await cli.runBash(`${dropCapabilities} sandpit doctor`, {
        env: { DOCKER_HOST: `unix://${path}` },
    });
    assert.match(job.stdout, /^FAIL +engine .*permission denied.*group/im);
});

test('doctor starts the code mode upstream servers, and names those that fail', async (t) => {
    const math = makeStdioEntry('math');
    const directory = createTempTree(t, {
        valid: { mcpServers: { math } },
        broken: { mcpServers: { math, gone: { command: 'sandpit-no-such-program' } } },
    });
    // The upstream servers need no engine, and the other checks finish sooner without one.
    const DOCKER_HOST = `unix://${join(directory, 'none.sock')}`;
    const runDoctor = async (name) =>
        (
            await cli.runCommand(['doctor'], {
                env: { DOCKER_HOST, SANDPIT_CONFIG: join(directory, name) },
            })
        ).stdout;
    assert.match(await runDoctor('valid'), /^ok +servers +math has \d+ tools$/m);
    assert.match(await runDoctor('broken'), /^FAIL +servers +"gone": .*cannot start sandpit-no/m);
});

test('doctor names an invalid setting', async () => {
    assert.match(
        await getDoctorFailures({ SANDPIT_NETWORK: 'open' }),
        /^FAIL +settings .*allowlist/,
    );
});

// Prepared images are shared by all users of an engine, so this test needs a private one.
test('prune removes only unused resources', { skip: privateEngineSkipReason }, async (t) => {
    const engine = await startPrivateEngine(t);
    const privateCli = createCli(t, {
        ...registry.env,
        DOCKER_HOST: engine.host,
        SANDPIT_POOL_SIZE: '0',
    });
    const [unnamed] = await Promise.all([
        privateCli.getOutput(['up', '--dep', 'shared']),
        privateCli.getOutput(['up', '--name', 'dev', '--dep', 'copied']),
        privateCli.getOutput(['run', '-e', `require('fs').writeFileSync('result', '')`]),
    ]);

    const report = await privateCli.getOutput(['prune', '--results']);
    assert.match(report, /^Dependency sets +1 removed, [1-9].* freed$/m);
    assert.match(report, /^Saved results +1 removed/m);
    assert.match(report, /^Prepared images +0 removed/m);
    const requirePackage = (id, name) =>
        privateCli.getOutput(['exec', id, 'node', '-p', `require('${name}')`]);
    assert.equal(await requirePackage(unnamed, 'shared'), 'shared@1.0.0');
    assert.equal(await requirePackage('dev', 'copied'), 'copied@1.0.0');

    await privateCli.getOutput(['stop', 'dev']);
    await privateCli.shutdown();
    const server = await startServer(t, { user: privateCli.user, env: privateCli.env });
    (await (await server.connect('a')).run('', { dependencies: ['copied'] })).assertOk();
    await server.close();
    const finalReport = await privateCli.getOutput(['prune']);
    assert.match(
        finalReport,
        /^Dependency sets +2 removed/m,
        'expected the sets of the unnamed sandbox and the token',
    );
    assert.match(finalReport, /^Prepared images +1 removed, [1-9].* freed$/m);

    const { npm_config_registry } = privateCli.user.env;
    const env = { ...privateCli.env, npm_config_registry, SANDPIT_ISOLATE_IMAGE: images.node };
    const nextServer = await startServer(t, { user: privateCli.user, env });
    (await (await nextServer.connect('a')).call('run_javascript', { code: 'return 1' })).assertOk();
    await nextServer.close();
    assert.match(
        await privateCli.getOutput(['prune']),
        /^Dependency sets +1 removed/m,
        "expected the isolate workers' set",
    );
});
