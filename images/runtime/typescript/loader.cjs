// Makes Node load .ts, .mts and .cts files through the transformer. Node's own type stripping
// rejects enums, namespaces, parameter properties and decorators.
'use strict';

const fs = require('node:fs');
const Module = require('node:module');
const { fileURLToPath, pathToFileURL } = require('node:url');
const { isCommonJs } = require('../syntax.cjs');
const { formatLocation } = require('./position.cjs');
const { Transformer } = require('./transform.cjs');

/** Where the agent links the dependency set of ../package.json. */
const PACKAGE_DIRECTORY = '/.sandpit/state/typescript/';

/**
 * Returns the module format that the file's extension or package.json dictates, if either does.
 * @param {string} filename
 * @param {string | null | undefined} resolvedFormat such as 'module-typescript'
 */
function getDeclaredFormat(filename, resolvedFormat) {
    if (filename.endsWith('.mts') || resolvedFormat?.startsWith('module')) return 'module';
    if (filename.endsWith('.cts') || resolvedFormat?.startsWith('commonjs')) return 'commonjs';
    return undefined;
}

/**
 * Returns the JavaScript and its source map comment. Throws a SyntaxError with its location.
 * @param {Transformer} transformer
 * @param {string} filename
 * @param {string} text
 * @param {import('./transform.cjs').SourceType} sourceType
 */
function compileTypeScript(transformer, filename, text, sourceType) {
    const url = pathToFileURL(filename).href;
    const { code, error, getSourceMap } = transformer.transform(url, text, sourceType);
    if (error) {
        const location = formatLocation(filename, text, error.offset);
        const stack = `SyntaxError: ${error.message}${location}`;
        throw Object.assign(new SyntaxError(error.message), { stack });
    }
    const sourceMap = Buffer.from(JSON.stringify(getSourceMap())).toString('base64');
    return { code, comment: `//# sourceMappingURL=data:application/json;base64,${sourceMap}` };
}

/**
 * @param {Transformer} transformer
 * @param {string} url
 * @param {string | null | undefined} resolvedFormat
 */
function loadTypeScript(transformer, url, resolvedFormat) {
    const filename = fileURLToPath(url);
    const text = fs.readFileSync(filename, 'utf8').replace(/^\uFEFF/, '');
    const format = getDeclaredFormat(filename, resolvedFormat);
    const { code, comment } = compileTypeScript(
        transformer,
        filename,
        text,
        format ?? 'unambiguous',
    );
    return {
        format: format ?? (isCommonJs(code) ? 'commonjs' : 'module'),
        source: `${code}\n${comment}`,
        shortCircuit: true,
    };
}

/** Throws if the transformer's packages are missing or cannot be loaded. */
function loadTransformer() {
    return new Transformer(Module.createRequire(PACKAGE_DIRECTORY));
}

/** @param {Transformer} transformer */
function registerLoadHook(transformer) {
    Module.setSourceMapsSupport(true, { nodeModules: false });
    Module.registerHooks({
        load: (url, context, nextLoad) =>
            /^file:[^?#]*\.[cm]?ts($|[?#])/.test(url)
                ? loadTypeScript(transformer, url, context.format)
                : nextLoad(url, context),
    });
}

module.exports = { compileTypeScript, loadTransformer, registerLoadHook };
