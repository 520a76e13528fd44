// Compiles a submitted script into a function, and maps positions back to the submitted text.
//
// The text is wrapped in an async function whose header has its own line, so a position in the
// wrapped text is exactly one line below the user's.
'use strict';

const { SourceMap } = require('node:module');
const { formatLocation, getOffset, getPosition } = require('../runtime/typescript/position.cjs');
const { Transformer, prependLines } = require('../runtime/typescript/transform.cjs');
const { UncalledFunctionError, planCompletion } = require('./completion');
const { MARKDOWN_ADVICE, findMarkdown, unwrapScript } = require('./unwrap');

const WRAPPER_START = '(async function () {\n';
const WRAPPER_END = '\n})';
const MODULE_SYNTAX_ERROR = /(im|ex)port statement|import\.meta|token 'export'/;
const TOP_LEVEL_DECLARATION = /\b(namespace|module|global)\s/;

/** @typedef {import('../runtime/typescript/position.cjs').Position} Position */
/** @typedef {import('../runtime/typescript/transform.cjs').TransformResult} TransformResult */

const transformer = new Transformer(require);

/** A syntax error in the script. `stack` is the text that the user sees. */
class SourceError extends SyntaxError {
    /**
     * @param {string} message
     * @param {string} location
     */
    constructor(message, location) {
        super(message);
        this.stack = `SyntaxError: ${message}${location}`;
    }
}

class Source {
    #text;
    #wrappedText;
    #isTypeScript;
    /** @type {TransformResult | undefined} */
    #transformed;
    /** @type {SourceMap | undefined} */
    #sourceMap;
    /** @type {(Position & {length: number})[]} in the code before any of them was inserted */
    #insertions = [];

    /**
     * @param {string} text
     * @param {boolean} isTypeScript
     */
    constructor(text, isTypeScript) {
        this.#text = unwrapScript(text);
        this.#wrappedText = WRAPPER_START + this.#text.replace(/^#!/, '//') + WRAPPER_END;
        this.#isTypeScript = isTypeScript;
        this.filename = isTypeScript ? 'snippet.ts' : 'snippet.js';
    }

    /**
     * Throws a SourceError if the script is invalid.
     * @param {import('./isolate').Isolate} isolate
     */
    compile(isolate) {
        try {
            if (this.#isTypeScript) this.#transformed = this.#transformTypeScript();
            const code = this.#transformed?.code ?? this.#wrappedText;
            const script = this.#compileJavaScript(isolate, code);
            this.#rejectMarkdown(true);
            const completedCode = this.#addCompletion(code);
            return completedCode === code ? script : isolate.compile(completedCode, this.filename);
        } catch (error) {
            if (error instanceof SourceError) this.#rejectMarkdown(false);
            if (error instanceof UncalledFunctionError) throw new SourceError(error.message, '');
            if (!(error instanceof RangeError)) throw error;
            throw new SourceError("the code is nested too deeply for the parser's stack", '');
        }
    }

    /** @param {boolean} isValid */
    #rejectMarkdown(isValid) {
        const offset = findMarkdown(this.#text, isValid);
        if (offset >= 0)
            throw new SourceError(
                MARKDOWN_ADVICE,
                formatLocation(this.filename, this.#text, offset),
            );
    }

    /** @param {string} code */
    #addCompletion(code) {
        const insertions = planCompletion(code);
        this.#insertions = insertions.map(({ offset, text }) => ({
            ...getPosition(code, offset),
            length: text.length,
        }));
        return insertions.reduceRight(
            (result, { offset, text }) => result.slice(0, offset) + text + result.slice(offset),
            code,
        );
    }

    #transformTypeScript() {
        let result = transformer.transform(this.filename, this.#wrappedText, 'script');
        if (result.error && TOP_LEVEL_DECLARATION.test(this.#text)) {
            // A function cannot contain a namespace. Transform the text as a module, at the same
            // offsets and lines as in the wrapped text, and wrap the output.
            const body = this.#wrappedText.slice(WRAPPER_START.length, -WRAPPER_END.length);
            const padding = '\n'.padStart(WRAPPER_START.length);
            result = transformer.transform(this.filename, padding + body, 'module');
            result = prependLines({ ...result, code: result.code + WRAPPER_END }, WRAPPER_START);
        }
        if (result.error) throw this.#createError(result.error.message, result.error.offset);
        return result;
    }

    /**
     * @param {import('./isolate').Isolate} isolate
     * @param {string} code
     */
    #compileJavaScript(isolate, code) {
        try {
            return isolate.compile(code, this.filename);
        } catch (error) {
            const match =
                error instanceof SyntaxError && /^(.*) \[.*:(\d+):(\d+)\]$/s.exec(error.message);
            if (!match) throw error;
            const position = this.#mapPosition(Number(match[2]), Number(match[3]));
            const offset = position ? getOffset(this.#wrappedText, position) : 0;
            throw this.#createError(match[1], offset);
        }
    }

    /**
     * Maps a position in the code that V8 runs to the wrapped text. Returns undefined for code that
     * the transformer generated, or that was inserted.
     * @param {number} line
     * @param {number} column
     * @returns {Position | undefined}
     */
    #mapPosition(line, column) {
        for (const insertion of this.#insertions) {
            if (line !== insertion.line || column < insertion.column) continue;
            column -= insertion.length;
            if (column < insertion.column) return undefined;
        }
        if (!this.#transformed) return { line, column };
        this.#sourceMap ??= new SourceMap(this.#transformed.getSourceMap());
        const entry = this.#sourceMap.findEntry(line - 1, column - 1);
        if (!('originalLine' in entry)) return undefined;
        return { line: entry.originalLine + 1, column: entry.originalColumn + 1 };
    }

    /**
     * Converts a parser error in the wrapped text to an error that does not mention the wrapper.
     * @param {string} message
     * @param {number} wrappedOffset
     */
    #createError(message, wrappedOffset) {
        let offset = Math.max(0, wrappedOffset - WRAPPER_START.length);
        const precedingText = this.#text.slice(0, offset).trimEnd();
        const closesWrapper =
            precedingText.endsWith('}') &&
            !transformer.transform(this.filename, `${WRAPPER_START}${precedingText})`, 'script')
                .error;

        if (closesWrapper) {
            message = "Unexpected token '}'";
            offset = precedingText.length - 1;
        } else if (offset >= this.#text.length) {
            message = 'Unexpected end of input';
            offset = precedingText.length;
        }

        if (MODULE_SYNTAX_ERROR.test(message)) {
            message =
                'import and export are not supported: an isolate has no modules. Use return to give a value';
        } else if (
            !this.#isTypeScript &&
            transformer.isTypeScriptOnly(this.#wrappedText, 'script')
        ) {
            message += '. This looks like TypeScript, so run it as TypeScript';
        }
        return new SourceError(message, formatLocation(this.filename, this.#text, offset));
    }

    /**
     * Formats the script's frames, at their positions in the submitted text, and the frames of the
     * built-in functions that they called.
     * @param {string[]} frames as V8 prints them, innermost first
     */
    formatStack(frames) {
        let stack = '';
        let builtinFrames = '';
        for (const frame of frames) {
            if (/\((<anonymous>|index \d+)\)$/.test(frame) && !frame.includes(this.filename)) {
                builtinFrames += `\n    at ${frame}`;
                continue;
            }
            const match = /(?<=snippet\.[jt]s:)(\d+):(\d+)/.exec(frame);
            const position = match && this.#mapPosition(Number(match[1]), Number(match[2]));
            if (position && position.line > 1) {
                const location = `${position.line - 1}:${position.column}`;
                stack += `${builtinFrames}\n    at ${frame.replace(match[0], location)}`;
            }
            builtinFrames = '';
        }
        return stack;
    }
}

module.exports.Source = Source;
module.exports.SourceError = SourceError;
