// Gives a value to a script that does not end with `return`, as a REPL does: the value of its last
// expression, or the result of the function that it only defines.
//
// The script passes that value to the callback in `arguments[0]`. It does not return the value,
// because a return would await it, and would abort the script's pending requests.
'use strict';

/** @typedef {Record<string, any>} Node an ESTree node */
/** @typedef {{offset: number, text: string}} Insertion */

/** Recognizes the usual script without parsing it. The braces in the last line must balance. */
const ENDS_WITH_RETURN = /[\n;][\t ]*return\b(?:[^\n{}]|\{[^\n{}]*\})*\n\}\);?\n?$/;
const TAIL_LENGTH = 500;
const STARTS_WITH_FUNCTION = /^.*\n\s*\(?(?:async\b|function\b|\(\) *=>)/;

const FUNCTION_TYPES = new Set([
    'ArrowFunctionExpression',
    'FunctionDeclaration',
    'FunctionExpression',
]);
const ASSIGNMENT_TYPES = new Set(['AssignmentExpression', 'UpdateExpression']);

/** Longer code is mostly data, whose syntax tree would take much time and memory. */
const MAX_PARSED_LENGTH = 128 * 1024;

/** The script defines a function that cannot be called for it. The message says what to change. */
class UncalledFunctionError extends Error {}

/**
 * Yields `root` and its descendants.
 * @param {Node} root
 * @param {(node: Node) => boolean} [isSkipped] excludes a node and its descendants
 */
function* walkNodes(root, isSkipped) {
    const pending = [root];
    for (let node = pending.pop(); node; node = pending.pop()) {
        if (isSkipped?.(node)) continue;
        yield node;
        for (const child of Object.values(node)) {
            if (typeof child === 'object' && child !== null) pending.push(child);
        }
    }
}

/** @param {Node} node */
function isFunction(node) {
    return FUNCTION_TYPES.has(node.type);
}

/** @param {Node} definition */
function needsArguments({ params }) {
    return params.length > 0 && !['AssignmentPattern', 'RestElement'].includes(params[0].type);
}

/**
 * Returns the functions that `statements` declare, by name.
 * @param {Node[]} statements
 * @returns {Map<string, Node>}
 */
function getDeclaredFunctions(statements) {
    const functions = new Map();
    for (const statement of statements) {
        if (isFunction(statement)) functions.set(statement.id.name, statement);
        for (const { id, init } of statement.declarations ?? []) {
            if (id.name && init && isFunction(init)) functions.set(id.name, init);
        }
    }
    return functions;
}

/**
 * Returns the names in `functions` that nothing outside their own definition refers to.
 * @param {Node[]} statements
 * @param {Map<string, Node>} functions
 */
function findUnusedFunctions(statements, functions) {
    const unused = new Set(functions.keys());
    const declaredIds = new Set(
        statements.flatMap(({ declarations = [] }) => declarations).map(({ id }) => id),
    );
    for (const node of walkNodes(statements, (node) => declaredIds.has(node))) {
        const definition = node.type === 'Identifier' && functions.get(node.name);
        if (definition && (node.start < definition.start || node.start >= definition.end))
            unused.delete(node.name);
    }
    return [...unused];
}

/**
 * Returns whether `statement` declares a name without awaiting anything.
 * @param {Node} statement
 */
function isPlainDeclaration(statement) {
    if (statement.directive !== undefined) return true;
    if (!statement.type.endsWith('Declaration')) return false;
    return !walkNodes(statement, isFunction).some(({ type }) => type === 'AwaitExpression');
}

/**
 * Returns the name of the function that `statements` define in order to be run, if there is one.
 * @param {Node[]} statements
 * @param {Map<string, Node>} functions
 */
function findEntryPoint(statements, functions) {
    const unused = findUnusedFunctions(statements, functions);
    const candidates = unused.includes('main')
        ? ['main']
        : statements.every(isPlainDeclaration)
          ? unused
          : [];
    if (candidates.length === 0) return undefined;

    const [name] = candidates;
    if (candidates.length === 1 && !needsArguments(functions.get(name) ?? {})) return name;
    throw new UncalledFunctionError(
        `the code defines ${candidates.join(' and ')} but makes no call, so none of it ran. ` +
            `End it with a call, such as: return await ${name}(...)`,
    );
}

/**
 * @param {Node} statement the script's last
 * @param {Map<string, Node>} functions
 * @param {boolean} endsWithSemicolon
 * @returns {Insertion[]}
 */
function completeExpression({ start, end, expression }, functions, endsWithSemicolon) {
    if (ASSIGNMENT_TYPES.has(expression.type)) return [];
    const definition = isFunction(expression)
        ? expression
        : expression.type === 'Identifier' && functions.get(expression.name);
    if (definition && needsArguments(definition)) {
        throw new UncalledFunctionError(
            'the code ends with a function that takes parameters and is never called, so none of ' +
                "it ran. Send the function's body alone, or call it and return the result",
        );
    }
    return [
        { offset: start, text: definition ? 'return (' : 'arguments[0]((' },
        { offset: endsWithSemicolon ? end - 1 : end, text: definition ? ')()' : '))' },
    ];
}

/**
 * Returns the text to insert into `code`, in order of offset. No insertion has a line break.
 * @param {string} code valid JavaScript, whose last statement is the script's wrapper function
 * @returns {Insertion[]}
 */
function planCompletion(code) {
    if (ENDS_WITH_RETURN.test(code.slice(-TAIL_LENGTH))) return [];
    if (code.length > MAX_PARSED_LENGTH && !STARTS_WITH_FUNCTION.test(code)) return [];

    const { parseSync } = require('oxc-parser');
    const options = /** @type {const} */ ({ sourceType: 'script', preserveParens: false });
    /** @type {Node | undefined} */
    const wrapper = parseSync('script.js', code, options).program.body.at(-1);
    /** @type {Node[]} */
    const body = wrapper?.expression?.body?.body ?? [];
    const statements = body.filter(({ type }) => type !== 'EmptyStatement');
    const last = statements.at(-1);
    if (!last || last.type === 'ReturnStatement') return [];

    const functions = getDeclaredFunctions(statements);
    if (last.type === 'ExpressionStatement')
        return completeExpression(last, functions, code[last.end - 1] === ';');
    const name = findEntryPoint(statements, functions);
    return name ? [{ offset: last.end, text: `;return ${name}()` }] : [];
}

module.exports = { UncalledFunctionError, planCompletion };
