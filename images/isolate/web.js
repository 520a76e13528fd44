// The services that implement the Web API classes in guest/. They use Node's own parsers and
// decoders, so the results match Node's.
'use strict';

const URL_PARTS = /** @type {const} */ ([
    'href',
    'origin',
    'protocol',
    'username',
    'password',
    'host',
    'hostname',
    'port',
    'pathname',
    'search',
    'hash',
]);

const encoder = new TextEncoder();
const utf8Decoder = new TextDecoder();

/** @param {URL} url */
function getUrlParts(url) {
    return Object.fromEntries(URL_PARTS.map((part) => [part, url[part]]));
}

/** @returns {import('./isolate').Services} */
function createWebServices() {
    /** Decoders with an unfinished stream, by the id that the guest assigned. */
    const streamingDecoders = new Map();

    return {
        parseUrl: (input, base) => getUrlParts(new URL(input, base)),
        setUrlPart: (href, part, value) =>
            getUrlParts(Object.assign(new URL(href), { [part]: value })),
        parseQuery: (query) => [...new URLSearchParams(query)],
        formatQuery: (pairs) => String(new URLSearchParams(pairs)),

        atob: (text) => atob(text),
        btoa: (text) => btoa(text),
        // isolated-vm applies the structured clone algorithm to the argument and to the result.
        clone: (value) => value,

        encode: (text) => encoder.encode(text),
        encodeInto(text, capacity) {
            const bytes = new Uint8Array(Math.min(capacity, text.length * 3));
            return { ...encoder.encodeInto(text, bytes), bytes };
        },
        decode: (bytes) => utf8Decoder.decode(bytes),
        resolveEncoding: (label) => new TextDecoder(label).encoding,
        decodeWithOptions(bytes, { id, encoding, fatal, ignoreBOM, stream }) {
            const decoder =
                streamingDecoders.get(id) ?? new TextDecoder(encoding, { fatal, ignoreBOM });
            if (stream) streamingDecoders.set(id, decoder);
            else streamingDecoders.delete(id);
            return decoder.decode(bytes, { stream });
        },
    };
}

module.exports = { createWebServices };
