// Raw HTTP, for requests that a client library refuses to send.

import { once } from 'node:events';
import net from 'node:net';

import { defer, waitUntil } from './scope.js';

/** Connects to the host and port of `url`. The socket accumulates its input in `received`. */
export async function openRawConnection(scope, url) {
    const { hostname, port } = new URL(url);
    const socket = net.connect({ host: hostname, port });
    defer(scope, () => socket.destroy());
    socket.received = '';
    socket.setEncoding('latin1').on('data', (text) => (socket.received += text));
    socket.ended = new Promise((resolve) => socket.on('close', resolve).on('error', () => {}));
    socket.waitForData = (pattern) =>
        waitUntil(`${pattern} arrives`, () => socket.received.match(pattern));
    await once(socket, 'connect');
    return socket;
}

/** Formats a request line and `headers`, omitting headers whose value is undefined. */
export function formatRequestHead(line, headers) {
    const headerLines = Object.entries({ host: 'localhost', ...headers })
        .filter(([, value]) => value !== undefined)
        .map(([name, value]) => `${name}: ${value}\r\n`);
    return `${line} HTTP/1.1\r\n${headerLines.join('')}\r\n`;
}

/** Returns the JSON-RPC messages of `response`, which is JSON or an event stream. */
export async function readMessages(response) {
    const text = await response.text();
    if (response.headers.get('content-type') !== 'text/event-stream') return [JSON.parse(text)];
    return [...text.matchAll(/^data: (.*)$/gm)].map(([, data]) => JSON.parse(data));
}
