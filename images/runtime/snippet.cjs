// Converts the `code` of run_js and run_js_ephemeral, which has no file name to declare its form,
// to an ES module. Every conversion keeps the line numbers. V8 checks the syntax, so that
// JavaScript needs no parser package.
'use strict';

const vm = require('node:vm');

const { isAsyncFunctionBody, isCommonJs, removeModuleSyntax } = require('./syntax.cjs');

const SUPPORT_PATH = JSON.stringify(require.resolve('./snippet-support.cjs'));
const SCOPE_PATH = JSON.stringify(require.resolve('./commonjs-scope.mjs'));

const OPENING_FENCE = /^(\s*)(?:`{3,}|~{3,})(?:[\w-]*[ \t]*(?=\r?\n))?/;
const CLOSING_FENCE = /(?:`{3,}|~{3,})\s*$/;

/** The comments and import declarations before the first statement. */
const PROLOGUE =
    /^(?:\s+|\/\/.*|\/\*[^]*?\*\/|import\b[^'"`;().]*(['"]).*?\1(?:\s*with\s*\{[^}]*\})?;?)*/;

/** The start of a function without parameters, with the `export` or variable that precedes it. */
const FUNCTION_HEAD = new RegExp(
    String.raw`^(?<binding>(?:export\s+(?:default\s+)?)?(?:(?:const|let|var)\s+(?<variable>[\w$]+)\s*=\s*)?)` +
        String.raw`(?:async\s*)?(?:(?<keyword>function\b)\s*(?<name>[\w$]+)?\s*\(\s*\)|\(\s*\)\s*=>)`,
);
const FINAL_SEMICOLON = /;\s*(?:\/\/.*\s*)*$/;

const COMMONJS_NAMES = ['require', 'module', 'exports', '__dirname', '__filename'];
const COMMONJS_USE =
    /(?<![\w$.])(?:require\s*\(|require\.\w|module\.exports\b|exports\.[\w$]+\s*=|__(?:dir|file)name\b)/;

/** @param {string} source */
function removeFence(source) {
    if (!OPENING_FENCE.test(source)) return source;
    return source.replace(OPENING_FENCE, '$1').replace(CLOSING_FENCE, '');
}

/**
 * Returns whether `source` is valid at the top level of a module, where `return` is not.
 * @param {string} source
 */
function isTopLevelCode(source) {
    try {
        // A Script has no top-level await, but the same text without the keyword is as valid.
        new vm.Script(`{${removeModuleSyntax(source).replace(/\bawait\b(?!\s*:)/g, '')}\n}`);
        return true;
    } catch {
        return false;
    }
}

/**
 * If `body` is only one function without parameters, returns code that also calls it.
 * @param {string} body
 */
function callLoneFunction(body) {
    const head = FUNCTION_HEAD.exec(body)?.groups;
    if (!head) return undefined;
    const definition = body.slice(head.binding.length);
    const expression = removeModuleSyntax(definition).replace(FINAL_SEMICOLON, '');
    // As an expression, a declaration would absorb a following `(...)`. As a method, it cannot.
    const probe = head.keyword
        ? `({${expression.replace(/function\s*[\w$]*/, 'method')}\n})`
        : `0 ? ${expression}\n: 0`;
    if (!isCommonJs(probe)) return undefined;
    const name = head.variable ?? head.name;
    if (name) return `${body}\n;sandpit$printResult(${name});`;
    return `;const sandpit$main = ${definition}\n;sandpit$printResult(sandpit$main);`;
}

/**
 * If `body` is a valid function body, returns code that runs it as one.
 * @param {string} body
 */
function callFunctionBody(body) {
    if (!isAsyncFunctionBody(body.replaceAll('import.meta', 'meta'))) return undefined;
    return `;sandpit$printResult(async () => {${body}\n});`;
}

/**
 * Returns the CommonJS names that `source` mentions but does not declare at its top level.
 * @param {string} source
 */
function findUndeclaredNames(source) {
    const body = removeModuleSyntax(source);
    const importClauses = source.match(/\bimport\b[\w$\s,*{}]+\bfrom\b/g)?.join() ?? '';
    return COMMONJS_NAMES.filter((name) => {
        const word = new RegExp(String.raw`\b${name}\b`);
        if (!word.test(body) || word.test(importClauses)) return false;
        return isAsyncFunctionBody(`let ${name};${body}`);
    });
}

/**
 * @typedef {object} Conversion
 * @property {string} code
 * @property {boolean} isCommonJs
 * @property {boolean} isJavaScript false if V8 rejects the syntax, as it does TypeScript
 */

/**
 * `code` in the result equals `source` if that is an ES module which needs no conversion.
 * @param {string} source without a Markdown fence
 * @returns {Conversion}
 */
function convertSnippet(source) {
    const text = source.replace(/^#!/, '//');
    const prologue = PROLOGUE.exec(text)?.[0] ?? '';
    const body = text.slice(prologue.length);
    let call = callLoneFunction(body);
    const isValidAsIs = !call && isTopLevelCode(body);
    if (!isValidAsIs) call ??= callFunctionBody(body);
    const isJavaScript = isValidAsIs || call !== undefined;
    let code = call ? prologue + call : source;

    const undeclaredNames = COMMONJS_USE.test(body) ? findUndeclaredNames(text) : [];
    const usesCommonJs = undeclaredNames.length > 0;
    // Declarations are hoisted, so adding them at the end shifts no position.
    if (usesCommonJs && isCommonJs(code)) {
        const printResult = `module.require(${SUPPORT_PATH}).printResult`;
        if (call) code += `\nfunction sandpit$printResult(main) { ${printResult}(main); }`;
        return { code, isCommonJs: true, isJavaScript: true };
    }
    if (usesCommonJs) code += `\nimport { ${undeclaredNames.join(', ')} } from ${SCOPE_PATH};`;
    if (call) code += `\nimport { printResult as sandpit$printResult } from ${SUPPORT_PATH};`;
    return { code, isCommonJs: false, isJavaScript };
}

/**
 * Returns the text of an ES module that runs `conversion`. CommonJS is embedded in one, so that a
 * sandbox's entry file keeps the name under which the manager deletes it.
 * @param {Conversion} conversion
 * @param {string} comment a `//# sourceURL` or `//# sourceMappingURL` comment
 */
function formatModule(conversion, comment) {
    const code = `${conversion.code}\n${comment}`;
    if (!conversion.isCommonJs) return code;
    return `import { runCommonJs } from ${SUPPORT_PATH}; runCommonJs(${JSON.stringify(code)});`;
}

module.exports = { convertSnippet, formatModule, removeFence };
