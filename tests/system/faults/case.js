// Runs one fault case: one fault, injected in one phase of a call.

import assert from 'node:assert/strict';

import { CallError, phases } from './phases.js';

/** The expected outcome of a call that the fault must not affect. */
export const SUCCESS = Symbol('fine');

/**
 * Blocks a call in `phase`, calls `injectFault`, and releases the call. The outcome must match
 * `expected`: SUCCESS, or a pattern for the error message. Afterwards the same call must succeed,
 * with no lost data and no leaked container.
 */
export async function runFaultCase(fixture, phase, injectFault, expected) {
    const { call, reached, check } = await phases[phase](fixture);
    const outcome = call().then(
        () => SUCCESS,
        (error) => error,
    );
    const blockedCall = await Promise.race([reached, outcome]);
    assert.ok(
        blockedCall.release,
        `the call ended before it reached the phase: ${blockedCall.message}`,
    );

    const fault = await injectFault(fixture, blockedCall);
    blockedCall.release();
    const actual = await outcome;
    await fault?.restore();
    if (actual !== SUCCESS && (expected === SUCCESS || !(actual instanceof CallError)))
        throw actual;
    if (expected !== SUCCESS) assert.match(actual.message ?? 'the call succeeded', expected);

    await check?.(1);
    await call();
    await check?.(2);
    await fixture.assertManagerRecovered();
}
