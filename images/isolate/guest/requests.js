// Requests to the manager, which are a script's only I/O. The manager replies exactly once to each,
// even after cancellation. Requests beyond `settings.parallelRequests` queue on the script's heap.
'use strict';

const { callHost, deserializeError, settings } = require('./host');

/** @typedef {{head: any, body: any}} Reply the profile makes `body` a string or an ArrayBuffer */
/** @typedef {(reply: Reply & {failed: boolean}) => void} ReplyCallback */
/** @typedef {{head: string, body?: string | Uint8Array, onReply: ReplyCallback}} Request */

/** @type {Map<number, Request>} in order of creation */
const queuedRequests = new Map();
/** @type {Map<number, ReplyCallback>} */
const pendingCallbacks = new Map();
let lastId = 0;

function sendQueuedRequests() {
    for (const [id, { head, body, onReply }] of queuedRequests) {
        if (pendingCallbacks.size >= settings.parallelRequests) break;
        queuedRequests.delete(id);
        try {
            callHost('sendRequest', id, head, body);
            pendingCallbacks.set(id, onReply);
        } catch (error) {
            onReply({ failed: true, head: error, body: new ArrayBuffer(0) });
        }
    }
}

/**
 * @param {string} _key
 * @param {unknown} value
 */
function replaceLoneSurrogates(_key, value) {
    return typeof value === 'string' ? value.toWellFormed() : value;
}

/**
 * @param {string} method
 * @param {unknown} params
 * @param {string | Uint8Array} [body] a view must cover its whole buffer
 * @param {import('./abort').AbortSignal} [signal]
 * @returns {Promise<Reply>}
 */
async function sendRequest(method, params, body, signal) {
    signal?.throwIfAborted();
    const id = ++lastId;
    const head = JSON.stringify({ method, params }, replaceLoneSurrogates);
    const { promise, resolve, reject } = Promise.withResolvers();

    function onAbort() {
        if (!queuedRequests.delete(id)) callHost('cancelRequest', id);
        reject(signal?.reason);
    }

    queuedRequests.set(id, { head, body, onReply: resolve });
    sendQueuedRequests();
    signal?.addEventListener('abort', onAbort);
    try {
        const reply = await promise;
        // Create the error here, so that its async stack trace includes the caller.
        if (reply.failed) throw deserializeError(reply.head);
        return reply;
    } finally {
        signal?.removeEventListener('abort', onAbort);
    }
}

/**
 * @param {number} id
 * @param {boolean} failed
 * @param {string | undefined} head JSON
 * @param {ArrayBuffer | string} body
 */
function deliverReply(id, failed, head, body) {
    pendingCallbacks.get(id)?.({ failed, head: head && JSON.parse(head), body });
    pendingCallbacks.delete(id);
    sendQueuedRequests();
}

module.exports = { sendRequest, deliverReply };
