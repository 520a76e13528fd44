// Cleanup and polling. A scope is any object with an `after` hook.

import { randomBytes } from 'node:crypto';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { after } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';

/** The scope of a test file. Use it at the top level only. */
export const fileScope = { after };

/** The timeout of one step. It only bounds a hang: passing tests take far less time. */
export const STEP_TIMEOUT_MS = 120_000;

const stacks = new WeakMap();

/** Runs `cleanup` when `scope` ends. Cleanups run in reverse order, even if one throws. */
export function defer(scope, cleanup) {
    if (!stacks.has(scope)) {
        stacks.set(scope, []);
        scope.after(() => runCleanups(stacks.get(scope)));
    }
    stacks.get(scope).push(cleanup);
}

async function runCleanups(stack) {
    const errors = [];
    while (stack.length > 0) {
        try {
            await stack.pop()();
        } catch (error) {
            errors.push(error);
        }
    }
    if (errors.length > 0) throw errors[0];
}

export function createTempDir(scope) {
    const path = mkdtempSync(join(tmpdir(), 'sandpit-test-'));
    defer(scope, () => rmSync(path, { recursive: true, force: true }));
    return path;
}

export const makeUniqueName = (prefix) => `${prefix}-${randomBytes(4).toString('hex')}`;

/** Polls until `probe` returns a truthy value, and returns that value. */
export async function waitUntil(description, probe, timeoutMs = STEP_TIMEOUT_MS / 4) {
    const deadline = Date.now() + timeoutMs;
    for (;;) {
        const value = await probe();
        if (value) return value;
        if (Date.now() > deadline)
            throw new Error(`timed out after ${timeoutMs} ms waiting until ${description}`);
        await sleep(50);
    }
}
