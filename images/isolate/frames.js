// The protocol with the manager: frames on stdin and stdout, read and written with blocking calls.
// src/isolate/message.h describes the format.
'use strict';

const { readSync, writeSync } = require('node:fs');

const FrameType = Object.freeze({
    SETUP: 1,
    RUN: 2,
    REPLY: 3,
    READY: 4,
    LOG: 5,
    REQUEST: 6,
    CANCEL: 7,
    DONE: 8,
    WAITING: 9,
});

const HEADER_BYTES = 16;
const BUFFER_BYTES = 64 * 1024;

/**
 * @typedef {{type: number, tag: number, id: number, head: any, body: Buffer<ArrayBuffer>}} Frame
 */

const input = Buffer.allocUnsafeSlow(BUFFER_BYTES);
let inputStart = 0;
let inputEnd = 0;

const output = Buffer.allocUnsafeSlow(BUFFER_BYTES);
let outputEnd = 0;

/**
 * Blocks until input arrives. Exits at end of file, which means that the manager has disconnected.
 * @param {Buffer} buffer
 * @param {number} offset
 */
function readInput(buffer, offset) {
    flushOutput();
    return readSync(0, buffer, offset, buffer.length - offset, null) || process.exit(0);
}

/**
 * Returns the next `size` bytes of input, in an unshared ArrayBuffer.
 * @param {number} size
 */
function readBytes(size) {
    const bytes = Buffer.allocUnsafeSlow(size);
    for (let offset = 0; offset < size;) {
        if (hasBufferedInput()) {
            const copied = input.copy(bytes, offset, inputStart, inputEnd);
            inputStart += copied;
            offset += copied;
        } else if (size - offset >= BUFFER_BYTES) {
            offset += readInput(bytes, offset);
        } else {
            inputEnd = readInput(input, 0);
            inputStart = 0;
        }
    }
    return bytes;
}

/** Returns whether part of the next frame is already buffered. */
function hasBufferedInput() {
    return inputStart < inputEnd;
}

/**
 * Returns the next frame. Flushes the queued frames before it blocks.
 * @returns {Frame}
 */
function receiveFrame() {
    const header = readBytes(HEADER_BYTES);
    const headBytes = header.readUInt32LE(8);
    return {
        type: header.readUInt16LE(0),
        tag: header.readUInt16LE(2),
        id: header.readUInt32LE(4),
        head: headBytes > 0 ? JSON.parse(readBytes(headBytes).toString()) : undefined,
        body: readBytes(header.readUInt32LE(12)),
    };
}

/**
 * @param {Uint8Array} bytes
 * @param {number} size
 */
function writeAllBytes(bytes, size) {
    for (let offset = 0; offset < size;) offset += writeSync(1, bytes, offset, size - offset);
}

function flushOutput() {
    writeAllBytes(output, outputEnd);
    outputEnd = 0;
}

/**
 * @param {string | Uint8Array} part
 * @param {number} size
 */
function appendOutput(part, size) {
    if (size > BUFFER_BYTES - outputEnd) flushOutput();
    if (size > BUFFER_BYTES) {
        writeAllBytes(typeof part === 'string' ? Buffer.from(part) : part, size);
        return;
    }
    if (typeof part === 'string') output.write(part, outputEnd);
    else output.set(part, outputEnd);
    outputEnd += size;
}

/**
 * Buffers a frame, so that consecutive frames share one write.
 * @param {number} type
 * @param {{tag?: number, id?: number, head?: string, body?: string | Uint8Array}} [fields]
 *   `head` is JSON text.
 */
function queueFrame(type, { tag = 0, id = 0, head = '', body = '' } = {}) {
    // Other types have a byte length but would not be copied, so stale buffer contents would be
    // sent.
    if (typeof head !== 'string' || !(typeof body === 'string' || body instanceof Uint8Array)) {
        throw new TypeError('frame head must be a string, and body a string or a Uint8Array');
    }
    const headBytes = Buffer.byteLength(head);
    const bodyBytes = Buffer.byteLength(body);
    if (HEADER_BYTES > BUFFER_BYTES - outputEnd) flushOutput();
    output.writeUInt16LE(type, outputEnd);
    output.writeUInt16LE(tag, outputEnd + 2);
    output.writeUInt32LE(id, outputEnd + 4);
    output.writeUInt32LE(headBytes, outputEnd + 8);
    output.writeUInt32LE(bodyBytes, outputEnd + 12);
    outputEnd += HEADER_BYTES;
    appendOutput(head, headBytes);
    appendOutput(body, bodyBytes);
}

/** @type {typeof queueFrame} */
function sendFrame(type, fields) {
    queueFrame(type, fields);
    flushOutput();
}

module.exports = { FrameType, hasBufferedInput, receiveFrame, queueFrame, sendFrame };
