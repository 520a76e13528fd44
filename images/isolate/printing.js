// The services that implement a script's console, with Node's own Console on deserialized values.
'use strict';

const { Console } = require('node:console');
const { format, inspect } = require('node:util');
const { deserializeValue } = require('./deserialize');

/** In the order of IsolateLevel. */
const LEVELS = ['log', 'info', 'debug', 'warn', 'error', 'trace'];

/** @typedef {import('./guest/serialize').Serialized} Serialized */

/**
 * @param {(level: number, text: string) => void} writeLog
 * @returns {import('./isolate').Services}
 */
function createConsoleServices(writeLog) {
    let level = 0;
    /** @type {any} */
    const stream = { write: (/** @type {string} */ text) => writeLog(level, text.slice(0, -1)) };
    /** @type {any} */
    const console = new Console({ stdout: stream, ignoreErrors: false, colorMode: false });
    // Node's console.trace would append the worker's stack. The guest sends the script's stack
    // instead.
    console.trace = console.error;

    return {
        callConsole(/** @type {string} */ method, /** @type {Serialized[]} */ ...args) {
            level = Math.max(0, LEVELS.indexOf(method === 'assert' ? 'error' : method));
            console[method](...args.map(deserializeValue));
        },
        format: (/** @type {Serialized[]} */ ...args) => format(...args.map(deserializeValue)),
        inspect: (value, options) => inspect(deserializeValue(value), options),
    };
}

module.exports = { createConsoleServices };
