// Each fault in each phase of a call, and the outcome that the caller must get.

import { describe, test } from 'node:test';

import { injectors } from './injectors.js';
import { runFaultCase, SUCCESS } from './case.js';
import { createFixture } from './fixture.js';

const lost = /sandbox lost: its container or the engine stopped/;
const stalled =
    /does not answer(; check that neither it nor the engine is paused|, so it was killed)/;
const killed = /the process that served this call was killed|stream \d+ was reset by the peer/;
const closed = /Connection closed|manager/;
const _ = undefined; // there is no process to signal yet

// A container that is lost during start-up has run nothing, so the manager replaces it.
const columns =                ['create', 'start', 'install', 'publish', 'run',   'named run', 'collect', 'copy in', 'copy out'];
const matrix = {
    'container killed':        [_,        SUCCESS, lost,      lost,      lost,    lost,        lost,      lost,      lost],
    'container paused':        [_,        SUCCESS, stalled,   stalled,   stalled, stalled,     stalled,   stalled,   stalled],
    'agent killed':            [_,        SUCCESS, lost,      lost,      lost,    lost,        lost,      lost,      lost],
    'agent stopped':           [_,        SUCCESS, stalled,   stalled,   stalled, stalled,     stalled,   stalled,   stalled],
    "agent's helpers killed":  [_,        SUCCESS, killed,    killed,    killed,  killed,      killed,    killed,    killed],
    "agent's helpers stopped": [_,        SUCCESS, SUCCESS,   SUCCESS,   SUCCESS, SUCCESS,     SUCCESS,   SUCCESS,   SUCCESS],
    'manager killed':          [closed,   closed,  closed,    closed,    closed,  closed,      closed,    closed,    closed],
    'manager stopped':         [SUCCESS,  SUCCESS, SUCCESS,   SUCCESS,   SUCCESS, SUCCESS,     SUCCESS,   SUCCESS,   SUCCESS],
    'connections dropped':         [SUCCESS,  SUCCESS, lost,      lost,      lost,    lost,        lost,      lost,      lost],
};

for (const [fault, row] of Object.entries(matrix)) {
    describe(fault, { concurrency: true }, () => {
        for (const [i, phase] of columns.entries()) {
            if (row[i] === _) continue;
            test(phase, async (t) =>
                runFaultCase(await createFixture(t), phase, injectors[fault], row[i]),
            );
        }
    });
}
