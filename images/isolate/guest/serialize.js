// Serializes any value as plain data, which ../deserialize.js reconstructs for Node to print. It
// calls no getter, and traverses only the part of the value that will be printed.
'use strict';

const { callHost } = require('./host');

/**
 * @typedef {object} Shape
 * @property {'object' | 'array' | 'map' | 'set' | 'weakMap' | 'weakSet' | 'iterator' | 'function'
 *   | 'error' | 'symbol' | 'copy' | 'text' | 'proxy'} kind
 * @property {any} [detail] the argument of the kind's factory, or a proxy's target
 * @property {string | null} [className] null without a prototype
 * @property {string} [tag]
 * @property {[Serialized, Serialized?][]} [entries]
 * @property {[key: Serialized, value: Serialized, access?: string][]} [properties]
 */
/** @typedef {Shape | string | number | bigint | boolean | null | undefined} Serialized */
/** @typedef {{depth?: number | null, maxArrayLength?: number | null}} Limits as in util.inspect */

const INSPECT_CUSTOM = Symbol.for('nodejs.util.inspect.custom');

/** Longer arrays are not scanned for non-index properties. */
const MAX_SCANNED_LENGTH = 10_000;

const NativeProxy = Proxy;

/** @type {WeakMap<object, object>} */
const proxyTargets = new WeakMap();

/**
 * The `Proxy` that scripts see. Node prints a proxy's target without running its traps, and
 * JavaScript can find that target only by recording it at construction.
 */
const TrackedProxy = new NativeProxy(NativeProxy, {
    construct(_, [target, handler]) {
        const proxy = new NativeProxy(target, handler);
        proxyTargets.set(proxy, target);
        return proxy;
    },
});

NativeProxy.revocable = new NativeProxy(NativeProxy.revocable, {
    apply(createRevocable, _, [target, handler]) {
        const result = createRevocable(target, handler);
        proxyTargets.set(result.proxy, target);
        return result;
    },
});

/**
 * Returns whether `method` accepts `value` as `this`. Inheriting the prototype does not pass this
 * check.
 * @param {Function} method
 * @param {unknown} value
 */
function isValidReceiver(method, value) {
    try {
        method.call(value);
        return true;
    } catch {
        return false;
    }
}

/** @param {any} value */
function getClassName(value) {
    for (
        let prototype = Object.getPrototypeOf(value);
        prototype;
        prototype = Object.getPrototypeOf(prototype)
    ) {
        const name = Object.getOwnPropertyDescriptor(prototype, 'constructor')?.value?.name;
        if (name) return String(name);
    }
    return null;
}

/** @param {Function} value */
function getFunctionDetail(value) {
    const isClass = /^class[\s{]/.test(Function.prototype.toString.call(value));
    const tag = /** @type {any} */ (value)[Symbol.toStringTag];
    return {
        functionKind: isClass
            ? 'class'
            : /^(Async)?(Generator)?Function$/.test(tag)
              ? tag
              : 'Function',
        name: typeof value.name === 'string' ? value.name : '',
        parent: isClass ? String(Object.getPrototypeOf(value)?.name ?? '') : '',
    };
}

/**
 * Returns the remaining items of a Map or Set iterator. That consumes it, so `next` replays the
 * items.
 * @param {IterableIterator<unknown>} iterator
 */
function peekItems(iterator) {
    const items = [...iterator];
    const replay = items.values();
    Object.defineProperty(iterator, 'next', { value: () => replay.next(), configurable: true });
    return items;
}

/**
 * @param {any} value an object or function
 * @returns {Shape} without its contents
 */
function getShape(value) {
    if (typeof value === 'function') return { kind: 'function', detail: getFunctionDetail(value) };

    const className = getClassName(value);
    const tag =
        typeof value[Symbol.toStringTag] === 'string' ? value[Symbol.toStringTag] : undefined;
    /** @type {(kind: Shape['kind'], detail?: unknown) => Shape} */
    const createShape = (kind, detail) => ({ kind, detail, className, tag });

    if (Array.isArray(value)) return createShape('array', value.length);
    if (className === 'Object' && tag === undefined) return { kind: 'object' };
    if (value instanceof Error) {
        const [name, message] = [String(value.name), String(value.message)];
        return createShape('error', { name, message, stack: String(value.stack ?? '') });
    }
    if (value instanceof Map && isValidReceiver(Map.prototype.has, value))
        return createShape('map', value.size);
    if (value instanceof Set && isValidReceiver(Set.prototype.has, value))
        return createShape('set', value.size);
    if (value instanceof WeakMap) return createShape('weakMap');
    if (value instanceof WeakSet) return createShape('weakSet');
    // V8 exposes a promise's state only to its embedder.
    if (value instanceof Promise) return { kind: 'text', detail: `${className} { <unknown> }` };
    if (/^(Map|Set) Iterator$/.test(tag) && Object.isExtensible(value)) {
        return { kind: 'iterator', detail: tag.slice(0, 3) };
    }

    const isCloneable =
        ArrayBuffer.isView(value) ||
        (value instanceof ArrayBuffer && !value.detached) ||
        (value instanceof RegExp && Object.hasOwn(value, 'lastIndex')) ||
        [Date, Number, String, Boolean, BigInt].some(
            (type) => value instanceof type && isValidReceiver(type.prototype.valueOf, value),
        );
    return isCloneable ? createShape('copy', value) : createShape('object');
}

/**
 * Returns the keys that Node would print, with at most `maxItems` of an array's indices.
 * @param {any} value
 * @param {number} maxItems
 * @returns {(string | symbol)[]}
 */
function getPrintedKeys(value, maxItems) {
    if (ArrayBuffer.isView(value) || value instanceof String) return [];
    if (Array.isArray(value) && value.length > Math.max(maxItems, MAX_SCANNED_LENGTH)) {
        const first = Array.from({ length: maxItems }, (_, index) => String(index));
        if (first.every((key) => key in value)) return first;
    }
    const keys = Reflect.ownKeys(value).filter((key) =>
        Object.prototype.propertyIsEnumerable.call(value, key),
    );
    if (!Array.isArray(value)) return keys;
    return keys.filter(
        (key, index) => index < maxItems || typeof key !== 'string' || !/^\d+$/.test(key),
    );
}

/**
 * @param {any} value
 * @param {number} depth the number of remaining levels to print
 * @param {number} maxItems
 * @param {Map<unknown, Shape>} ancestors
 * @returns {Serialized}
 */
function serializeObjectGraph(value, depth, maxItems, ancestors) {
    if (typeof value === 'symbol') return { kind: 'symbol', detail: value.description };
    if (Object(value) !== value) return value;
    if (ancestors.has(value)) return ancestors.get(value);

    const target = proxyTargets.get(value);
    if (target) {
        // Array.isArray throws for a revoked proxy, and runs no trap.
        if (!isValidReceiver(() => Array.isArray(value), value))
            return { kind: 'text', detail: '<Revoked Proxy>' };
        return { kind: 'proxy', detail: serializeObjectGraph(target, depth, maxItems, ancestors) };
    }

    if (typeof value[INSPECT_CUSTOM] === 'function' && value.constructor?.prototype !== value) {
        const replacement = value[INSPECT_CUSTOM](depth, { depth, stylize: String }, inspect);
        if (typeof replacement === 'string') return { kind: 'text', detail: replacement };
        if (replacement !== value)
            return serializeObjectGraph(replacement, depth, maxItems, ancestors);
    }

    const shape = getShape(value);
    if (shape.kind === 'text') return shape;

    // Beyond the depth limit, Node checks only whether the value is empty.
    const count = depth < 0 ? 1 : maxItems;
    /** @param {unknown} item */
    const serializeChild = (item) =>
        depth < 0 ? undefined : serializeObjectGraph(item, depth - 1, maxItems, ancestors);
    ancestors.set(value, shape);

    if (shape.kind === 'iterator')
        shape.entries = peekItems(value).map((item) => [serializeChild(item)]);
    if (shape.kind === 'map' || shape.kind === 'set') {
        shape.entries = [];
        for (const [key, item] of (shape.kind === 'map' ? Map : Set).prototype.entries.call(
            value,
        )) {
            if (shape.entries.length === count) break;
            shape.entries.push(
                shape.kind === 'map'
                    ? [serializeChild(key), serializeChild(item)]
                    : [serializeChild(key)],
            );
        }
    }

    const keys = getPrintedKeys(value, count);
    if (shape.kind === 'error') {
        keys.push(...['cause', 'errors'].filter((key) => key in value && !keys.includes(key)));
    }
    shape.properties = keys.map((key) => {
        const {
            value: item,
            get,
            set,
            enumerable,
        } = Object.getOwnPropertyDescriptor(value, key) ?? {};
        const name = serializeObjectGraph(key, 0, 0, ancestors);
        if (get || set) return [name, undefined, `${get ? 'get' : ''}${set ? 'set' : ''}`];
        return enumerable ? [name, serializeChild(item)] : [name, serializeChild(item), 'hidden'];
    });

    ancestors.delete(value);
    return shape;
}

/**
 * @param {unknown} value
 * @param {Limits} [limits]
 */
function serializeValue(value, { depth = 2, maxArrayLength = 100 } = {}) {
    // Node reads one item more than it prints, to choose the alignment.
    return serializeObjectGraph(
        value,
        depth ?? Infinity,
        (maxArrayLength ?? Infinity) + 1,
        new Map(),
    );
}

/**
 * Returns the util.inspect options that can be copied out of the isolate.
 * @param {object} [options]
 */
function getPrimitiveOptions(options) {
    const entries = Object.entries(options ?? {});
    return Object.fromEntries(entries.filter(([, value]) => Object(value) !== value));
}

/**
 * Calls Node's util.inspect in the worker.
 * @param {unknown} value
 * @param {Limits & Record<string, unknown>} [options]
 * @returns {string}
 */
function inspect(value, options) {
    return callHost('inspect', serializeValue(value, options), getPrimitiveOptions(options));
}

module.exports = {
    INSPECT_CUSTOM,
    NativeProxy,
    TrackedProxy,
    serializeValue,
    inspect,
    getPrimitiveOptions,
};
