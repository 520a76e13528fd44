// URL and URLSearchParams. Both keep their state in the isolate, and call the worker to parse.
'use strict';

const { INSPECT_CUSTOM, inspect } = require('./serialize');
const { callHost } = require('./host');
const { PairIterable, toPairs, defineInspector } = require('./interface');

/** @param {unknown} value */
const toUsvString = (value) => `${value}`.toWellFormed();

/** @type {(params: URLSearchParams, query: string, onChange: () => void) => void} */
let bindParams;

class URLSearchParams extends PairIterable {
    /** @type {[string, string][]} */
    #pairs;
    #onChange = () => {};

    /** @param {unknown} init */
    constructor(init = '') {
        super();
        this.#pairs =
            Object(init) === init
                ? toPairs(init, 'URLSearchParams').map(([name, value]) => [
                      toUsvString(name),
                      toUsvString(value),
                  ])
                : callHost('parseQuery', toUsvString(init ?? ''));
    }

    get size() {
        return this.#pairs.length;
    }

    /**
     * @param {string} name
     * @param {string} value
     */
    append(name, value) {
        this.#pairs.push([toUsvString(name), toUsvString(value)]);
        this.#onChange();
    }

    /**
     * @param {string} name
     * @param {string} [value]
     */
    delete(name, value) {
        const matches = new Set(this.#findPairs(name, value));
        this.#pairs = this.#pairs.filter((pair) => !matches.has(pair));
        this.#onChange();
    }

    /** @param {string} name */
    get(name) {
        return this.getAll(name)[0] ?? null;
    }

    /** @param {string} name */
    getAll(name) {
        return this.#findPairs(name).map(([, value]) => value);
    }

    /**
     * @param {string} name
     * @param {string} [value]
     */
    has(name, value) {
        return this.#findPairs(name, value).length > 0;
    }

    /**
     * @param {string} name
     * @param {string} value
     */
    set(name, value) {
        const [first] = this.#findPairs(name);
        if (first) {
            first[1] = toUsvString(value);
            this.#pairs = this.#pairs.filter((pair) => pair === first || pair[0] !== first[0]);
            this.#onChange();
        } else {
            this.append(name, value);
        }
    }

    sort() {
        this.#pairs.sort(([a], [b]) => Number(a > b) - Number(a < b));
        this.#onChange();
    }

    /**
     * @override
     * @returns {IterableIterator<[string, string]>}
     */
    *entries() {
        for (let index = 0; index < this.#pairs.length; index++) yield [...this.#pairs[index]];
    }

    /**
     * @override
     * @returns {string}
     */
    toString() {
        return callHost('formatQuery', this.#pairs);
    }

    /**
     * @param {string} name
     * @param {string} [value]
     */
    #findPairs(name, value) {
        const key = toUsvString(name);
        const pairs = this.#pairs.filter((pair) => pair[0] === key);
        return value === undefined ? pairs : pairs.filter((pair) => pair[1] === toUsvString(value));
    }

    static {
        bindParams = (params, query, onChange) => {
            params.#pairs = callHost('parseQuery', query);
            params.#onChange = onChange;
        };
    }
}

const SETTABLE_PARTS = 'protocol username password host hostname port pathname search hash';

class URL {
    /** @type {Record<string, string>} */
    #parts;
    /** @type {URLSearchParams | undefined} */
    #params;

    /**
     * @param {unknown} input
     * @param {unknown} [base]
     */
    constructor(input, base) {
        this.#parts = callHost('parseUrl', `${input}`, base === undefined ? base : `${base}`);
    }

    /**
     * @param {unknown} input
     * @param {unknown} [base]
     */
    static parse(input, base) {
        try {
            return new URL(input, base);
        } catch {
            return null;
        }
    }

    /**
     * @param {unknown} input
     * @param {unknown} [base]
     */
    static canParse(input, base) {
        return URL.parse(input, base) !== null;
    }

    get origin() {
        return this.#parts.origin;
    }

    get searchParams() {
        return this.#params ?? this.#attachParams(new URLSearchParams());
    }

    toString() {
        return this.#parts.href;
    }

    toJSON() {
        return this.#parts.href;
    }

    /** @param {URLSearchParams} params */
    #attachParams(params) {
        bindParams(params, this.#parts.search, () => this.#setPart('search', params));
        return (this.#params = params);
    }

    /**
     * @param {string} part
     * @param {unknown} value
     */
    #setPart(part, value) {
        this.#parts = callHost('setUrlPart', this.#parts.href, part, `${value}`);
    }

    static {
        for (const part of ['href', ...SETTABLE_PARTS.split(' ')]) {
            Object.defineProperty(URL.prototype, part, {
                configurable: true,
                /** @this {URL} */
                get() {
                    return this.#parts[part];
                },
                /** @this {URL} */
                set(value) {
                    this.#setPart(part, value);
                    if (this.#params) this.#attachParams(this.#params);
                },
            });
        }
        defineInspector(URL, (url) => {
            const { hash, ...parts } = url.#parts;
            return { ...parts, searchParams: url.searchParams, hash };
        });
    }
}

// Each key is a distinct object, because names may repeat.
defineInspector(URLSearchParams, (params) => {
    return new Map(
        [...params].map(([name, value]) => [{ [INSPECT_CUSTOM]: () => inspect(name) }, value]),
    );
});

module.exports = { URL, URLSearchParams };
