// Runs `sandpit mcp` without an SDK, to send and observe messages that a conforming client would
// not.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';

import { listContainersByLabel } from './docker.js';
import { assertNoSanitizerReport } from './manager.js';
import { defer, STEP_TIMEOUT_MS, waitUntil } from './scope.js';
import { binary, createUser } from './user.js';

class RawSession {
    /** The parsed lines of stdout. */
    messages = [];
    stderr = '';
    #lastId = 0;

    constructor(child, user) {
        this.child = child;
        this.user = user;
        /** Resolves to the exit code, or to the signal's name. */
        this.exited = once(child, 'close').then(([code, signal]) => code ?? signal);
        child.stdin.on('error', () => {});
        child.stderr.on('data', (chunk) => (this.stderr += chunk));
        createInterface(child.stdout).on('line', (line) => this.messages.push(JSON.parse(line)));
    }

    /** Writes a string or buffer verbatim, and any other `message` as JSON-RPC. */
    send(message) {
        const isVerbatim = typeof message === 'string' || Buffer.isBuffer(message);
        this.child.stdin.write(
            isVerbatim ? message : JSON.stringify({ jsonrpc: '2.0', ...message }),
        );
        this.child.stdin.write('\n');
    }

    waitForResponse(id) {
        const findResponse = () => this.messages.find((message) => message.id === id);
        return waitUntil(`request ${id} is answered`, findResponse, STEP_TIMEOUT_MS);
    }

    sendRequest(method, params) {
        const id = ++this.#lastId;
        this.send({ id, method, params });
        return this.waitForResponse(id);
    }

    async initialize(protocolVersion = '2025-11-25') {
        const clientInfo = { name: 'sandpit-tests', version: '1' };
        const params = { protocolVersion, capabilities: {}, clientInfo };
        const { result } = await this.sendRequest('initialize', params);
        this.send({ method: 'notifications/initialized' });
        return result;
    }

    listContainers() {
        return listContainersByLabel(`sandpit.pid=${this.child.pid}`);
    }

    async close() {
        await this.user.findOwner(this.child.pid);
        this.child.stdin.end();
        const status = await this.exited;
        assertNoSanitizerReport(this.stderr);
        return status;
    }
}

export function startRawSession(scope, { env, user = createUser(scope), args = [] } = {}) {
    const child = spawn(binary, ['mcp', ...args], { env: { ...user.env, ...env } });
    const session = new RawSession(child, user);
    defer(scope, () => session.close());
    return session;
}
