// Runs `sandpit serve` with generated tokens, and connects the official clients over HTTP.

import { spawn } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createInterface } from 'node:readline';

import { listContainersByLabel } from './docker.js';
import { assertNoSanitizerReport, clients, ToolClient } from './manager.js';
import { defer, waitUntil } from './scope.js';
import { binary, createUser } from './user.js';

const MODERN_REVISION = '2026-07-28';
const salt = randomBytes(16).toString('hex');

/** Returns the bearer token for `name`, which is the same for all servers of one test file. */
export const getTokenSecret = (name) => `${name}-${salt}`;

/** Returns an entry of `tokens` in the settings file. `token` is a name or `{name, role}`. */
export function makeTokenEntry(token) {
    const { name, role } = typeof token === 'string' ? { name: token } : token;
    return { name, role, sha256: createHash('sha256').update(getTokenSecret(name)).digest('hex') };
}

/** Returns the `headers` and `body` of an MCP 2026-07-28 request. */
export function buildModernRequest(method, params = {}, id = 1) {
    const _meta = {
        'io.modelcontextprotocol/protocolVersion': MODERN_REVISION,
        'io.modelcontextprotocol/clientCapabilities': {},
        ...params._meta,
    };
    const name = params.name ?? params.uri;
    return {
        headers: {
            'mcp-protocol-version': MODERN_REVISION,
            'mcp-method': method,
            ...(name && { 'mcp-name': name }),
        },
        body: JSON.stringify({ jsonrpc: '2.0', id, method, params: { ...params, _meta } }),
    };
}

/** Connects an official client to `url` until `scope` ends. */
export async function connectHttp(scope, url, secret, options = {}) {
    const { revision = 'legacy', clientOptions, fetch } = options;
    const requestInit = { headers: { authorization: `Bearer ${secret}` } };
    const toolClient = new ToolClient(clients[revision], clients[revision].create(clientOptions));
    toolClient.transport = new clients[revision].HttpTransport(new URL(url), {
        requestInit,
        fetch,
    });
    await toolClient.client.connect(toolClient.transport);
    defer(scope, () => toolClient.client.close());
    return toolClient;
}

class Server {
    /** The parsed log entries. */
    log = [];
    stderr = '';
    #scope;
    #closed;

    constructor(scope, child, user) {
        this.#scope = scope;
        this.pid = child.pid;
        this.child = child;
        this.user = user;
        /** Resolves to the exit code. */
        this.exited = once(child, 'close').then(([code]) => code);
        createInterface(child.stderr).on('line', (line) => {
            this.stderr += `${line}\n`;
            if (line.startsWith('{')) this.log.push(JSON.parse(line));
        });
    }

    /** Waits for a log entry that has all of `fields`, and returns the first one. */
    waitForLog(fields) {
        const hasFields = (entry) =>
            Object.entries(fields).every(([key, expected]) => entry[key] === expected);
        return waitUntil(`the log has ${JSON.stringify(fields)}`, () => {
            const entry = this.log.find(hasFields);
            if (!entry && this.child.exitCode !== null && this.child.stderr.closed)
                throw new Error(`sandpit serve has exited: ${this.stderr}`);
            return entry;
        });
    }

    /** Connects an official client. `options` are `revision`, `clientOptions` and `fetch`. */
    connect(token, options) {
        return connectHttp(this.#scope, this.url, getTokenSecret(token), options);
    }

    fetch(token, path, { headers, ...init } = {}) {
        const authorization = token && { authorization: `Bearer ${getTokenSecret(token)}` };
        return fetch(new URL(path, this.url), {
            headers: { ...authorization, ...headers },
            ...init,
        });
    }

    /** POSTs to /mcp. */
    post(token, { headers, ...init }) {
        const accept = 'application/json, text/event-stream';
        const allHeaders = { 'content-type': 'application/json', accept, ...headers };
        return this.fetch(token, '/mcp', { method: 'POST', headers: allHeaders, ...init });
    }

    /** Returns the value of each series in /metrics, keyed by name and labels. */
    async getMetrics(token) {
        const lines = (await (await this.fetch(token, '/metrics')).text()).trim().split('\n');
        const samples = lines
            .filter((line) => !line.startsWith('#'))
            .map((line) => line.split(' '));
        return Object.fromEntries(samples.map(([series, value]) => [series, Number(value)]));
    }

    listContainers() {
        return listContainersByLabel(`sandpit.pid=${this.pid}`);
    }

    /** Sends `signal` on the first call, and resolves to the exit code. */
    close(signal = 'SIGTERM') {
        this.#closed ??= (async () => {
            await this.user.findAllOwners(this.pid);
            this.child.kill(signal);
            const code = await this.exited;
            assertNoSanitizerReport(this.stderr);
            return code;
        })();
        return this.#closed;
    }
}

/**
 * Starts a server on free ports until `scope` ends. It has `url`, `servicesUrl` and `node`.
 *
 * - `tokens`: names, or `{name, role}`
 * - `config`: the rest of the settings file
 * - `env`, `args`, `user`: as for `startManager`
 * - `command`: the binary to run
 */
export async function startServer(scope, options = {}) {
    const { tokens = ['a'], config, env, args = [], user = createUser(scope) } = options;
    const { command = binary } = options;
    user.writeConfig({ tokens: tokens.map(makeTokenEntry), ...config });
    const child = spawn(command, ['serve', ...args], {
        env: { ...user.env, SANDPIT_LISTEN: '127.0.0.1:0', ...env },
        stdio: ['ignore', 'ignore', 'pipe'],
    });
    const server = new Server(scope, child, user);
    defer(scope, () => server.close());
    const { mcp, services, node } = await server.waitForLog({ event: 'listening' });
    return Object.assign(server, { url: mcp, servicesUrl: services, node });
}
