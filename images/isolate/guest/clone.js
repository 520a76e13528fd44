// structuredClone, implemented by copying the value out of the isolate and back.
'use strict';

const { DOMException } = require('./exception');
const { callHost } = require('./host');

/**
 * @param {unknown} value
 * @param {{transfer?: ArrayBuffer[]}} [options]
 */
function structuredClone(value, options) {
    let copy;
    try {
        // Without the array, isolated-vm would pass a function as a callback instead of throwing.
        [copy] = callHost('clone', [value]);
    } catch (error) {
        const isUncloneable =
            error instanceof TypeError && error.message.includes('could not be cloned');
        throw isUncloneable ? new DOMException(error.message, 'DataCloneError') : error;
    }
    for (const buffer of options?.transfer ?? []) buffer.transfer(0);
    return copy;
}

module.exports = { structuredClone };
