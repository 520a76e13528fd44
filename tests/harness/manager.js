// Runs `sandpit mcp` with one of the official MCP clients.

import assert from 'node:assert/strict';
import { once } from 'node:events';

import {
    Client as ModernClient,
    StreamableHTTPClientTransport as ModernHttp,
} from '@modelcontextprotocol/client';
import { StdioClientTransport as ModernTransport } from '@modelcontextprotocol/client/stdio';
import { Client as LegacyClient } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport as LegacyTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport as LegacyHttp } from '@modelcontextprotocol/sdk/client/streamableHttp.js';

import { listContainersByLabel } from './docker.js';
import { getResourceBytes, Reply } from './reply.js';
import { defer, STEP_TIMEOUT_MS } from './scope.js';
import { binary, createUser } from './user.js';

const clientInfo = { name: 'sandpit-tests', version: '1' };

/**
 * The official clients by protocol revision: `modern` is MCP 2026-07-28, and `legacy` is the
 * revisions before it.
 */
export const clients = {
    legacy: {
        Transport: LegacyTransport,
        HttpTransport: LegacyHttp,
        create: (options) => new LegacyClient(clientInfo, options),
        callTool: (client, params, options) => client.callTool(params, undefined, options),
    },
    modern: {
        Transport: ModernTransport,
        HttpTransport: ModernHttp,
        create: (options) =>
            new ModernClient(clientInfo, {
                versionNegotiation: { mode: { pin: '2026-07-28' } },
                ...options,
            }),
        callTool: (client, params, options) => client.callTool(params, options),
    },
};

/** GCC's UBSan ignores `log_path` when ASan is linked in as well. */
export function assertNoSanitizerReport(stderr) {
    assert.doesNotMatch(stderr, /runtime error: |ERROR: \w+Sanitizer/);
}

/** Converts `['qrcode@1', '@scope/name']` to the `dependencies` argument. Objects are unchanged. */
export const toDependencies = (specs) =>
    specs.map((spec) => {
        if (typeof spec !== 'string') return spec;
        const [, name, version] = spec.match(/^(@?[^@]+)(?:@(.+))?$/);
        return { name, version };
    });

const buildRunArguments = (code, { dependencies, ...rest } = {}) => ({
    code,
    dependencies: dependencies && toDependencies(dependencies),
    ...rest,
});

/** A persistent sandbox, accessed through `manager`. */
class Sandbox {
    constructor(manager, id) {
        this.manager = manager;
        this.id = id;
    }

    #callTool(tool, args, options) {
        return this.manager.call(tool, { container_id: this.id, ...args }, options);
    }

    run(code, args, options) {
        return this.#callTool('run_js', buildRunArguments(code, args), options);
    }

    exec(commands, args, options) {
        return this.#callTool('sandbox_exec', { commands: [commands].flat(), ...args }, options);
    }

    /** Asserts that `commands` succeed, and returns their trimmed output. */
    async getOutput(commands) {
        return (await this.exec(commands)).assertOk().texts[0].trim();
    }

    stop() {
        return this.#callTool('sandbox_stop');
    }
}

/** An official client that is connected to Sandpit over stdio or HTTP. */
export class ToolClient {
    #sdk;

    constructor(sdk, client) {
        this.#sdk = sdk;
        this.client = client;
    }

    /** `options` are the SDK's request options, such as `signal` and `onprogress`. */
    async call(name, args = {}, options = {}) {
        const params = { name, arguments: args };
        const requestOptions = { timeout: STEP_TIMEOUT_MS, ...options };
        return new Reply(await this.#sdk.callTool(this.client, params, requestOptions));
    }

    run(code, args, options) {
        return this.call('run_js_ephemeral', buildRunArguments(code, args), options);
    }

    /** Calls sandbox_initialize. The returned sandbox has the tool's result in `reply`. */
    async createSandbox(args) {
        const reply = (await this.call('sandbox_initialize', args)).assertOk();
        return Object.assign(this.getSandbox(reply.texts[0]), { reply });
    }

    getSandbox(id) {
        return new Sandbox(this, id);
    }

    /** Reads all parts of the resource at `uri`, and returns the concatenated bytes. */
    async readResource(uri) {
        const parts = [];
        for (let next = uri; next;) {
            const [part] = (await this.client.readResource({ uri: next })).contents;
            parts.push(getResourceBytes(part));
            next = part._meta?.next && `${uri}?part=${parts.length + 1}`;
        }
        return Buffer.concat(parts);
    }
}

class Manager extends ToolClient {
    /** The manager's stderr output. */
    stderr = '';
    #closed;

    constructor(sdk, client, user) {
        super(sdk, client);
        this.user = user;
    }

    /** Lists the manager's containers, or only those that have `role`. */
    async listContainers(role) {
        const containers = await listContainersByLabel(`sandpit.pid=${this.pid}`);
        return containers.filter((container) => !role || container.role === role);
    }

    async kill(signal = 'SIGKILL') {
        await this.user.findOwner(this.pid);
        const closed = new Promise((resolve) => (this.client.onclose = resolve));
        process.kill(this.pid, signal);
        await closed;
    }

    /**
     * Waits for the exit, because `client.close()` kills a manager whose cleanup takes over 4 s.
     */
    async #closeStdinAndWait() {
        if ((this.child.exitCode ?? this.child.signalCode) !== null) return;
        this.child.stdin.end();
        await once(this.child, 'exit', { signal: AbortSignal.timeout(STEP_TIMEOUT_MS) });
    }

    close() {
        this.#closed ??= (async () => {
            await this.user.findOwner(this.pid);
            await this.#closeStdinAndWait();
            await this.client.close();
            assertNoSanitizerReport(this.stderr);
        })();
        return this.#closed;
    }
}

/**
 * Starts a manager that runs until `scope` ends.
 *
 * - `revision`: a key of `clients`
 * - `env`: added to the environment; `undefined` removes a variable
 * - `user`: shares state with another manager; a new user by default
 * - `config`: the contents of the settings file
 * - `command`, `args`, `cwd`: for the process; `command` may be an argv array
 * - `clientOptions`: for the client's constructor, such as its capabilities
 */
export async function startManager(scope, options = {}) {
    const { revision = 'legacy', env, user = createUser(scope), config, args = [], cwd } = options;
    if (config) user.writeConfig(config);

    const [command, ...commandArgs] = [options.command ?? binary].flat();
    const sdk = clients[revision];
    const transport = new sdk.Transport({
        command,
        args: [...commandArgs, 'mcp', ...args],
        env: { ...user.env, ...env },
        cwd,
        stderr: 'pipe',
    });
    const manager = new Manager(sdk, sdk.create(options.clientOptions), user);
    transport.stderr.on('data', (chunk) => (manager.stderr += chunk));
    await manager.client.connect(transport).catch((cause) => {
        throw new Error(`sandpit mcp did not start: ${manager.stderr}`, { cause });
    });
    manager.pid = transport.pid;
    manager.child = transport._process;
    defer(scope, () => manager.close());
    return manager;
}
