// The isolate worker: runs one script at a time, each in a new isolate that it created while idle.
//
// It blocks both on stdin and on the script, so no call waits for a thread or an event loop. It
// cannot interrupt a script: the manager enforces the limits by killing the worker.
'use strict';

require('./require-node');

const { setImmediate, setTimeout } = require('node:timers/promises');
const { FrameType, receiveFrame, sendFrame } = require('./frames');
const { Run } = require('./run');
const { Source } = require('./source');

// Creating the next isolate would compete for the CPU with the delivery of the reply. A worker that
// was idle before a call is probably idle after it too, so it delays that work.
const IDLE_THRESHOLD_MS = 20;
const DISPOSE_DELAY_MS = 2;

/** ISOLATE_TYPESCRIPT in src/isolate/isolate.h. */
const TYPESCRIPT_TAG = 1;

/**
 * Does not buffer, because the script's next statement may never return, or may crash this process.
 * @param {number} level
 * @param {string} text
 */
function sendLog(level, text) {
    sendFrame(FrameType.LOG, { tag: level, body: text });
}

/**
 * @param {import('./frames').Frame} frame
 * @returns {import('./run').Setup}
 */
function loadSetup({ head, body }) {
    const setup = { ...head, profile: require(`./profiles/${head.profile}`)(body) };
    Run.warmUpIsolate(setup);
    return setup;
}

/** Returns the next SETUP or RUN frame. Drops replies to requests of runs that have ended. */
function receiveCommand() {
    for (;;) {
        const frame = receiveFrame();
        if (frame.type !== FrameType.REPLY) return frame;
    }
}

async function main() {
    let setup = loadSetup(receiveCommand());
    sendFrame(FrameType.READY);

    for (;;) {
        const run = new Run(setup, sendLog);
        const idleSince = performance.now();
        const command = receiveCommand();
        const wasIdle = performance.now() - idleSince > IDLE_THRESHOLD_MS;
        if (command.type === FrameType.SETUP) {
            setup = loadSetup(command);
            sendFrame(FrameType.READY);
        } else {
            const source = new Source(command.body.toString(), command.tag === TYPESCRIPT_TAG);
            run.sendResult(run.executeScript(source, command.head));
        }
        if (wasIdle) await setTimeout(DISPOSE_DELAY_MS);
        run.dispose();
        // V8 schedules some garbage collection tasks on the event loop.
        await setImmediate();
    }
}

main();
