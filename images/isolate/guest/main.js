// The entry points that the worker calls in an isolate.
'use strict';

const { inspect } = require('./serialize');
const { console } = require('./console');
const { callHost } = require('./host');

/** In UTF-16 code units. Even at three bytes each, this is under every limit on a result. */
const MAX_COMPLETION_LENGTH = 500_000;

/**
 * @typedef {object} GuestProfile
 * @property {(input: any) => void} [initializeGlobals] runs just before the script
 * @property {(value: unknown) => string | undefined} formatResult formats the script's return value
 * @property {() => object} [getReport] returns additional fields for every outcome
 */

/** @param {any} thrown */
function reportError(thrown) {
    try {
        if (thrown instanceof Error) {
            // Node encloses an error without stack frames in brackets.
            const text = inspect(thrown).replace(/^\[([^]*)\]$/, '$1');
            callHost('setError', String(thrown.name), String(thrown.message), text);
        } else {
            const text = inspect(thrown);
            callHost(
                'setError',
                'Error',
                typeof thrown === 'string' ? thrown : text,
                `Uncaught ${text}`,
            );
        }
    } catch {
        const message = 'the script threw a value that cannot be printed';
        callHost('setError', 'Error', message, `Error: ${message}`);
    }
}

/**
 * Makes `value`, from the script's last expression, the result once it settles. The script did not
 * ask to return it, so a value that cannot be returned does not fail the run.
 * @param {GuestProfile} profile
 * @param {unknown} value
 */
async function reportCompletion(profile, value) {
    const settled = await value;
    if (settled === undefined) return;
    try {
        const text = profile.formatResult(settled) ?? '';
        if (text.length > MAX_COMPLETION_LENGTH) throw new RangeError('It is too large');
        callHost('setCompletion', text);
    } catch (error) {
        const { message } = /** @type {Error} */ (error);
        console.warn(`The value of the last expression is not the result. ${message}`);
    }
}

/** @param {GuestProfile} profile */
module.exports = (profile) => ({
    /**
     * @param {(onCompletion: (value: unknown) => void) => Promise<unknown>} script
     * @param {string} [input] JSON
     */
    async startScript(script, input) {
        try {
            profile.initializeGlobals?.(input === undefined ? {} : JSON.parse(input));
            const value = await script((completion) => void reportCompletion(profile, completion));
            callHost('setResult', profile.formatResult(value));
        } catch (thrown) {
            reportError(thrown);
        }
    },

    /** @type {typeof import('./requests').deliverReply} */
    deliverReply: (...reply) => require('./requests').deliverReply(...reply),

    getReport() {
        try {
            return profile.getReport && JSON.stringify(profile.getReport());
        } catch {
            return undefined;
        }
    },
});
