// One V8 isolate that contains the modules of guest/. This is the only file that uses isolated-vm.
//
// Every call in either direction is synchronous and copies its values, so a script never holds a
// handle to an object outside its isolate.
//
// isolated-vm documents its snapshots as unstable, so guest modules use V8's code cache instead.
// EAGER_MODULES are loaded when the isolate is created, and the others on first use.
'use strict';

const { readFileSync } = require('node:fs');
const path = require('node:path');
const ivm = require('isolated-vm');

const GUEST_FILENAME = 'sandpit';
const EAGER_MODULES = ['boot', 'host', 'globals', 'console', 'serialize', 'main'];

/**
 * V8 compiles a function on its first call. A module's code cache is therefore regenerated after
 * each of its first uses, to include the functions that scripts call. It contains bytecode and no
 * values.
 */
const CACHE_REFRESH_COUNT = 4;

/** @typedef {Record<string, (...args: any[]) => unknown>} Services */
/**
 * @typedef {{source: string, useCount: number, cachedData?: ivm.ExternalCopy<ArrayBuffer>}}
 *   CachedModule
 */
/** @typedef {ivm.Script} Script */

/** @type {Map<string, CachedModule>} */
const cachedModules = new Map();

/**
 * Returns the source of a function expression that evaluates the guest module `name`.
 * @param {string} name
 */
function readFactorySource(name) {
    if (!/^[a-z-]+$/.test(name)) throw new Error(`invalid guest module name "${name}"`);
    const text = readFileSync(path.join(__dirname, 'guest', `${name}.js`), 'utf8');
    return `(function (module, require) {${text}\n})`;
}

/**
 * Returns the source of a function expression that initializes an isolate for `profile`.
 * @param {string} profile
 */
function buildBootSource(profile) {
    const factories = [...EAGER_MODULES, profile].map(
        (name) => `"${name}": ${readFactorySource(name)}`,
    );
    return `(function (bridge, load, settings) {
    const factories = {__proto__: null, ${factories.join(',')}}, boot = {};
    factories.boot(boot);
    return boot.exports(factories, bridge, load, "${profile}", settings);
  })`;
}

/**
 * @param {string} key
 * @param {() => string} getSource
 */
function getCachedModule(key, getSource) {
    return cachedModules.getOrInsertComputed(key, () => ({ source: getSource(), useCount: 0 }));
}

/**
 * Returns the callback through which the guest calls `services`. Errors are returned as data, so
 * that no worker stack trace enters the isolate. Primitives are returned unwrapped, which is
 * faster.
 * @param {Services} services
 */
function createBridge(services) {
    return new ivm.Callback((/** @type {string} */ name, /** @type {unknown[]} */ ...args) => {
        try {
            const value = services[name](...args);
            return typeof value === 'object' ? { value } : value;
        } catch (error) {
            const { name, message, code } = /** @type {NodeJS.ErrnoException} */ (error);
            return { error: { name, message, code } };
        }
    });
}

/** @param {ArrayBuffer} bytes */
function transferBuffer(bytes) {
    const copy = new ivm.ExternalCopy(bytes, { transferOut: true });
    return copy.copyInto({ transferIn: true, release: true });
}

class Isolate {
    #isolate;
    #context;
    #dispatch;
    /** @type {CachedModule[]} */
    #modulesToCache = [];

    /**
     * @param {number} heapMb
     * @param {string} profile the guest module that installs the script's globals
     * @param {Services} services the functions that guest modules may call
     * @param {object} settings the values that guest modules may read
     */
    constructor(heapMb, profile, services, settings) {
        this.#isolate = new ivm.Isolate({ memoryLimit: heapMb });
        this.#context = this.#isolate.createContextSync();
        const boot = getCachedModule(`boot ${profile}`, () => buildBootSource(profile));

        const load = new ivm.Callback((/** @type {string} */ name) =>
            this.#evaluateModule(getCachedModule(name, () => readFactorySource(name))).derefInto({
                release: true,
            }),
        );
        this.#dispatch = this.#evaluateModule(boot).applySync(
            undefined,
            [createBridge(services), load, JSON.stringify(settings)],
            { result: { reference: true } },
        );
    }

    /** @param {CachedModule} cachedModule */
    #evaluateModule(cachedModule) {
        if (cachedModule.useCount++ < CACHE_REFRESH_COUNT) this.#modulesToCache.push(cachedModule);
        return this.#isolate
            .compileScriptSync(cachedModule.source, {
                filename: GUEST_FILENAME,
                cachedData: cachedModule.cachedData,
            })
            .runSync(this.#context, { reference: true });
    }

    /**
     * Throws V8's SyntaxError, whose message ends in `[filename:line:column]`.
     * @param {string} source
     * @param {string} filename
     */
    compile(source, filename) {
        return this.#isolate.compileScriptSync(source, { filename });
    }

    /**
     * Calls the function that `script` evaluates to. Like `deliverReply`, it returns when the
     * microtask queue is empty, and throws on an unhandled rejection or when the heap is full.
     * @param {Script} script
     * @param {unknown} input
     */
    startScript(script, input) {
        const body = script.runSync(this.#context, { reference: true });
        this.#dispatch.applySync(undefined, [
            'startScript',
            body.derefInto(),
            JSON.stringify(input),
        ]);
    }

    /**
     * Passes the reply to request `id` to the script. Takes ownership of `body`.
     * @param {number} id
     * @param {boolean} failed
     * @param {unknown} head
     * @param {ArrayBuffer | string} body
     */
    deliverReply(id, failed, head, body) {
        const content = typeof body === 'string' ? body : transferBuffer(body);
        this.#dispatch.applySync(undefined, [
            'deliverReply',
            id,
            failed,
            JSON.stringify(head),
            content,
        ]);
    }

    /**
     * Returns the profile's additional outcome fields, as JSON.
     * @returns {unknown}
     */
    getReport() {
        return this.#dispatch.applySync(undefined, ['getReport']);
    }

    get isOutOfMemory() {
        return this.#isolate.isDisposed;
    }

    dispose() {
        if (this.#isolate.isDisposed) return;
        for (const cachedModule of this.#modulesToCache) {
            const options = { filename: GUEST_FILENAME, produceCachedData: true };
            /** @type {ivm.Script & ivm.CachedDataResult} */
            const script = this.#isolate.compileScriptSync(cachedModule.source, options);
            cachedModule.cachedData = script.cachedData;
        }
        this.#isolate.dispose();
    }
}

/**
 * Describes an unhandled rejection from `startScript` or `deliverReply`, without the worker's
 * frames.
 * @param {unknown} thrown
 */
function describeRejection(thrown) {
    if (thrown instanceof Error && !thrown.message.includes('within isolated-vm')) {
        const [guestStack] = String(thrown.stack).split(/\n +at \(<isolated-vm boundary>\)/);
        const text = guestStack.includes(__dirname) ? String(thrown) : guestStack;
        return { name: thrown.name, message: thrown.message, text };
    }
    // isolated-vm discards the contents of a thrown object that is not an Error.
    const message = thrown instanceof Error ? 'an object that is not an Error' : String(thrown);
    return { name: 'Error', message, text: message };
}

module.exports.Isolate = Isolate;
module.exports.describeRejection = describeRejection;
