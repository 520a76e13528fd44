// A proxy for the engine's socket that records requests and injects faults.

import http from 'node:http';
import net from 'node:net';
import { join } from 'node:path';
import { Transform } from 'node:stream';

import { engineHost } from './docker.js';
import { createTempDir } from './scope.js';
import { startListening } from './servers.js';

const VERSION_PREFIX = /^\/v1\.(\d+)/;

/**
 * - `apiMinorRange`: the oldest and newest API version 1.x that the proxy reports and accepts
 * - `intercept(request, response)`: returns true if it has sent the response
 * - `host`: the upstream engine; `engineHost` by default
 */
export async function startEngineProxy(scope, options = {}) {
    const { apiMinorRange = [24, 44], intercept, host = engineHost } = options;
    const socketPath = host.replace('unix://', '');
    const [minMinor, maxMinor] = apiMinorRange;
    const channels = new Map();
    const requests = [];
    const holds = new Set();

    /** If a hold matches `traffic`, waits until the test releases it. */
    async function waitIfHeld(kind, traffic, path) {
        const hold = [...holds].find(
            (candidate) =>
                candidate.kind === kind && candidate.pattern.test(traffic.toString('latin1')),
        );
        if (!holds.delete(hold)) return;
        await new Promise((release) => {
            hold.resolve({ release, container: path.match(/sandpit-[0-9a-f]+/)?.[0] });
        });
    }

    const createHoldStream = (kind, path) =>
        new Transform({
            transform: (chunk, _, done) =>
                void waitIfHeld(kind, chunk, path).then(() => done(null, chunk)),
        });

    /**
     * Records the request. Returns its unversioned path, or undefined for a version out of range.
     */
    function acceptRequest({ method, url }) {
        const minor = Number(url.match(VERSION_PREFIX)?.[1] ?? maxMinor);
        const path = url.replace(VERSION_PREFIX, '');
        requests.push(`${method} ${path}`);
        return minor >= minMinor && minor <= maxMinor ? path : undefined;
    }

    const server = http.createServer({ requestTimeout: 0 }, async (request, response) => {
        const path = acceptRequest(request);
        if (!path) {
            const message = `supported API versions are 1.${minMinor} to 1.${maxMinor}`;
            response.writeHead(400).end(JSON.stringify({ message }));
            return;
        }
        if (intercept?.(request, response)) return;

        const { method, headers } = request;
        await waitIfHeld('request', `${method} ${path}`, path);
        const upstream = http.request(
            { socketPath, path, method, headers },
            async (upstreamResponse) => {
                upstreamResponse.on('error', () => response.destroy());
                await waitIfHeld('answer', `${method} ${path}`, path);
                const responseHeaders = {
                    ...upstreamResponse.headers,
                    'api-version': `1.${maxMinor}`,
                };
                response.writeHead(upstreamResponse.statusCode, responseHeaders).flushHeaders();
                upstreamResponse.pipe(response);
            },
        );
        upstream.on('error', () => response.destroy());
        response.on('close', () => response.writableFinished || upstream.destroy());
        request.pipe(upstream);
    });

    server.on('upgrade', async (request, client, head) => {
        const path = acceptRequest(request);
        if (!path) {
            client.end('HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n');
            return;
        }
        const engine = net.connect({ path: socketPath, allowHalfOpen: true });
        const headers = Object.entries(request.headers).map(([name, text]) => `${name}: ${text}`);
        engine.write([`${request.method} ${path} HTTP/1.1`, ...headers, '', ''].join('\r\n'));
        engine.on('error', () => client.destroy());
        client.on('close', () => engine.destroy());
        // Node delivers the body of an upgrade request through `request`; `head` follows the body.
        request.pipe(engine, { end: false });
        await new Promise((resolve) => request.on('end', resolve));
        engine.write(head);
        const output = createHoldStream('fromContainer', path);
        client.pipe(createHoldStream('toContainer', path)).pipe(engine);
        engine.pipe(output).pipe(client);
        channels.set(client, { path, output });
    });

    const path = join(createTempDir(scope), 'engine.sock');
    await startListening(scope, server, path);
    return {
        host: `unix://${path}`,
        /** Every request received, in the form `POST /containers/create`. */
        requests,
        dropChannels: () => channels.forEach((_, client) => client.destroy()),
        /** Disconnects the channel of an idle `container`, and returns the manager's socket. */
        hijackChannel(container) {
            const matchesContainer = ([, { path }]) => path.includes(container);
            const [client, { output }] = [...channels].find(matchesContainer);
            output.unpipe(client);
            return client.unpipe();
        },
        /** Closes every connection that is not a channel. */
        dropRequests: () => server.closeAllConnections(),
        /**
         * Delays the next traffic that matches `pattern`. `kind` is `request` or `answer` (matched
         * in the form of `requests`), or `toContainer` or `fromContainer` (matched as bytes).
         * Resolves to `{ container, release }`.
         */
        hold: (kind, pattern) => new Promise((resolve) => holds.add({ kind, pattern, resolve })),
    };
}
