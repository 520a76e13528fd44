// Detects the language of an entry file, and prepares Node to run it. The TypeScript transformer is
// loaded only for a script that needs it.
'use strict';

const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');
const { pathToFileURL } = require('node:url');

const { convertSnippet, formatModule, removeFence } = require('./snippet.cjs');
const { isCommonJs, isLikelyEsModule } = require('./syntax.cjs');

/**
 * @typedef {'named' | 'javascript' | 'unknown' | 'snippet'} EntryKind what the file name says
 *   about the language: everything; JavaScript, but not the module format; nothing; nothing, and
 *   the content may have any form that snippet.cjs accepts
 * @typedef {'javascript' | 'module' | 'typescript' | 'maybe-typescript' | 'unsupported'} Language
 *   `module` is an ES module that this Node would not detect. `typescript` includes JavaScript that
 *   imports TypeScript. `unsupported` is TypeScript on a Node that is too old for it.
 */

/** The agent omits files with this prefix (its ENTRY_PREFIX) from the list of changed files. */
const HIDDEN_PREFIX = '.sandpit-run-';

const TYPESCRIPT_FILE = /\.[cm]?ts$/;
const IMPORT_SPECIFIER = /\b(?:from|import|require)[\s(]*['"`]([^'"`\n]+)/g;

/**
 * Returns an empty string if `file` is unreadable. Node reports that error when it loads the file.
 * @param {string} file
 */
function readSource(file) {
    try {
        return fs.readFileSync(file, 'utf8');
    } catch {
        return '';
    }
}

/**
 * Returns whether `file`, or a local file that it imports, has an import specifier for a TypeScript
 * file. This scan is cheaper than a load hook, which would slow down the import of every package.
 * @param {string} file
 * @param {Set<string>} visitedFiles
 * @returns {boolean}
 */
function importsTypeScript(file, visitedFiles = new Set()) {
    if (visitedFiles.has(file) || /\.(json|node)$/.test(file)) return false;
    visitedFiles.add(file);
    for (const [, specifier] of readSource(file).matchAll(IMPORT_SPECIFIER)) {
        if (TYPESCRIPT_FILE.test(specifier)) return true;
        if (!/^[./#]/.test(specifier)) continue;
        let importedFile;
        try {
            importedFile = Module.createRequire(file).resolve(specifier);
        } catch {
            continue; // The match may be in a comment or a string.
        }
        if (TYPESCRIPT_FILE.test(importedFile)) return true;
        if (importsTypeScript(importedFile, visitedFiles)) return true;
    }
    return false;
}

/**
 * @param {string} entry
 * @param {Exclude<EntryKind, 'snippet'>} kind
 * @returns {Language}
 */
function detectLanguage(entry, kind) {
    const { typescript: supportsTypeScript, require_module: detectsModules } = process.features;
    if (TYPESCRIPT_FILE.test(entry)) return supportsTypeScript ? 'typescript' : 'unsupported';
    if (kind !== 'named' && !detectsModules) {
        return isCommonJs(readSource(entry)) ? 'javascript' : 'module';
    }
    if (!supportsTypeScript) return 'javascript';
    if (kind === 'unknown') {
        const source = readSource(entry);
        if (!isCommonJs(source) && !isLikelyEsModule(source)) return 'maybe-typescript';
    }
    return importsTypeScript(entry) ? 'typescript' : 'javascript';
}

/**
 * Writes `content` to a hidden file with `extension` beside `entry`, and returns its path. A hidden
 * `entry` with that extension is overwritten.
 * @param {string} entry
 * @param {string} extension
 * @param {string | Buffer} content
 */
function writeHiddenEntry(entry, extension, content = fs.readFileSync(entry)) {
    const { dir, name } = path.parse(entry);
    const prefix = name.startsWith(HIDDEN_PREFIX) ? '' : HIDDEN_PREFIX;
    const hiddenEntry = path.join(dir, prefix + name + extension);
    fs.writeFileSync(hiddenEntry, content);
    // A module compares its path with argv[1] to detect that it is the entry.
    process.argv[1] = hiddenEntry;
    return hiddenEntry;
}

/**
 * Registers and returns the transformer. If it is unavailable, prints a warning and leaves
 * TypeScript to Node, so that code with only type annotations runs without access to the npm
 * registry.
 * @param {string | undefined} installError
 */
function enableTransformer(installError) {
    const { loadTransformer, registerLoadHook } = require('./typescript/loader.cjs');
    try {
        if (installError) throw new Error(installError);
        const transformer = loadTransformer();
        registerLoadHook(transformer);
        return transformer;
    } catch (error) {
        console.error(
            'sandpit: the TypeScript transformer is unavailable, so enums, namespaces, parameter ' +
                `properties and decorators will fail: ${/** @type {Error} */ (error).message}`,
        );
        return undefined;
    }
}

/**
 * Returns the file to run.
 * @param {string} entry
 * @param {Language} language
 * @param {string} [installError] why the manager could not provide the transformer
 * @returns {string}
 */
function prepareEntryFile(entry, language, installError) {
    if (language === 'javascript') return entry;
    if (language === 'module') return writeHiddenEntry(entry, '.mjs');
    if (language === 'unsupported') {
        const advice = 'choose an --image with Node 22.18 or later';
        console.error(`sandpit: Node ${process.version} cannot run TypeScript; ${advice}`);
        process.exit(125);
    }

    const transformer = enableTransformer(installError);
    if (language === 'typescript') return entry;
    const isTypeScript = transformer?.isTypeScriptOnly(readSource(entry), 'unambiguous') ?? true;
    return isTypeScript ? writeHiddenEntry(entry, '.ts') : entry;
}

/**
 * Returns the JavaScript for `source`, and its source map comment if positions have changed.
 * Exits if `source` has a syntax error.
 * @param {string} entry
 * @param {string} source
 * @param {ReturnType<typeof enableTransformer>} transformer
 * @returns {{code: string, comment?: string}}
 */
function compileSnippet(entry, source, transformer) {
    const { compileTypeScript } = require('./typescript/loader.cjs');
    try {
        if (!transformer) return { code: Module.stripTypeScriptTypes(source) };
        const compiled = compileTypeScript(transformer, entry, source, 'unambiguous');
        return transformer.isTypeScriptOnly(source, 'unambiguous') ? compiled : { code: source };
    } catch (error) {
        console.error(/** @type {Error} */ (error).stack);
        process.exit(1);
    }
}

/**
 * @typedef {object} LaunchPlan
 * @property {boolean} needsTransformer
 * @property {(installError?: string) => string} prepareEntry returns the file to run
 */

/**
 * @param {string} entry
 * @returns {LaunchPlan}
 */
function planSnippet(entry) {
    const original = readSource(entry);
    const source = removeFence(original);
    let conversion = convertSnippet(source);
    const mayBeTypeScript = !conversion.isJavaScript && !isLikelyEsModule(source);
    const needsTransformer =
        Boolean(process.features.typescript) && (mayBeTypeScript || importsTypeScript(entry));

    /** @param {string} [installError] */
    function prepareEntry(installError) {
        const transformer = needsTransformer ? enableTransformer(installError) : undefined;
        let comment;
        if (needsTransformer && mayBeTypeScript) {
            const compiled = compileSnippet(entry, source, transformer);
            conversion = convertSnippet(compiled.code);
            comment = compiled.comment;
        }
        if (conversion.code === original && !conversion.isCommonJs) return entry;
        comment ??= `//# sourceURL=${pathToFileURL(entry).href}`;
        return writeHiddenEntry(entry, '.mjs', formatModule(conversion, comment));
    }
    return { needsTransformer, prepareEntry };
}

/**
 * Reads `entry`, but changes nothing until `prepareEntry` is called.
 * @param {string} entry
 * @param {EntryKind} kind
 * @returns {LaunchPlan}
 */
function planLaunch(entry, kind) {
    if (kind === 'snippet') return planSnippet(entry);
    const language = detectLanguage(entry, kind);
    return {
        needsTransformer: language === 'typescript' || language === 'maybe-typescript',
        prepareEntry: (installError) => prepareEntryFile(entry, language, installError),
    };
}

module.exports = { planLaunch };
