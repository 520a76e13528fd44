// The checker worker: replies to each script with the TypeScript compiler's diagnostics.
//
// It uses the isolate worker's frames. SETUP carries declarations, and its reply is READY. RUN
// carries a script, and its reply is DONE with the diagnostics in `head`. The manager enforces the
// timeout.

import '../isolate/require-node.js';

import frames from '../isolate/frames.js';
import unwrap from '../isolate/unwrap.js';
import { Project } from './compiler.js';

const { FrameType, receiveFrame, sendFrame } = frames;

/** @type {Project | undefined} */
let project;

for (;;) {
    const { type, body } = receiveFrame();
    if (type === FrameType.SETUP) {
        project?.dispose();
        project = new Project(body.toString());
        sendFrame(FrameType.READY);
    } else {
        if (!project) throw new Error('protocol error: received RUN before SETUP');
        project.checkScript(unwrap.unwrapScript(body.toString()), (diagnostics) =>
            sendFrame(FrameType.DONE, { head: JSON.stringify({ diagnostics }) }),
        );
    }
}
