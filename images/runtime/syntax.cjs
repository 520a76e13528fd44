// Syntax checks that use V8's parser, and do not run the code.
'use strict';

const vm = require('node:vm');

/** An import declaration, or an export declaration with `from`. */
const MODULE_REQUEST =
    /\b(?:import|export)\s*(?!type\b)(?:[\w$\s,*{}]+from\s*)?(['"]).*?\1(?:\s*with\s*\{[^}]*\})?/g;

/** @param {string} source */
function isCommonJs(source) {
    try {
        vm.compileFunction(source.replace(/^#!.*/, ''));
        return true;
    } catch {
        return false;
    }
}

/** @param {string} body */
function isAsyncFunctionBody(body) {
    return isCommonJs(`(async () => {${body}\n})`);
}

/**
 * Node cannot parse an ES module without running it, so the checks compile this approximation.
 * @param {string} source
 */
function removeModuleSyntax(source) {
    return source
        .replace(/^#!.*/, '')
        .replace(MODULE_REQUEST, '')
        .replace(/\bexport\s*(?:\{[\w$\s,]*\}|default\b(?=\s*(?:async\s+)?\w+\s+\w))/g, '')
        .replace(/\bexport\s+(default\b)?/g, (_, isDefault) => (isDefault ? '_ =' : ''))
        .replaceAll('import.meta', 'meta');
}

/**
 * After a false negative, the transformer's parser decides.
 * @param {string} source
 */
function isLikelyEsModule(source) {
    return isAsyncFunctionBody(removeModuleSyntax(source));
}

module.exports = { isAsyncFunctionBody, isCommonJs, isLikelyEsModule, removeModuleSyntax };
