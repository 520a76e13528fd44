// The guest profile of code mode: adds `tools`, a function for each tool, `callRaw` and `data`.
//
// A tool's function is created on first access, so start-up time does not depend on the tool count.
'use strict';

const { callHost, deserializeError } = require('./host');
const { sendRequest } = require('./requests');
const { NativeProxy } = require('./serialize');

const globals = /** @type {{data?: unknown, tools?: unknown, callRaw?: unknown}} */ (globalThis);

/** Matches wherever JSON may have an integer beyond Number.MAX_SAFE_INTEGER. */
const LONG_INTEGER = /(?:^|[:,[])\s*-?\d{16}/;

/** A timestamp in milliseconds has this many digits, and is often scaled to nanoseconds. */
const ROUND_NUMBER_DIGITS = 13;

/** JSON.stringify prints a number with an exponent from here on, so it cannot pass for an id. */
const MIN_EXPONENTIAL_NUMBER = 1e21;

const { rawJSON } = /** @type {JSON & {rawJSON(text: string): object}} */ (JSON);

/** @type {WeakMap<object, {path: string, pauses: boolean}>} */
const toolsByFunction = new WeakMap();

/**
 * @param {string} _key
 * @param {unknown} value
 * @param {{source?: string}} [context]
 */
function reviveBigInteger(_key, value, { source = '' } = {}) {
    if (typeof value !== 'number' || Number.isSafeInteger(value)) return value;
    if (!/^-?\d+$/.test(source)) return value;
    // JavaScript prints a double up to 1e21 without an exponent. Beyond 64 bits that is no id.
    const isPrintedDouble = Math.abs(value) > 2 ** 64 && String(value) === source;
    return isPrintedDouble ? value : BigInt(source);
}

/**
 * Like JSON.parse, but an integer that a number cannot represent becomes a BigInt.
 * @param {string} text
 */
function parseJson(text) {
    return JSON.parse(text, LONG_INTEGER.test(text) ? reviveBigInteger : undefined);
}

/**
 * A replacer for the objects that JSON.stringify would serialize as `{}`.
 * @param {string} _key
 * @param {unknown} value
 */
function replaceNonJsonObject(_key, value) {
    if (typeof value !== 'object') return value;
    if (value instanceof Error) return { ...value, name: value.name, message: value.message };
    if (value instanceof Map) return Object.fromEntries(value);
    if (value instanceof Set) return [...value];
    if (value instanceof Promise) throw new TypeError('it contains a Promise. Await that first');
    return value;
}

/**
 * The replacer for `value` and `data`. A BigInt becomes a string, which no client rounds.
 * @this {Record<string, unknown>}
 * @param {string} key
 * @param {unknown} value
 */
function replaceInResult(key, value) {
    const isBigInt = typeof value === 'object' && typeof this[key] === 'bigint';
    return isBigInt ? String(this[key]) : replaceNonJsonObject(key, value);
}

/**
 * The replacer for a tool's arguments. Throws on a number that would be sent as another value.
 * @param {string} key
 * @param {unknown} value
 */
function replaceInArguments(key, value) {
    if (typeof value !== 'number') return replaceNonJsonObject(key, value);
    if (!Number.isFinite(value)) throw new TypeError(`"${key}" is ${value}`);
    const magnitude = Math.abs(value);
    if (magnitude <= Number.MAX_SAFE_INTEGER || magnitude >= MIN_EXPONENTIAL_NUMBER) return value;
    if (Number(value.toPrecision(ROUND_NUMBER_DIGITS)) === value) return value;
    throw new TypeError(
        `"${key}" is ${value}, which exceeds the 53-bit precision of a number and may have been ` +
            'rounded. Pass a BigInt, such as 123n or BigInt("123"), with `as any` if its type is number',
    );
}

/**
 * @param {string} label
 * @param {unknown} value
 * @param {(key: string, value: unknown) => unknown} [replacer]
 */
function toJson(label, value, replacer = replaceInResult) {
    try {
        return JSON.stringify(value, replacer);
    } catch (error) {
        const { message } = /** @type {Error} */ (error);
        throw new TypeError(`${label} cannot be sent as JSON: ${message}`, { cause: error });
    }
}

/** Returns `data` as JSON, or undefined if it is not serializable. */
function serializeData() {
    try {
        return toJson('data', globals.data);
    } catch {
        return undefined;
    }
}

/** @param {string} text */
function parseStructuredText(text) {
    if (!/^\s*[[{]/.test(text)) return text;
    try {
        return parseJson(text);
    } catch {
        return text;
    }
}

/**
 * @param {{path: string, pauses: boolean}} tool
 * @param {unknown} input
 * @param {boolean} raw whether to resolve to the whole MCP result
 */
async function callTool({ path, pauses }, input, raw) {
    const params = { path, raw, data: pauses ? serializeData() : undefined };
    const text = toJson(`The input of ${path}`, input, replaceInArguments) ?? 'null';
    const { head, body } = await sendRequest('call', params, text);
    if (head?.isText) return parseStructuredText(body.replace(/^\uFEFF/, ''));

    const value = parseJson(body);
    if (head?.errorMessage === undefined) return value;
    throw Object.defineProperties(
        deserializeError({ name: 'ToolError', message: head.errorMessage }),
        {
            content: { value: value.content },
            structuredContent: { value: value.structuredContent },
        },
    );
}

/**
 * @param {object} toolFunction
 * @param {unknown} input
 */
async function callRaw(toolFunction, input = {}) {
    const tool = toolsByFunction.get(toolFunction);
    if (!tool) throw new TypeError('callRaw takes a tool, as in callRaw(tools.server.name, input)');
    return await callTool(tool, input, true);
}

/**
 * Returns a proxy of `target` with additional members, which `findMember` resolves on first access.
 * @template {object} T
 * @param {T} target
 * @param {(name: string) => unknown} findMember
 * @param {ProxyHandler<T>} [traps]
 */
function addLazyMembers(target, findMember, traps) {
    const cache = new Map();
    /** @param {string | symbol} name */
    const getMember = (name) =>
        typeof name === 'string' ? cache.getOrInsertComputed(name, findMember) : undefined;
    return new NativeProxy(target, {
        get: (_, name, receiver) => getMember(name) ?? Reflect.get(target, name, receiver),
        has: (_, name) => getMember(name) !== undefined || name in target,
        getOwnPropertyDescriptor: (_, name) =>
            getMember(name)
                ? { value: getMember(name), enumerable: true, configurable: true }
                : Reflect.getOwnPropertyDescriptor(target, name),
        ...traps,
    });
}

/**
 * @param {object} target
 * @param {string} prefix empty, or a path and a dot
 */
function createNamespace(target, prefix) {
    return addLazyMembers(target, (name) => resolvePath(prefix + name), {
        ownKeys: () => callHost('listMembers', prefix),
    });
}

/**
 * @param {string} path
 * @returns {object | undefined}
 */
function resolvePath(path) {
    const entry = callHost('lookUpPath', path);
    if (!entry) return undefined;
    if (!entry.callable) return createNamespace({}, `${path}.`);

    const tool = { path, pauses: entry.pauses };
    const invoke = (input = {}) => callTool(tool, input, false);
    const toolFunction = entry.hasMembers ? createNamespace(invoke, `${path}.`) : invoke;
    toolsByFunction.set(toolFunction, tool);
    return toolFunction;
}

/** @param {string} name */
function resolveGlobalFunction(name) {
    const path = callHost('getFunctionPath', name);
    return path && resolvePath(path);
}

// Lets JSON.stringify print a BigInt as the integer that it was parsed from.
Object.defineProperty(BigInt.prototype, 'toJSON', {
    value() {
        return rawJSON(String(this));
    },
    configurable: true,
    writable: true,
});

globals.tools = createNamespace({}, '');
globals.callRaw = callRaw;
Object.setPrototypeOf(
    globalThis,
    addLazyMembers(Object.getPrototypeOf(globalThis), resolveGlobalFunction),
);

/** @type {import('./main').GuestProfile} */
module.exports = {
    initializeGlobals({ data = '{}' }) {
        globals.data = parseJson(data);
    },
    formatResult(value) {
        toJson('data', globals.data); // Throws the error that `getReport` has to ignore.
        if (typeof value === 'function')
            throw new TypeError('The returned value is a function. Call it, and return its result');
        return toJson('The returned value', value);
    },
    getReport: () => ({ data: serializeData() }),
};
