// Removes what models put around a script. The checker and the isolate worker both apply this, so
// they see the same code. Removed text becomes spaces, which keeps every position.
'use strict';

const OPENING_FENCE = /^\s*(`{3,}|~{3,})[^`\n]*\n/;
const FENCE_LINE = /^[ \t]*(?:```|~~~)/m;
const EXPORT_DEFAULT = /^\s*export\s+default(?=\s+(?:async\b|function\b|\(\s*\)\s*[:=]))/;
const ANONYMOUS_FUNCTION = /^(\s*(?:async\s+)?function) ?\(/;

const MARKDOWN_ADVICE = 'Send the code alone, without Markdown fences or text around it';

/** @param {string} text */
function replaceWithSpaces(text) {
    return text.replace(/./g, ' ');
}

/**
 * Removes the fence if `text` is exactly one Markdown code block.
 * @param {string} text
 */
function removeFence(text) {
    const [opening, fence] = OPENING_FENCE.exec(text) ?? [];
    if (!opening || !fence) return text;
    const rest = text.slice(opening.length).trimEnd();
    const code = rest.endsWith(fence) ? rest.slice(0, -fence.length) : rest;
    return FENCE_LINE.test(code) ? text : replaceWithSpaces(opening) + code;
}

/** @param {string} text */
function unwrapScript(text) {
    return (
        removeFence(text)
            .replace(EXPORT_DEFAULT, replaceWithSpaces)
            // A declaration needs a name, which moves the rest of its line by up to two columns.
            .replace(ANONYMOUS_FUNCTION, '$1 _(')
    );
}

/**
 * Returns the offset of a Markdown fence in `code` that unwrapScript() could not remove, or -1.
 * JavaScript parses a fence as template literals, so the parser's own error would mislead.
 * @param {string} code
 * @param {boolean} isValid whether `code` compiles; a fence may then be inside a comment
 */
function findMarkdown(code, isValid) {
    if (isValid && !/^\s*(?:\w+\s*)?```/.test(code)) return -1;
    return code.search(FENCE_LINE);
}

module.exports = { MARKDOWN_ADVICE, findMarkdown, unwrapScript };
