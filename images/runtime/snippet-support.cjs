// The functions that a converted snippet (snippet.cjs) calls at run time.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { inspect } = require('node:util');

const { isCommonJs } = require('./syntax.cjs');

/** @type {any} the CommonJS loader's underscored members have no declarations */
const Module = require('node:module');

const INSPECT_OPTIONS = { depth: null, maxArrayLength: null, maxStringLength: null };

/**
 * Calls `main`, and prints the value that it returns or resolves to.
 * @param {() => unknown} main
 */
function printResult(main) {
    /** @param {unknown} value */
    const printValue = (value) => {
        if (value === undefined) return;
        console.log(typeof value === 'string' ? value : inspect(value, INSPECT_OPTIONS));
    };
    // An unsettled result has the message and exit code of an unsettled top-level await.
    const failUnsettledScript = () => {
        console.error('Warning: the returned promise is an unsettled top-level await');
        process.exitCode ??= 13;
    };
    const result = Promise.resolve(main());
    process.once('beforeExit', failUnsettledScript);
    void result.finally(() => process.off('beforeExit', failUnsettledScript)).then(printValue);
}

/** Lets `require` load a local CommonJS file although package.json has `"type": "module"`. */
function detectRequiredFormats() {
    const loadFile = Module._extensions['.js'];
    Module._extensions['.js'] = (/** @type {any} */ module, /** @type {string} */ filename) => {
        if (!filename.endsWith('.js') || filename.includes('/node_modules/')) {
            return loadFile(module, filename);
        }
        const source = fs.readFileSync(filename, 'utf8');
        return isCommonJs(source) ? module._compile(source, filename) : loadFile(module, filename);
    };
}

/** Returns the `module` of the entry file, which also becomes `require.main`. */
function createMainModule() {
    const main = new Module('.');
    main.filename = process.argv[1];
    main.path = path.dirname(main.filename);
    main.paths = Module._nodeModulePaths(main.path);
    process.mainModule = main;
    detectRequiredFormats();
    return main;
}

/** @param {string} code */
function runCommonJs(code) {
    const main = createMainModule();
    // Outside a microtask, process.nextTick() callbacks precede promise jobs, as under `node FILE`.
    process.nextTick(() => main._compile(code, main.filename, 'commonjs'));
}

module.exports = { createMainModule, printResult, runCommonJs };
