// Response, with a fully buffered body: an isolate has no streams.
'use strict';

const { Headers, immutable } = require('./headers');
const { callHost } = require('./host');
const { copyBytes, pickProperties, defineInspector } = require('./interface');

const NULL_BODY_STATUSES = [204, 205, 304];
const REDIRECT_STATUSES = [301, 302, 303, 307, 308];

/** @typedef {{status?: number, statusText?: string, headers?: unknown}} ResponseInit */
/**
 * @typedef {{type: string, url: string, redirected: boolean, status: number, statusText: string}}
 *   Metadata
 */

/**
 * Returns the bytes of a request or response `body`, and sets the default content type in
 * `headers`.
 * @param {unknown} body
 * @param {Headers} headers
 * @returns {Uint8Array<ArrayBuffer>}
 */
function extractBody(body, headers) {
    const bytes = copyBytes(body);
    if (bytes) return bytes;

    if (!headers.has('content-type')) {
        const isForm = Object.prototype.toString.call(body) === '[object URLSearchParams]';
        const type = isForm ? 'application/x-www-form-urlencoded' : 'text/plain';
        headers.set('content-type', `${type};charset=UTF-8`);
    }
    return callHost('encode', `${body}`);
}

/**
 * @type {(metadata: Metadata, headers: unknown, bytes: Uint8Array<ArrayBuffer> | null) => Response}
 */
let createResponse;

class Response {
    /** @type {Metadata} */
    #metadata;
    #headers;
    /** @type {Uint8Array<ArrayBuffer> | null} shared with clones, so callers get a copy */
    #bytes = null;
    #used = false;

    /**
     * @param {unknown} body
     * @param {ResponseInit | null} [init]
     */
    constructor(body = null, init = undefined) {
        const { status = 200, statusText = '', headers } = init ?? {};
        const code = Math.trunc(status);
        if (!(code >= 200 && code <= 599)) throw new RangeError('status must be from 200 to 599');
        if (/[^\t -~\x80-\xff]/.test(statusText)) throw new TypeError('Invalid statusText');
        if (body !== null && NULL_BODY_STATUSES.includes(code)) {
            throw new TypeError(`a response with status ${code} cannot have a body`);
        }

        const metadata = { type: 'default', url: '', redirected: false };
        this.#metadata = { ...metadata, status: code, statusText: `${statusText}` };
        this.#headers = new Headers(headers);
        if (body !== null) this.#bytes = extractBody(body, this.#headers);
    }

    /**
     * @param {unknown} value
     * @param {ResponseInit} [init]
     */
    static json(value, init) {
        const text = JSON.stringify(value);
        if (text === undefined) throw new TypeError('Value is not JSON serializable');
        const headers = new Headers(init?.headers);
        if (!headers.has('content-type')) headers.set('content-type', 'application/json');
        return new Response(text, { ...init, headers });
    }

    static error() {
        return createResponse({ ...new Response().#metadata, type: 'error', status: 0 }, [], null);
    }

    /** @param {unknown} url */
    static redirect(url, status = 302) {
        const location = callHost('parseUrl', `${url}`).href;
        if (!REDIRECT_STATUSES.includes(status))
            throw new RangeError(`Invalid status code ${status}`);
        return createResponse({ ...new Response().#metadata, status }, { location }, null);
    }

    get type() {
        return this.#metadata.type;
    }

    get url() {
        return this.#metadata.url;
    }

    get redirected() {
        return this.#metadata.redirected;
    }

    get status() {
        return this.#metadata.status;
    }

    get statusText() {
        return this.#metadata.statusText;
    }

    get ok() {
        return this.status >= 200 && this.status <= 299;
    }

    get headers() {
        return this.#headers;
    }

    get body() {
        return null;
    }

    get bodyUsed() {
        return this.#used;
    }

    async bytes() {
        return this.#consumeBody().slice();
    }

    async arrayBuffer() {
        return this.#consumeBody().slice().buffer;
    }

    /** @returns {Promise<string>} */
    async text() {
        return callHost('decode', this.#consumeBody());
    }

    async json() {
        return JSON.parse(await this.text());
    }

    clone() {
        if (this.#used) throw new TypeError('Response.clone: Body has already been consumed.');
        const copy = createResponse(this.#metadata, this.#headers, this.#bytes);
        if (!immutable.has(this.#headers)) immutable.delete(copy.#headers);
        return copy;
    }

    #consumeBody() {
        if (this.#used) throw new TypeError('Body is unusable: Body has already been read');
        const bytes = this.#bytes;
        this.#used = bytes !== null;
        this.#bytes = null;
        return bytes ?? new Uint8Array();
    }

    static {
        createResponse = (metadata, headers, bytes) => {
            const response = new Response(null, { headers });
            response.#metadata = metadata;
            response.#bytes = bytes;
            immutable.add(response.#headers);
            return response;
        };
    }
}

/**
 * Creates the Response for the manager's `reply` to a fetch request.
 * @param {string} method
 * @param {import('./requests').Reply} reply
 */
function createFetchResponse(method, { head: { headers, ...metadata }, body }) {
    const hasNullBody = method === 'HEAD' || NULL_BODY_STATUSES.includes(metadata.status);
    return createResponse(
        { type: 'basic', ...metadata },
        headers,
        hasNullBody ? null : new Uint8Array(body),
    );
}

defineInspector(Response, (response) =>
    pickProperties(
        response,
        'status statusText headers body bodyUsed ok redirected type url'.split(' '),
    ),
);

module.exports = { Response, extractBody, createFetchResponse };
