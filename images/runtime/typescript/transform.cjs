// The TypeScript transformer of isolates and containers: oxc, with namespaces.cjs for the namespace
// semantics that oxc lacks. It does not check types.
'use strict';

const { readFileSync } = require('node:fs');
const { qualifyNamespaceExports } = require('./namespaces.cjs');

/**
 * @typedef {object} TransformResult
 * @property {string} code
 * @property {() => import('node:module').SourceMapPayload} getSourceMap computed on demand
 * @property {{message: string, offset: number}} [error] the first syntax error; `code` is then
 *   invalid
 */
/** @typedef {'script' | 'module' | 'commonjs' | 'unambiguous'} SourceType */

const NAMESPACE_DECLARATION = /\b(?:namespace|module)\s+[\p{ID_Continue}$.]+\s*\{/u;
const EMPTY_EXPORT = /\bexport\s*\{\s*\}/;

/** TS1108. CommonJS and snippets may return at the top level, and V8 rejects it elsewhere. */
const RETURN_OUTSIDE_FUNCTION = '1108';

/**
 * Adds `prefix`, which must end with a newline, before `result.code`, and shifts the source map.
 * @param {TransformResult} result
 * @param {string} prefix
 * @returns {TransformResult}
 */
function prependLines(result, prefix) {
    function getSourceMap() {
        const map = result.getSourceMap();
        return { ...map, mappings: ';'.repeat(prefix.split('\n').length - 1) + map.mappings };
    }
    return { ...result, code: prefix + result.code, getSourceMap };
}

/**
 * Returns the first error in `errors`, with a UTF-16 offset into `source`.
 * @param {import('oxc-transform').OxcError[]} errors
 * @param {string} source
 */
function findSyntaxError(errors, source) {
    const error = errors.find(
        ({ severity, code }) => severity === 'Error' && code?.name !== RETURN_OUTSIDE_FUNCTION,
    );
    if (!error) return undefined;
    // Labels have UTF-8 offsets. The last label in the text marks the error; the others are
    // context.
    const byteOffset = Math.max(0, ...error.labels.map((label) => label.start));
    const offset = Buffer.from(source).toString('utf8', 0, byteOffset).length;
    return { message: error.message, offset };
}

class Transformer {
    #require;
    /** @type {typeof import('oxc-transform')} */
    #oxc;

    /** @param {NodeJS.Require} requirePackage resolves the dependencies in ../package.json */
    constructor(requirePackage) {
        this.#require = requirePackage;
        this.#oxc = requirePackage('oxc-transform');
    }

    /**
     * @param {string} filename for the source map
     * @param {string} source
     * @param {SourceType} sourceType
     * @returns {TransformResult}
     */
    transform(filename, source, sourceType) {
        const result = this.#compile(filename, source, sourceType);
        if (result.error || !NAMESPACE_DECLARATION.test(source)) return result;

        /** @type {typeof import('oxc-parser')} */
        const { parseSync } = this.#require('oxc-parser');
        const { program } = parseSync(filename, source, { lang: 'ts', sourceType });
        const qualified = qualifyNamespaceExports(source, program);
        return qualified === source ? result : this.#compile(filename, qualified, sourceType);
    }

    /**
     * Returns whether `source` is valid TypeScript and invalid JavaScript.
     * @param {string} source
     * @param {SourceType} sourceType
     */
    isTypeScriptOnly(source, sourceType) {
        /** @param {'js' | 'ts'} lang */
        const isValid = (lang) =>
            !findSyntaxError(this.#oxc.transformSync('', source, { lang, sourceType }).errors, '');
        return isValid('ts') && !isValid('js');
    }

    /**
     * @param {string} filename
     * @param {string} source
     * @param {SourceType} sourceType
     * @returns {TransformResult}
     */
    #compile(filename, source, sourceType) {
        /** @param {boolean} sourcemap */
        const runOxc = (sourcemap) =>
            this.#oxc.transformSync(filename, source, {
                lang: 'ts',
                sourceType,
                sourcemap,
                decorator: { lower: true },
                helpers: { mode: /** @type {import('oxc-transform').HelperMode} */ ('External') },
            });

        const { code, errors, helpersUsed } = runOxc(false);
        const result = {
            // oxc appends `export {}` when it has removed every import and export, which would turn
            // CommonJS with an `import type` into an ES module.
            code:
                code.endsWith('export {};\n') && !EMPTY_EXPORT.test(source)
                    ? code.slice(0, -'export {};\n'.length)
                    : code,
            getSourceMap: () => /** @type {any} */ (runOxc(true).map),
            error: findSyntaxError(errors, source),
        };
        const helperNames = Object.keys(helpersUsed);
        if (helperNames.length === 0) return result;

        // A hashbang and a directive are valid only at the start of the code.
        result.code = result.code.replace(/^#!/, '//');
        const directive = /^"use strict";$/m.test(code) ? '"use strict";' : '';
        return prependLines(result, directive + this.#bundleHelpers(helperNames));
    }

    /**
     * Returns code that defines `babelHelpers`, the object through which lowered decorators call
     * the helpers in `names`. The helpers are inlined because an isolate cannot load modules.
     * @param {string[]} names
     */
    #bundleHelpers(names) {
        /** @type {Map<string, string>} in dependency order */
        const definitions = new Map();
        /** @param {string} name */
        const addHelper = (name) => {
            if (!definitions.has(name)) {
                const path = this.#require.resolve(`@oxc-project/runtime/helpers/${name}`);
                const body = readFileSync(path, 'utf8').replace(
                    /\brequire\("\.\/(\w+)\.js"\)/g,
                    (_, dependency) => addHelper(dependency),
                );
                const factory = `(module) => {${body}\nreturn module.exports}`;
                definitions.set(name, `babelHelpers.${name} = (${factory})({});\n`);
            }
            return `babelHelpers.${name}`;
        };
        names.forEach(addHelper);
        return `const babelHelpers = {};\n${[...definitions.values()].join('')}`;
    }
}

module.exports.Transformer = Transformer;
module.exports.prependLines = prependLines;
