// Reconstructs a value from the output of guest/serialize.js, so that Node's own formatting can
// print it. A reconstructed value contains only data, and none of the script's code.
'use strict';

const { inspect } = require('node:util');

/** @typedef {import('./guest/serialize').Serialized} Serialized */
/** @typedef {import('./guest/serialize').Shape} Shape */

const noop = () => {};

/**
 * Ignores inherited keys: a script can forge its input, and `valueOf` would return `table` itself.
 * @template T
 * @param {Record<string, T>} table
 * @param {string} key
 */
function getOwnEntry(table, key) {
    if (!Object.hasOwn(table, key)) throw new TypeError('this value cannot be printed');
    return table[key];
}

/**
 * @template {object} T
 * @param {T} object
 * @param {PropertyKey} key
 * @param {unknown} value
 */
function defineHiddenProperty(object, key, value) {
    return Object.defineProperty(object, key, { value, configurable: true, writable: true });
}

/** @type {Record<string, () => Function>} */
const FUNCTION_FACTORIES = {
    Function: () => () => {},
    AsyncFunction: () => async () => {},
    GeneratorFunction: () => function* () {},
    AsyncGeneratorFunction: () => async function* () {},
    class: () => class {},
};

/**
 * Creates an empty value for each kind of shape.
 * @type {Record<Exclude<Shape['kind'], 'iterator' | 'proxy'>, (detail: any) => any>}
 */
const FACTORIES = {
    object: () => ({}),
    array: (length) => Object.assign([], { length }),
    map: () => new Map(),
    set: () => new Set(),
    weakMap: () => new WeakMap(),
    weakSet: () => new WeakSet(),
    copy: (value) => value,
    symbol: (text) => Symbol(text),
    text: (text) => ({ [inspect.custom]: () => text }),

    function({ functionKind, name, parent }) {
        const target = defineHiddenProperty(
            getOwnEntry(FUNCTION_FACTORIES, functionKind)(),
            'name',
            name,
        );
        return parent
            ? Object.setPrototypeOf(target, defineHiddenProperty(class {}, 'name', parent))
            : target;
    },

    error({ name, message, stack }) {
        return defineHiddenProperty(
            defineHiddenProperty(new Error(message), 'name', name),
            'stack',
            stack,
        );
    },
};

/**
 * Gives `target` the class name and Symbol.toStringTag of the original value.
 * @param {object} target
 * @param {Shape} shape
 */
function applyClassName(target, { className, tag }) {
    if (className === null) Object.setPrototypeOf(target, null);
    if (typeof className !== 'string') return;
    if (className === target.constructor.name && tag === undefined) return;

    const constructor = defineHiddenProperty(function () {}, 'name', className);
    Object.setPrototypeOf(constructor.prototype, Object.getPrototypeOf(target));
    if (tag !== undefined) defineHiddenProperty(constructor.prototype, Symbol.toStringTag, tag);
    Object.setPrototypeOf(target, constructor.prototype);
}

/**
 * @param {Serialized} serialized
 * @param {Map<Shape, unknown>} builtValues
 * @returns {any}
 */
function buildValue(serialized, builtValues) {
    if (typeof serialized !== 'object' || serialized === null) return serialized;
    if (builtValues.has(serialized)) return builtValues.get(serialized);

    const { kind, detail, entries = [], properties = [] } = serialized;
    if (kind === 'proxy') return new Proxy(buildValue(detail, builtValues), {});
    if (kind === 'iterator') {
        const items = entries.map(([item]) => buildValue(item, builtValues));
        return detail === 'Set' ? new Set(items).values() : new Map(items.entries()).values();
    }

    const value = getOwnEntry(FACTORIES, kind)(detail);
    builtValues.set(serialized, value);

    if (kind === 'map' || kind === 'set') {
        const add = (kind === 'map' ? value.set : value.add).bind(value);
        for (const [key, item] of entries)
            add(buildValue(key, builtValues), buildValue(item, builtValues));
        // Pad to the original size, so that Node reports the number of omitted entries.
        for (let padding = 0; value.size < detail; padding++) add(padding);
    }
    for (const [key, item, access] of properties) {
        /** @type {PropertyDescriptor} */
        const property = { configurable: true, enumerable: access !== 'hidden' };
        if (access?.includes('get')) property.get = noop;
        if (access?.includes('set')) property.set = noop;
        if (!property.get && !property.set) property.value = buildValue(item, builtValues);
        Object.defineProperty(value, buildValue(key, builtValues), property);
    }
    applyClassName(value, serialized);
    return value;
}

/** @param {Serialized} serialized */
function deserializeValue(serialized) {
    return typeof serialized === 'object' ? buildValue(serialized, new Map()) : serialized;
}

module.exports = { deserializeValue };
