// The script's console. Each method serializes its arguments and calls Node's console.
'use strict';

const { serializeValue, getPrimitiveOptions } = require('./serialize');
const { callHost } = require('./host');

/**
 * Serializes `value` for a format specifier. Specifiers that call methods of `value` are applied
 * here, because functions cannot leave the isolate.
 * @param {string} specifier
 * @param {any} value an object
 */
function serializeForSpecifier(specifier, value) {
    switch (specifier) {
        case '%s': {
            const hasCustomToString = !/\[native code\]/.test(String(value.toString ?? Object));
            return hasCustomToString || typeof value === 'function'
                ? String(value)
                : serializeValue(value);
        }
        case '%d':
            return Number(value);
        case '%i':
        case '%f':
            return String(value);
        case '%j':
            try {
                return serializeValue(JSON.parse(JSON.stringify(value)), {
                    depth: null,
                    maxArrayLength: null,
                });
            } catch {
                return serializeValue(value);
            }
        default:
            return serializeValue(value, { depth: specifier === '%o' ? 4 : 2 });
    }
}

/** @param {unknown[]} args as for util.format */
function serializeArguments(args) {
    const [first] = args;
    const isFormatString = args.length > 1 && typeof first === 'string' && first.includes('%');
    const specifiers = isFormatString
        ? first.match(/%[sdifjoOc%]/g)?.filter((s) => s !== '%%')
        : undefined;
    return args.map((value, index) => {
        if (Object(value) !== value)
            return typeof value === 'symbol' ? serializeValue(value) : value;
        return serializeForSpecifier(specifiers?.[index - 1] ?? '%O', value);
    });
}

/** @type {Record<string, (...args: any[]) => void>} */
const console = {
    assert(condition, ...args) {
        if (!condition) callHost('callConsole', 'assert', false, ...serializeArguments(args));
    },
    dir(value, options) {
        callHost(
            'callConsole',
            'dir',
            serializeValue(value, options),
            serializeValue(getPrimitiveOptions(options)),
        );
    },
    table(rows, columns) {
        callHost(
            'callConsole',
            'table',
            serializeValue(rows, { depth: 3, maxArrayLength: null }),
            serializeValue(columns),
        );
    },
    trace(...args) {
        const error = new Error(callHost('format', ...serializeArguments(args)));
        callHost('callConsole', 'trace', String(error.stack).replace('Error', 'Trace'));
    },
};

for (const method of [
    ...['log', 'info', 'debug', 'warn', 'error', 'dirxml', 'clear'],
    ...['group', 'groupCollapsed', 'groupEnd', 'count', 'countReset', 'time', 'timeLog', 'timeEnd'],
]) {
    console[method] = (...args) =>
        void callHost('callConsole', method, ...serializeArguments(args));
}

module.exports = { console };
