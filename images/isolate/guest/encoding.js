// TextEncoder, TextDecoder, atob and btoa.
'use strict';

const { callHost } = require('./host');
const { copyBytes, pickProperties, defineInspector } = require('./interface');

class TextEncoder {
    get encoding() {
        return 'utf-8';
    }

    /** @returns {Uint8Array} */
    encode(text = '') {
        return callHost('encode', `${text}`);
    }

    /**
     * @param {string} text
     * @param {Uint8Array} destination
     */
    encodeInto(text, destination) {
        if (typeof text !== 'string' || !(destination instanceof Uint8Array)) {
            throw new TypeError(
                'encodeInto: source must be a string, and destination a Uint8Array',
            );
        }
        const { read, written, bytes } = callHost('encodeInto', text, destination.length);
        destination.set(bytes.subarray(0, written));
        return { read, written };
    }
}

let lastDecoderId = 0;

class TextDecoder {
    #state;

    /** @param {{fatal?: boolean, ignoreBOM?: boolean}} [options] */
    constructor(label = 'utf-8', options = undefined) {
        this.#state = {
            id: ++lastDecoderId,
            encoding: callHost('resolveEncoding', `${label}`),
            fatal: Boolean(options?.fatal),
            ignoreBOM: Boolean(options?.ignoreBOM),
        };
    }

    get encoding() {
        return this.#state.encoding;
    }

    get fatal() {
        return this.#state.fatal;
    }

    get ignoreBOM() {
        return this.#state.ignoreBOM;
    }

    /**
     * @param {unknown} input
     * @param {{stream?: boolean}} [options]
     * @returns {string}
     */
    decode(input = new Uint8Array(), options = undefined) {
        const bytes = copyBytes(input);
        if (!bytes)
            throw new TypeError(
                'decode: input must be an ArrayBuffer, a typed array or a DataView',
            );
        return callHost('decodeWithOptions', bytes, {
            ...this.#state,
            stream: Boolean(options?.stream),
        });
    }
}

/** @param {string} text */
function atob(text) {
    return callHost('atob', `${text}`);
}

/** @param {string} text */
function btoa(text) {
    return callHost('btoa', `${text}`);
}

defineInspector(TextEncoder, (encoder) => pickProperties(encoder, ['encoding']));
defineInspector(TextDecoder, (decoder) =>
    pickProperties(decoder, ['encoding', 'fatal', 'ignoreBOM']),
);

module.exports = { TextEncoder, TextDecoder, atob, btoa };
