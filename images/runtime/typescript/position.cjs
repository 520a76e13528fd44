// Converts between offsets and positions in source text, and formats the position of an error.
'use strict';

const LINE_BREAK = /\r\n|[\n\r\u2028\u2029]/g;
const EXCERPT_COLUMNS = 120;

/** @typedef {{line: number, column: number}} Position 1-based, in UTF-16 code units */

/**
 * @param {string} text
 * @param {number} offset
 * @returns {Position}
 */
function getPosition(text, offset) {
    const lines = text.slice(0, offset).split(LINE_BREAK);
    return { line: lines.length, column: lines[lines.length - 1].length + 1 };
}

/**
 * @param {string} text
 * @param {Position} position
 */
function getOffset(text, { line, column }) {
    const lineBreak = [...text.matchAll(LINE_BREAK)][line - 2];
    return (lineBreak ? lineBreak.index + lineBreak[0].length : 0) + column - 1;
}

/**
 * Returns a stack frame for `offset`, followed by that line of `text` with a caret under the
 * column.
 * @param {string} filename
 * @param {string} text
 * @param {number} offset
 */
function formatLocation(filename, text, offset) {
    const { line, column } = getPosition(text, offset);
    const lineText = text.split(LINE_BREAK)[line - 1];
    const start = lineText.length > EXCERPT_COLUMNS ? Math.max(0, column - EXCERPT_COLUMNS / 2) : 0;
    const excerpt = lineText.slice(start, start + EXCERPT_COLUMNS);
    const indent = lineText.slice(start, column - 1).replace(/[^\t]/g, ' ');
    return `\n    at ${filename}:${line}:${column}\n\n${excerpt}\n${indent}^`;
}

module.exports = { formatLocation, getOffset, getPosition };
