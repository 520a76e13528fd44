// A separate Docker engine that a test may stop. It runs in its own network namespace, so it can
// have a bridge network.

import { readFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

import { execFileAsync, images } from './docker.js';
import { defer, makeUniqueName } from './scope.js';

const script = join(import.meta.dirname, '../setup/engine');

/** A reason to skip, or false. */
export const privateEngineSkipReason = await execFileAsync('sh', [
    '-c',
    'PATH=$PATH:/usr/sbin; command -v dockerd && { [ "$(id -u)" = 0 ] || sudo -n true; }',
]).then(
    () => false,
    () => 'starting a second engine needs dockerd, and root or sudo without a password',
);

export const copyImageTo = (host, image = images.node) =>
    execFileAsync('sh', ['-c', 'docker save "$0" | docker -H "$1" load', image, host]);

/** Starts the engine with extra dockerd `flags`, and loads the default image into it. */
export async function startPrivateEngine(scope, flags = []) {
    const dir = join(tmpdir(), makeUniqueName('sandpit-engine'));
    const startEngine = async () =>
        (await execFileAsync(script, ['start', '--isolated', dir, ...flags])).stdout.trim();

    defer(scope, () => execFileAsync(script, ['remove', dir]));
    const host = await startEngine();
    await copyImageTo(host);
    return {
        host,
        start: startEngine,
        stop: () => execFileAsync(script, ['stop', dir]),
        /** Returns the PID of a process in the engine's network namespace, for `nsenter`. */
        getPid: () => readFileSync(join(dir, 'dockerd.pid'), 'utf8').trim(),
    };
}
