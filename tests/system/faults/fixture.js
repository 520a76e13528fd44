// The fixture of one fault case: a user, a manager, a registry, and an engine proxy that can block
// traffic.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';

import { createCli } from '../../harness/cli.js';
import { engineHost, execFileAsync, listContainersByLabel } from '../../harness/docker.js';
import { startEngineProxy } from '../../harness/engine-proxy.js';
import { serveHttp, startManager, waitUntil } from '../../harness/index.js';
import { createRegistryHandler } from '../../harness/npm-registry.js';

/**
 * A payload that the proxy can recognize, and that is much larger than a channel's flow-control
 * window.
 */
export const PAYLOAD = { chunk: 'payload.', repeatCount: 500_000, pattern: /(payload\.){50}/ };
export const PAYLOAD_TEXT = PAYLOAD.chunk.repeat(PAYLOAD.repeatCount);

export const runAsRoot = (...argv) =>
    process.getuid() === 0
        ? execFileAsync(argv[0], argv.slice(1))
        : execFileAsync('sudo', ['-n', ...argv]);

export const sendSignal = (name, ...pids) =>
    runAsRoot('sh', '-c', `kill -${name} ${pids.join(' ')}`);

/**
 * Starts a registry with the package `payload`. If `interceptDownload` is set, it serves the
 * tarballs.
 */
async function startRegistry(t) {
    const files = {
        'payload.txt': PAYLOAD_TEXT,
        'padding.bin': randomBytes(100_000),
        'index.js': `module.exports = require('fs').readFileSync(__dirname + '/payload.txt', 'utf8')`,
    };
    const versions = ['1.0.0', '2.0.0', '3.0.0'];
    const packages = versions.map((version) => ({ name: 'payload', version, files }));
    const handleRequest = createRegistryHandler(t, packages);
    const registry = await serveHttp(t, (request, response) => {
        if (!registry.interceptDownload || !request.url.endsWith('.tgz'))
            return handleRequest(request, response);
        handleRequest(request, { end: (tarball) => registry.interceptDownload(response, tarball) });
    });
    return registry;
}

class Fixture {
    constructor(t, host) {
        this.t = t;
        this.host = host;
    }

    runDocker = async (...args) =>
        (await execFileAsync('docker', ['-H', this.host, ...args])).stdout.trim();

    /** Also replaces a manager that has been killed. */
    async startManager() {
        this.sandpit = await startManager(this.t, { user: this.cli.user, env: this.env });
    }

    get named() {
        return this.sandpit.getSandbox('persistent');
    }

    /**
     * Returns the names of the user's containers with `expectedRole`, by default any role but
     * `named`.
     */
    async listContainers(expectedRole) {
        const containers = await listContainersByLabel(
            `sandpit.owner=${this.cli.user.owner}`,
            this.host,
        );
        const hasRole = ({ role }) => (expectedRole ? role === expectedRole : role !== 'named');
        return containers.filter(hasRole).map(({ name }) => name);
    }

    /** Returns the processes in `container` as `{ pid, parent, command }`, with host pids. */
    async listProcesses(container) {
        const table = await this.runDocker('top', container, '-o', 'pid,ppid,args');
        const rows = [...table.matchAll(/^(\d+) +(\d+) +(.*)/gm)];
        return rows.map(([, pid, parent, command]) => ({ pid, parent, command }));
    }

    /** Runs a script that fails unless the package is complete. */
    loadPayload(version = '1.0.0', runner = this.sandpit) {
        const code = `import assert from 'node:assert'; import text from 'payload';
            assert.ok(text === '${PAYLOAD.chunk}'.repeat(${PAYLOAD.repeatCount}), 'the package is corrupt')`;
        return runner.run(code, { dependencies: [`payload@${version}`] });
    }

    /**
     * Asserts that the named sandbox has its file, a new run works, and no other container remains.
     */
    async assertManagerRecovered() {
        assert.equal(await this.named.getOutput('cat sentinel'), 'kept');
        assert.equal((await this.sandpit.run('console.log(6 * 7)')).assertOk().json, 42);
        await waitUntil(
            'no ephemeral container remains',
            async () => !(await this.listContainers()).length,
        );
    }
}

/** The pool size is 0, so every container that exists was requested by a call. */
export async function createFixture(t, { host = engineHost, env } = {}) {
    const fixture = new Fixture(t, host);
    fixture.proxy = await startEngineProxy(t, { host });
    fixture.registry = await startRegistry(t);
    fixture.env = {
        DOCKER_HOST: fixture.proxy.host,
        SANDPIT_POOL_SIZE: '0',
        SANDPIT_ALLOW: 'host.docker.internal:*',
        npm_config_registry: `${fixture.registry.url}/`,
        ...env,
    };
    fixture.cli = createCli(t, fixture.env);
    await fixture.startManager();

    fixture.namedId = (await fixture.sandpit.createSandbox({ name: 'persistent' })).id;
    await fixture.named.getOutput('printf kept > sentinel');
    const format = '--format={{index .Config.Labels "sandpit.owner"}}';
    fixture.cli.user.owner = await fixture.runDocker('inspect', format, fixture.namedId);
    await waitUntil(
        'the fixture has no ephemeral container',
        async () => !(await fixture.listContainers()).length,
    );
    return fixture;
}
