// DOMException, with the names that can arise in an isolate.
'use strict';

const CODES = new Map([
    ['InvalidCharacterError', 5],
    ['NotFoundError', 8],
    ['NotSupportedError', 9],
    ['InvalidStateError', 11],
    ['NetworkError', 19],
    ['AbortError', 20],
    ['TimeoutError', 23],
    ['DataCloneError', 25],
]);

class DOMException extends Error {
    constructor(message = '', name = 'Error') {
        super(message);
        Object.defineProperty(this, 'name', { value: String(name), configurable: true });
        // V8 formatted the first line of the stack before `name` was set.
        Error.captureStackTrace(this, new.target);
    }

    get code() {
        return CODES.get(this.name) ?? 0;
    }
}

/** @param {string} name */
function isDomExceptionName(name) {
    return CODES.has(name);
}

module.exports = { DOMException, isDomExceptionName };
