// Minimal protocol clients, which separate the server's latency from a client library's.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';

import { binary, createUser, defer } from '../../harness/index.js';
import { Reply } from '../../harness/reply.js';
import { buildModernRequest } from '../../harness/serve.js';
import { formatRequestHead, openRawConnection } from '../../harness/wire.js';

const buildToolCall = (name, args) => buildModernRequest('tools/call', { name, arguments: args });

/** Starts a manager, and returns a client that makes one call at a time. */
export function createMinimalStdioClient(scope) {
    const user = createUser(scope);
    const child = spawn(binary, ['mcp'], { env: user.env, stdio: ['pipe', 'pipe', 'inherit'] });
    const lines = createInterface(child.stdout);
    defer(scope, async () => {
        await user.findOwner(child.pid);
        child.stdin.end();
        await once(child, 'close');
    });
    return {
        async call(name, args = {}) {
            child.stdin.write(`${buildToolCall(name, args).body}\n`);
            return new Reply(JSON.parse((await once(lines, 'line'))[0]).result);
        },
    };
}

/**
 * Returns a client that makes one call at a time on one connection. Node's HTTP client is slower
 * than the server.
 */
export function createMinimalHttpClient(scope, url, secret) {
    let socket;
    const commonHeaders = { authorization: `Bearer ${secret}`, 'content-type': 'application/json' };
    return {
        async call(name, args = {}) {
            const { headers, body } = buildToolCall(name, args);
            if (!socket?.writable) socket = await openRawConnection(scope, url); // The server closes idle connections.
            socket.received = '';
            socket.write(
                formatRequestHead('POST /mcp', {
                    ...headers,
                    ...commonHeaders,
                    'content-length': body.length,
                }) + body,
            );
            for (;;) {
                await once(socket, 'data');
                const [, length, text] =
                    socket.received.match(/Content-Length: (\d+)\r\n\r\n(.*)/s) ?? [];
                if (text?.length === Number(length)) return new Reply(JSON.parse(text).result);
            }
        },
    };
}
