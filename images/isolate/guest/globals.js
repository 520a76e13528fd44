// The global object that every script starts with.
'use strict';

const { console } = require('./console');
const { callHost } = require('./host');
const { TrackedProxy } = require('./serialize');

/**
 * @param {string} name
 * @param {unknown} value
 */
function defineGlobal(name, value) {
    Object.defineProperty(globalThis, name, { value, configurable: true, writable: true });
}

/**
 * Defines the exports `names` of a module as globals. Calls `loadModule` on the first access.
 * @param {() => Record<string, unknown>} loadModule
 * @param {string[]} names
 */
function defineLazyGlobals(loadModule, names) {
    for (const name of names) {
        Object.defineProperty(globalThis, name, {
            configurable: true,
            get() {
                const value = loadModule()[name];
                defineGlobal(name, value);
                return value;
            },
            set(value) {
                defineGlobal(name, value);
            },
        });
    }
}

function installGlobals() {
    // WebAssembly's memory escapes the heap limit. The others run code from a timer or thread.
    Reflect.deleteProperty(globalThis, 'WebAssembly');
    Reflect.deleteProperty(globalThis, 'FinalizationRegistry');
    Reflect.deleteProperty(Atomics, 'waitAsync');

    Error.prepareStackTrace = (error, frames) =>
        Error.prototype.toString.call(error) + callHost('formatStack', frames.map(String));

    defineGlobal('console', console);
    defineGlobal('Proxy', TrackedProxy);
    defineLazyGlobals(() => require('./abort'), ['AbortController', 'AbortSignal']);
    defineLazyGlobals(() => require('./clone'), ['structuredClone']);
    defineLazyGlobals(() => require('./encoding'), ['TextEncoder', 'TextDecoder', 'atob', 'btoa']);
    defineLazyGlobals(() => require('./exception'), ['DOMException']);
    defineLazyGlobals(() => require('./url'), ['URL', 'URLSearchParams']);
}

module.exports = { installGlobals, defineLazyGlobals };
