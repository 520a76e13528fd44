// fetch: converts its arguments to a request for the manager, which checks and performs it.
'use strict';

const { Headers, TOKEN } = require('./headers');
const { callHost, settings } = require('./host');
const { sendRequest } = require('./requests');
const { extractBody, createFetchResponse } = require('./response');

/**
 * @typedef {object} RequestInit
 * @property {string} [method]
 * @property {unknown} [headers]
 * @property {unknown} [body]
 * @property {string} [redirect]
 * @property {import('./abort').AbortSignal | null} [signal]
 */

/** @param {unknown} input */
function normalizeUrl(input) {
    try {
        return callHost('parseUrl', `${input}`).href;
    } catch {
        throw new TypeError(
            `Failed to parse URL from ${input}; give an absolute http: or https: URL`,
        );
    }
}

/** @param {string} method */
function normalizeMethod(method) {
    if (!TOKEN.test(method)) throw new TypeError(`'${method}' is not a valid HTTP method`);
    return /^(delete|get|head|options|patch|post|put)$/i.test(method)
        ? method.toUpperCase()
        : method;
}

/**
 * @param {unknown} input
 * @param {RequestInit | null} [init]
 */
async function fetch(input, init) {
    const { redirect = 'follow', signal } = init ?? {};
    const url = normalizeUrl(input);
    const method = normalizeMethod(`${init?.method ?? 'GET'}`);
    const headers = new Headers(init?.headers);
    const content = init?.body ?? null;
    const body = content === null ? undefined : extractBody(content, headers);

    if (body && (method === 'GET' || method === 'HEAD')) {
        throw new TypeError('Request with GET/HEAD method cannot have body.');
    }
    // The manager checks this too, but only after it has received the body.
    if (body && body.length > settings.maxBodyBytes) {
        throw new TypeError(`the request body is over the limit of ${settings.maxBodyBytes} bytes`);
    }
    if (signal && !(signal instanceof require('./abort').AbortSignal)) {
        throw new TypeError('signal must be an AbortSignal');
    }

    const params = { url, method, headers: [...headers], redirect };
    return createFetchResponse(
        method,
        await sendRequest('fetch', params, body, signal ?? undefined),
    );
}

module.exports = { fetch };
