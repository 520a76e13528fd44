// Timing functions. Each returns a list of samples, and passes the measured operation a unique
// number, from which it can generate distinct code.

import { setTimeout as sleep } from 'node:timers/promises';

const INTERVAL_MS = 500;
let serial = 0;

/** Returns `defaultCount`, or the environment variable SAMPLES if that is lower. */
export const getSampleCount = (defaultCount) =>
    Math.min(defaultCount, Number(process.env.SAMPLES ?? defaultCount));

/** Returns the duration of one call of `operation`, in milliseconds. */
export async function measureDuration(operation) {
    const start = performance.now();
    await operation(++serial);
    return performance.now() - start;
}

/**
 * Returns the duration and output of a shell command. The shell measures it, because Node takes
 * longer to spawn a process than `sandpit exec` takes to run.
 */
export async function measureCommand(cli, command, cwd) {
    const timed = `a=$EPOCHREALTIME; ${command} || exit; echo "$a $EPOCHREALTIME" >&2`;
    const job = await cli.runBash(`set -o pipefail; ${timed}`, { cwd, env: { LC_NUMERIC: 'C' } });
    const output = job.assertOk().trim();
    const [start, end] = job.stderr.trim().split('\n').at(-1).split(' ');
    return { ms: (end - start) * 1000, output };
}

/** Calls `takeSample` `count` times, sequentially, and returns the results. */
export async function collectSamples(count, takeSample) {
    const samples = [];
    for (let i = 0; i < getSampleCount(count); i++) samples.push(await takeSample(i));
    return samples;
}

/** Sleeps for the typical interval between two calls of an agent. */
export const waitInterval = () => sleep(INTERVAL_MS);

/** Returns the duration of each call, with an interval before each, after one warm-up call. */
export async function measureAtInterval(count, operation) {
    await measureDuration(operation);
    return collectSamples(count, () => waitInterval().then(() => measureDuration(operation)));
}

/** Returns the duration of each call, with no interval. */
export const measureSequentialCalls = (count, operation) =>
    collectSamples(count, () => measureDuration(operation));

/** Sends all calls concurrently, and returns the calls per second as one sample. */
export async function measureThroughput(count, operation) {
    const calls = Array.from({ length: getSampleCount(count) });
    const elapsed = await measureDuration(() =>
        Promise.all(calls.map(() => measureDuration(operation))),
    );
    return [(calls.length * 1000) / elapsed];
}

/**
 * Calls `callback` with a scope for the test harness, and cleans the scope up when `callback`
 * settles.
 */
export async function withScope(callback) {
    const hooks = [];
    try {
        return await callback({ after: (hook) => hooks.push(hook) });
    } finally {
        for (const hook of hooks) await hook();
    }
}
