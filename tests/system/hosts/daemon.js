// Starts the rootless engines of ./daemon.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';

import { runDocker } from '../../harness/docker.js';
import { createTempDir, defer, waitUntil } from '../../harness/index.js';
import { copyImageTo } from '../../harness/private-engine.js';

/** Starts an engine of `kind` that has the default image, and returns its DOCKER_HOST. */
export async function startDaemon(scope, kind) {
    const dir = createTempDir(scope);
    const daemon = spawn(join(import.meta.dirname, 'daemon'), [kind, dir]);
    let log = '';
    daemon.stdout.resume();
    daemon.stderr.on('data', (chunk) => (log += chunk));
    const ended = once(daemon, 'close');
    defer(scope, () => (daemon.kill('SIGKILL'), ended));

    const host = `unix://${dir}/run/docker.sock`;
    await waitUntil(`${kind} responds`, () =>
        runDocker('-H', host, 'version').catch(() => {}),
    ).catch((cause) => Promise.reject(new Error(log, { cause })));
    await copyImageTo(host);
    return host;
}
