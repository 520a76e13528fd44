// Lets a test advance a manager's monotonic clock. A timeout can then be long enough for the steps
// that precede it, and still expire on demand.

import { appendFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execFileAsync } from './docker.js';
import { createTempDir } from './scope.js';

/** The manager sees an advance as a stall, so this is less than its Engine API timeout. */
export const ADVANCE_SECONDS = 20;

/** Pass the returned `env` to a single manager with a legacy client, which has `ping`. */
export async function createClock(scope) {
    const dir = createTempDir(scope);
    const [library, offsetFile] = [join(dir, 'clock.so'), join(dir, 'offset')];
    const source = join(import.meta.dirname, 'clock.c');
    await execFileAsync('cc', ['-shared', '-fPIC', '-o', library, source]);
    writeFileSync(offsetFile, '');

    async function advanceClock(manager) {
        appendFileSync(offsetFile, Buffer.alloc(ADVANCE_SECONDS));
        await manager.client.ping(); // wakes the event loop, which checks its timers
    }

    /**
     * Returns the reply to `startCall(args, options)`, timing it out once it has printed `text`.
     */
    async function forceTimeout(manager, text, startCall) {
        const progress = watchProgress(text);
        const call = startCall({ timeoutMs: ADVANCE_SECONDS * 1000 }, progress.options);
        await Promise.race([progress.seen, call]);
        await advanceClock(manager);
        return call;
    }

    const ASAN_OPTIONS = `${process.env.ASAN_OPTIONS ?? ''}:verify_asan_link_order=0`;
    return {
        env: { LD_PRELOAD: library, CLOCK_OFFSET_FILE: offsetFile, ASAN_OPTIONS },
        advance: advanceClock,
        forceTimeout,
    };
}

/** `seen` resolves when the call that receives `options` reports `text` as progress. */
export function watchProgress(text) {
    const { promise: seen, resolve } = Promise.withResolvers();
    return { seen, options: { onprogress: ({ message }) => message.includes(text) && resolve() } };
}
