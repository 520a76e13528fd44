// Replaces a container's agent on a channel that the engine proxy has hijacked. The constants match
// src/wire/protocol.h.

import { once } from 'node:events';

export const FRAME = { open: 1, data: 2, credit: 3, fin: 4, reset: 5, dns: 9, ping: 10 };
export const STREAM = { egress: 4, registry: 5 };
export const RECORD = {
    start: 4,
    stdin: 7,
    control: 8,
    stdout: 9,
    exit: 12,
    request: 13,
    body: 14,
    end: 15,
};
export const REQUEST = { collect: 2 };

const WINDOW_BYTES = 512 << 10;
const EGRESS_WINDOW_BYTES = WINDOW_BYTES / 16;
const MAX_PAYLOAD_BYTES = 128 << 10;

export const encodeUint32s = (...values) => Buffer.from(Uint32Array.from(values).buffer);

export function encodeFrame(type, number, payload = '') {
    const bytes = Buffer.from(payload);
    return Buffer.concat([encodeUint32s(number, (type << 24) | bytes.length), bytes]);
}

/** Returns an incremental parser that calls `onFrame(type, number, payload)` for each frame. */
function createFrameParser(onFrame) {
    let pending = Buffer.alloc(0);
    return (bytes) => {
        pending = Buffer.concat([pending, bytes]);
        while (pending.length >= 8 && pending.length >= 8 + pending.readUIntLE(4, 3)) {
            const end = 8 + pending.readUIntLE(4, 3);
            onFrame(pending[7], pending.readUInt32LE(0), pending.subarray(8, end));
            pending = pending.subarray(end);
        }
    };
}

class MuxStream {
    isReset = false;
    #wakeWriter;

    constructor(agent, number, credit) {
        Object.assign(this, { agent, number, credit });
        this.parseRecords = createFrameParser((...record) => agent.handleRecord(this, ...record));
    }

    handleFrame(type, payload) {
        if (type === FRAME.data && this.number % 2) this.parseRecords(payload);
        if (type === FRAME.credit) this.credit += payload.readUInt32LE();
        if (type === FRAME.reset) this.isReset = true;
        this.#wakeWriter?.();
    }

    /** Writes `bytes` within the flow-control credit. Returns false if the stream was reset. */
    async write(bytes) {
        while (bytes.length > 0 && !this.isReset) {
            const part = bytes.subarray(0, Math.min(this.credit, MAX_PAYLOAD_BYTES));
            this.credit -= part.length;
            bytes = bytes.subarray(part.length);
            if (part.length > 0) await this.agent.send(encodeFrame(FRAME.data, this.number, part));
            else await new Promise((resolve) => (this.#wakeWriter = resolve));
        }
        return !this.isReset;
    }

    sendRecord(type, payload) {
        return this.write(encodeFrame(type, 0, payload));
    }
}

export class FakeAgent {
    /** Simulates a script, and returns the payload of its exit record. The default does nothing. */
    runScript = async () => encodeUint32s(0, 0, 0);
    /** The chunks of the response body, keyed by request type. */
    responseBodies = {};
    #socket;
    #streams = new Map();
    #nextNumber = 2;

    constructor(socket) {
        this.#socket = socket;
        /** Resolves when the manager closes the channel. */
        this.closed = new Promise((resolve) => socket.on('close', resolve).on('end', resolve));
        this.closed.then(() => this.#streams.forEach((stream) => stream.handleFrame(FRAME.reset)));
        const onFrame = (type, number, payload) => {
            if (type === FRAME.ping) this.send(encodeFrame(FRAME.ping, 0));
            if (type > FRAME.reset) return;
            // The real agent may have consumed part of the window.
            const stream =
                this.#streams.get(number) ?? new MuxStream(this, number, WINDOW_BYTES - 4096);
            this.#streams.set(number, stream);
            stream.handleFrame(type, payload);
        };
        socket.on('data', createFrameParser(onFrame)).setMaxListeners(0).resume();
    }

    /** Sends `bytes` as the container's stdout. Returns false if the manager closed the channel. */
    async send(bytes) {
        const header = Buffer.concat([encodeUint32s(1), encodeUint32s(bytes.length).swap32()]);
        if (!this.#socket.writable || this.#socket.readableEnded) return false;
        if (!this.#socket.write(Buffer.concat([header, bytes]))) {
            await Promise.race([once(this.#socket, 'drain').catch(() => {}), this.closed]);
        }
        return true;
    }

    stopReading() {
        this.#socket.pause();
    }

    openStream(kind) {
        const stream = new MuxStream(this, this.#nextNumber, EGRESS_WINDOW_BYTES);
        this.#nextNumber += 2;
        this.#streams.set(stream.number, stream);
        this.send(encodeFrame(FRAME.open, stream.number, encodeUint32s(kind)));
        return stream;
    }

    /** Implements the minimum of the protocol that the manager needs to complete a run. */
    async handleRecord(stream, type, number, payload) {
        if (type === RECORD.start || type === RECORD.control) {
            await stream.sendRecord(RECORD.control, '24');
        }
        if (type === RECORD.stdin && payload.length === 0) {
            await stream.sendRecord(RECORD.exit, await this.runScript(stream));
        }
        if (type !== RECORD.request) return;
        for (const chunk of this.responseBodies[number] ?? []) {
            if (!(await stream.sendRecord(RECORD.body, chunk))) return;
        }
        await stream.sendRecord(RECORD.end);
    }
}
