// One run: a precreated isolate, the script that it executes, and the outcome.
'use strict';

const { FrameType, hasBufferedInput, receiveFrame, queueFrame, sendFrame } = require('./frames');
const { Isolate, describeRejection } = require('./isolate');
const { createConsoleServices } = require('./printing');
const { Source, SourceError } = require('./source');
const { createWebServices } = require('./web');

/** The tags of a DONE frame. */
const OutcomeTag = Object.freeze({ RETURNED: 0, THREW: 1, OUT_OF_MEMORY: 2, DEADLOCKED: 3 });

/**
 * @typedef {object} Profile the additional globals and services of one kind of script
 * @property {string} guest the module that installs its globals
 * @property {import('./isolate').Services} [services]
 * @property {boolean} [repliesAreText] delivers reply bodies as strings, which is faster
 * @property {object} [settings] passed to the guest module
 * @property {(params: any, body: unknown) => void} [validateRequest] receives each request as
 *   it will be sent, and throws to reject it
 */
/** @typedef {{profile: Profile, heapMb: number, parallelRequests: number}} Setup */
/** @typedef {{tag: number, head?: object, body?: string}} Outcome */

/**
 * @param {unknown} name
 * @param {unknown} message
 * @param {unknown} text
 * @returns {Outcome}
 */
function createErrorOutcome(name, message, text) {
    const head = { name: String(name).toWellFormed(), message: String(message).toWellFormed() };
    return { tag: OutcomeTag.THREW, head, body: String(text) };
}

class Run {
    #isolate;
    /** @type {Source | undefined} */
    #source;
    /** @type {Outcome | undefined} */
    #outcome;
    /** @type {string | undefined} the value of the script's last expression */
    #completion;
    #pendingRequestCount = 0;
    #repliesAreText;

    /**
     * @param {Setup} setup
     * @param {(level: number, text: string) => void} log
     */
    constructor({ profile, heapMb, parallelRequests }, log) {
        /** @type {import('./isolate').Services} */
        const services = {
            ...createConsoleServices(log),
            ...createWebServices(),
            ...profile.services,
            formatStack: (frames) => this.#source?.formatStack(frames),
            sendRequest: (id, head, body) => {
                profile.validateRequest?.(JSON.parse(head).params, body);
                queueFrame(FrameType.REQUEST, { id, head, body });
                this.#pendingRequestCount++;
            },
            cancelRequest: (id) => queueFrame(FrameType.CANCEL, { id }),
            setResult: (body) => {
                this.#outcome = {
                    tag: OutcomeTag.RETURNED,
                    body: body === undefined ? body : String(body),
                };
            },
            setCompletion: (body) => {
                this.#completion = String(body);
            },
            setError: (name, message, text) => {
                this.#outcome = createErrorOutcome(name, message, text);
            },
        };
        this.#repliesAreText = profile.repliesAreText;
        const settings = { parallelRequests, ...profile.settings };
        this.#isolate = new Isolate(heapMb, profile.guest, services, settings);
    }

    /** As in Node, a script that returns no value runs until its pending requests complete. */
    get #isFinished() {
        const outcome = this.#outcome;
        return (
            outcome !== undefined && (outcome.body !== undefined || this.#pendingRequestCount === 0)
        );
    }

    /**
     * @param {Source} source
     * @param {unknown} input
     * @returns {Outcome}
     */
    executeScript(source, input) {
        this.#source = source;
        try {
            this.#isolate.startScript(source.compile(this.#isolate), input);
            let replyCount = 0;
            while (!this.#isFinished && this.#pendingRequestCount > 0) {
                if (!hasBufferedInput()) queueFrame(FrameType.WAITING, { id: replyCount });
                const { id, tag, head, body } = receiveFrame();
                replyCount++;
                this.#pendingRequestCount--;
                const content = this.#repliesAreText ? body.toString() : body.buffer;
                this.#isolate.deliverReply(id, tag !== 0, head, content);
            }
            if (!this.#outcome) return { tag: OutcomeTag.DEADLOCKED };
            return { ...this.#outcome, body: this.#outcome.body ?? this.#completion };
        } catch (error) {
            return this.#convertError(error);
        }
    }

    /**
     * @param {unknown} error thrown outside the script's own function
     * @returns {Outcome}
     */
    #convertError(error) {
        if (this.#isolate.isOutOfMemory) return { tag: OutcomeTag.OUT_OF_MEMORY };
        if (error instanceof SourceError)
            return createErrorOutcome(error.name, error.message, error.stack);
        if (this.#outcome?.tag === OutcomeTag.THREW) return this.#outcome;

        const { name, message, text } = describeRejection(error);
        return createErrorOutcome(name, message, `Unhandled promise rejection: ${text}`);
    }

    /** @param {Outcome} outcome */
    sendResult({ tag, head, body }) {
        const report = this.#isolate.isOutOfMemory ? undefined : this.#isolate.getReport();
        if (typeof report === 'string') head = { ...JSON.parse(report), ...head };
        sendFrame(FrameType.DONE, { tag, head: head && JSON.stringify(head), body });
    }

    dispose() {
        this.#isolate.dispose();
    }

    /**
     * Runs a typical script and discards its output, so that V8 has compiled the worker's code.
     * @param {Setup} setup
     */
    static warmUpIsolate(setup) {
        const run = new Run(setup, () => {});
        const text = 'const n: number = await 1; console.log("n", { n: [n] }); return n;';
        run.executeScript(new Source(text, true), undefined);
        run.dispose();
    }
}

module.exports = { Run };
