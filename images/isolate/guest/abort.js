// AbortController and AbortSignal. There is no AbortSignal.timeout, as an isolate has no timers.
'use strict';

const { DOMException } = require('./exception');
const { pickProperties, defineInspector } = require('./interface');

/** @typedef {((event: object) => void) | {handleEvent(event: object): void}} Listener */

const INTERNAL = Symbol();

/** @type {(signal: AbortSignal, reason: unknown) => void} */
let abortSignal;

class AbortSignal {
    #aborted = false;
    /** @type {unknown} */
    #reason;
    /** @type {Set<Listener>} */
    #listeners = new Set();
    /** @type {Listener | null} */
    #onabort = null;
    /** @type {Listener} */
    #callOnabort = (event) => typeof this.#onabort === 'function' && this.#onabort(event);

    /** @param {symbol} key */
    constructor(key) {
        if (key !== INTERNAL) throw new TypeError('Illegal constructor');
    }

    get aborted() {
        return this.#aborted;
    }

    get reason() {
        return this.#reason;
    }

    get onabort() {
        return this.#onabort;
    }

    set onabort(listener) {
        this.#onabort = listener;
        this.#listeners.add(this.#callOnabort);
    }

    throwIfAborted() {
        if (this.#aborted) throw this.#reason;
    }

    /**
     * @param {string} type
     * @param {Listener | null} listener
     */
    addEventListener(type, listener) {
        if (type === 'abort' && listener) this.#listeners.add(listener);
    }

    /**
     * @param {string} type
     * @param {Listener} listener
     */
    removeEventListener(type, listener) {
        if (type === 'abort') this.#listeners.delete(listener);
    }

    /** @param {unknown} [reason] */
    static abort(reason) {
        const signal = new AbortSignal(INTERNAL);
        abortSignal(signal, reason);
        return signal;
    }

    /** @param {Iterable<AbortSignal>} signals */
    static any(signals) {
        const signal = new AbortSignal(INTERNAL);
        for (const source of signals) {
            if (source.#aborted) abortSignal(signal, source.#reason);
            else source.#listeners.add(() => abortSignal(signal, source.#reason));
        }
        return signal;
    }

    static {
        abortSignal = (
            signal,
            reason = new DOMException('This operation was aborted', 'AbortError'),
        ) => {
            if (signal.#aborted) return;
            signal.#aborted = true;
            signal.#reason = reason;

            const event = { type: 'abort', target: signal, currentTarget: signal };
            for (const listener of signal.#listeners) {
                try {
                    if (typeof listener === 'function') listener.call(signal, event);
                    else listener.handleEvent(event);
                } catch (error) {
                    // As in Node, the error is uncaught, and the other listeners still run.
                    Promise.reject(error);
                }
            }
        };
    }
}

class AbortController {
    #signal = new AbortSignal(INTERNAL);

    get signal() {
        return this.#signal;
    }

    /** @param {unknown} [reason] */
    abort(reason) {
        abortSignal(this.#signal, reason);
    }
}

defineInspector(AbortSignal, (signal) => pickProperties(signal, ['aborted']));
defineInspector(AbortController, (controller) => pickProperties(controller, ['signal']));

module.exports.AbortController = AbortController;
module.exports.AbortSignal = AbortSignal;
