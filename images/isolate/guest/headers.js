// The Headers class of the Fetch API.
'use strict';

const { PairIterable, toPairs, defineInspector } = require('./interface');

/** An HTTP token: a header name or a method. */
const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

/** @param {unknown} name */
function normalizeName(name) {
    const text = `${name}`;
    if (!TOKEN.test(text)) throw new TypeError(`"${text}" is an invalid header name`);
    return text.toLowerCase();
}

/** @param {unknown} value */
function normalizeValue(value) {
    const text = `${value}`.replace(/^[\t\n\r ]+|[\t\n\r ]+$/g, '');
    if (/[\0\n\r\u0100-\uffff]/.test(text)) {
        throw new TypeError(`${JSON.stringify(text)} is an invalid header value`);
    }
    return text;
}

/** @type {WeakSet<Headers>} */
const immutable = new WeakSet();

class Headers extends PairIterable {
    /** @type {Map<string, string[]>} */
    #values = new Map();

    /** @param {unknown} init */
    constructor(init = []) {
        super();
        for (const [name, value] of toPairs(init, 'Headers')) this.append(name, value);
    }

    /**
     * @param {unknown} name
     * @param {unknown} value
     */
    append(name, value) {
        const key = normalizeName(name);
        this.#writable.set(key, [...(this.#values.get(key) ?? []), normalizeValue(value)]);
    }

    /**
     * @param {unknown} name
     * @param {unknown} value
     */
    set(name, value) {
        this.#writable.set(normalizeName(name), [normalizeValue(value)]);
    }

    /** @param {unknown} name */
    delete(name) {
        this.#writable.delete(normalizeName(name));
    }

    /** @param {unknown} name */
    get(name) {
        const key = normalizeName(name);
        return this.#values.get(key)?.join(key === 'cookie' ? '; ' : ', ') ?? null;
    }

    /** @param {unknown} name */
    has(name) {
        return this.#values.has(normalizeName(name));
    }

    getSetCookie() {
        return [...(this.#values.get('set-cookie') ?? [])];
    }

    /**
     * @override
     * @returns {IterableIterator<[string, string]>}
     */
    *entries() {
        for (const name of [...this.#values.keys()].sort()) {
            const values = name === 'set-cookie' ? this.getSetCookie() : [this.get(name)];
            for (const value of values) if (value !== null) yield [name, value];
        }
    }

    get #writable() {
        if (immutable.has(this)) throw new TypeError('immutable');
        return this.#values;
    }
}

defineInspector(Headers, (headers) =>
    Object.fromEntries([...headers.keys()].map((name) => [name, headers.get(name)])),
);

module.exports.Headers = Headers;
module.exports.TOKEN = TOKEN;
module.exports.immutable = immutable;
