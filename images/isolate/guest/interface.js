// Helpers shared by the Web API classes.
'use strict';

const { INSPECT_CUSTOM, inspect } = require('./serialize');

/**
 * Sets the Symbol.toStringTag of `type`. An instance prints as that name and the result of
 * `getContents`.
 * @template T
 * @param {new (...args: any[]) => T} type
 * @param {(instance: T) => object} getContents
 */
function defineInspector(type, getContents) {
    Object.defineProperties(type.prototype, {
        [Symbol.toStringTag]: { value: type.name, configurable: true },
        [INSPECT_CUSTOM]: {
            /** @this {T} */
            value() {
                return `${type.name} ${inspect(getContents(this)).replace(/^Map\(\d+\) /, '')}`;
            },
        },
    });
}

/**
 * @param {any} object
 * @param {string[]} keys
 */
function pickProperties(object, keys) {
    return Object.fromEntries(keys.map((key) => [key, object[key]]));
}

/**
 * Converts a record, or an iterable of pairs, to an array of pairs.
 * @param {any} init
 * @param {string} className for error messages
 * @returns {[unknown, unknown][]}
 */
function toPairs(init, className) {
    if (Object(init) !== init)
        throw new TypeError(`${className} init must be an object or an iterable of pairs`);
    if (init[Symbol.iterator] === undefined) return Object.entries(init);
    return Array.from(init, (/** @type {any} */ item) => {
        const pair = Object(item) === item ? [...item] : [];
        if (pair.length !== 2)
            throw new TypeError(
                `${className} init has an entry of length ${pair.length}; expected [name, value]`,
            );
        return [pair[0], pair[1]];
    });
}

/**
 * Copies the bytes of an ArrayBuffer or view to a new buffer. Returns undefined for any other
 * `value`.
 * @param {unknown} value
 */
function copyBytes(value) {
    if (ArrayBuffer.isView(value)) {
        return new Uint8Array(value.buffer, value.byteOffset, value.byteLength).slice();
    }
    const isBuffer = value instanceof ArrayBuffer || value instanceof SharedArrayBuffer;
    return isBuffer ? new Uint8Array(value).slice() : undefined;
}

/** Implements Web IDL's pair iterable methods in terms of `entries`. */
class PairIterable {
    /** @returns {IterableIterator<[string, string]>} */
    entries() {
        throw new TypeError('Illegal invocation');
    }

    *keys() {
        for (const [name] of this.entries()) yield name;
    }

    *values() {
        for (const [, value] of this.entries()) yield value;
    }

    /**
     * @param {(value: string, name: string, list: this) => void} callback
     * @param {unknown} [receiver]
     */
    forEach(callback, receiver) {
        for (const [name, value] of this.entries()) callback.call(receiver, value, name, this);
    }

    [Symbol.iterator]() {
        return this.entries();
    }
}

module.exports = { PairIterable, copyBytes, toPairs, pickProperties, defineInspector };
