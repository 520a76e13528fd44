// Synchronous calls to the worker's services. Arguments and results are copied.
'use strict';

/** @type {(name: string, ...args: unknown[]) => any} */
let bridge;

/** @type {Record<string, any>} */
const settings = {};

/**
 * @param {typeof bridge} workerBridge
 * @param {object} values
 */
function connectHost(workerBridge, values) {
    bridge = workerBridge;
    Object.assign(settings, values);
}

/**
 * Creates an error from fields sent by the worker, with a stack trace from inside the isolate.
 * @param {{name: string, message: string, code?: string | number}} fields
 * @returns {Error}
 */
function deserializeError({ name, message, code }) {
    const { DOMException, isDomExceptionName } = require('./exception');
    if (isDomExceptionName(name)) return new DOMException(message, name);

    const error = new ([TypeError, RangeError].find((type) => type.name === name) ?? Error)(
        message,
    );
    if (error.name !== name) Object.defineProperty(error, 'name', { value: name, writable: true });
    return code === undefined ? error : Object.assign(error, { code });
}

/**
 * @param {string} service
 * @param {unknown[]} args
 */
function callHost(service, ...args) {
    let result;
    try {
        result = bridge(service, ...args);
    } catch (error) {
        // A stack overflow or an uncloneable value. Drop the stack, which has the worker's frames.
        const { name, message } = /** @type {Error} */ (error);
        result = { error: { name, message } };
    }
    if (typeof result !== 'object') return result;
    if (result.error) throw deserializeError(result.error);
    return result.value;
}

module.exports = { connectHost, callHost, deserializeError, settings };
