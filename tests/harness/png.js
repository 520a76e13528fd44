// Builds PNG files. `makePng` uses only globals, so a script can contain its source.

/** Returns a black grayscale PNG. Options set its exact `size`, or replace its filtered `rows`. */
export function makePng(width, height, { size, rows = Buffer.alloc((width + 1) * height) } = {}) {
    const { crc32, deflateSync } = process.getBuiltinModule('node:zlib');
    const encodeUint32 = (value) => Buffer.from(value.toString(16).padStart(8, '0'), 'hex');
    const makeChunk = (type, ...parts) => {
        const body = Buffer.concat([Buffer.from(type), ...parts]);
        return Buffer.concat([encodeUint32(body.length - 4), body, encodeUint32(crc32(body))]);
    };
    const head = Buffer.concat([
        Buffer.from('89504e470d0a1a0a', 'hex'),
        makeChunk('IHDR', encodeUint32(width), encodeUint32(height), Buffer.of(8, 0, 0, 0, 0)),
        makeChunk('IDAT', deflateSync(rows)),
    ]);
    const padding = size ? [makeChunk('paDd', Buffer.alloc(size - head.length - 24))] : [];
    return Buffer.concat([head, ...padding, makeChunk('IEND')]);
}
