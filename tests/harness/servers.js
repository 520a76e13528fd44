// Servers on the host's loopback interface, which a sandbox reaches as host.docker.internal.

import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import net from 'node:net';

import { defer } from './scope.js';

/** Listens on the Unix socket `path` if given. Otherwise listens on a free port and returns it. */
export async function startListening(scope, server, path) {
    // Closing an idle connection would race with the client's next request on it.
    server.keepAliveTimeout = 0;
    const sockets = new Set();
    server.on('connection', (socket) => {
        sockets.add(socket);
        socket.on('error', () => {}).on('close', () => sockets.delete(socket));
    });
    await once(server.listen(path ?? { host: '127.0.0.1', port: 0 }), 'listening');
    defer(scope, () => {
        server.close();
        for (const socket of sockets) socket.destroy();
    });
    return server.address().port;
}

/** Starts an HTTP server, reachable at `url` from the host and at `sandboxUrl` from a sandbox. */
export async function serveHttp(scope, handler) {
    const requests = [];
    const server = http.createServer((request, response) => {
        requests.push(request);
        handler(request, response);
    });
    const port = await startListening(scope, server);
    const allow = `host.docker.internal:${port}`;
    return {
        port,
        requests,
        allow,
        url: `http://127.0.0.1:${port}`,
        sandboxUrl: `http://${allow}`,
    };
}

/**
 * Starts a barrier, which proves that calls overlap without depending on timing. The script
 * statement `waitStatement` completes once `count` parties have arrived. The host arrives by
 * fetching `url`.
 */
export async function startBarrier(scope, count) {
    const waiting = [];
    const server = await serveHttp(scope, (request, response) => {
        if (waiting.push(response) === count) waiting.splice(0).forEach((pending) => pending.end());
    });
    return { ...server, waitStatement: `await fetch('${server.sandboxUrl}');` };
}

/**
 * Starts a barrier for isolates, where `fetch` times out after 10 s. `makeWaitStatement()` returns
 * the statement for a new party, which retries until `count` parties have arrived. The host calls
 * `arrive()`.
 */
export async function startIsolateBarrier(scope, count) {
    const arrived = new Set();
    const waiting = [];
    const server = await serveHttp(scope, (request, response) => {
        waiting.push(response);
        if (arrived.add(request.url).size >= count)
            waiting.splice(0).forEach((pending) => pending.end());
    });
    let partyCount = 0;
    return {
        arrive: () => fetch(`${server.url}/host`),
        makeWaitStatement:
            () => `while (!(await fetch('${server.sandboxUrl}/${partyCount++}').catch((cause) => {
            if (cause.name !== 'TimeoutError') throw cause;
        })));`,
    };
}

/** Returns a server that listens at `address`, or undefined if the address is in use. */
async function tryListen(address) {
    const server = net.createServer().unref();
    try {
        await once(server.listen(address), 'listening');
        return server;
    } catch (error) {
        if (error.code !== 'EADDRINUSE') throw error;
    }
}

/**
 * Returns a port that stays free until the test uses it. The port is below the kernel's ephemeral
 * range, and an abstract socket locks it against other test files until this process exits.
 */
export async function reserveFreePort() {
    const range = readFileSync('/proc/sys/net/ipv4/ip_local_port_range', 'utf8');
    for (let port = Math.max(parseInt(range), 20_000) - 1; ; port--) {
        if (!(await tryListen(`\0sandpit-test-port-${port}`))) continue;
        const probe = await tryListen({ host: '127.0.0.1', port });
        if (!probe) continue;
        await once(probe.close(), 'close');
        return port;
    }
}
