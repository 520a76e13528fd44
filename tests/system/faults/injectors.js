// Fault injectors. Each takes a fixture and a blocked call, injects its fault, and may return `{
// restore }`, which undoes the fault after the caller has its reply.

import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';

import { sendSignal } from './fixture.js';

/** Longer than the manager's inactivity timeout for a container. */
const LONG_STALL_MS = 26_000;

/**
 * Returns the pids of the agents that serve channels, or of the helpers that they fork for each
 * stream.
 */
async function listAgentPids(fixture, container, { helpers }) {
    const agents = (await fixture.listProcesses(container)).filter(({ command }) =>
        /agent serve/.test(command),
    );
    const isHelper = ({ parent }) => agents.some(({ pid }) => pid === parent);
    const pids = agents.filter((agent) => isHelper(agent) === helpers).map(({ pid }) => pid);
    assert.notDeepEqual(pids, []);
    return pids;
}

/** Ignores errors, because a stopped process or container may be removed before it is restored. */
const ignoreErrors = (action) => () => action().catch(() => {});

async function stopProcesses(pids) {
    await sendSignal('STOP', ...pids);
    return { restore: ignoreErrors(() => sendSignal('CONT', ...pids)) };
}

const getManagerPid = (fixture, { byCli }) =>
    byCli ? fixture.cli.listManagerPids()[0] : fixture.sandpit.pid;

export const injectors = {
    async 'container killed'(fixture, { container }) {
        await fixture.runDocker('kill', container);
    },

    async 'container paused'(fixture, { container }) {
        await fixture.runDocker('pause', container);
        return { restore: ignoreErrors(() => fixture.runDocker('unpause', container)) };
    },

    async 'agent killed'(fixture, { container }) {
        await sendSignal('KILL', ...(await listAgentPids(fixture, container, { helpers: false })));
    },

    async 'agent stopped'(fixture, { container }) {
        return stopProcesses(await listAgentPids(fixture, container, { helpers: false }));
    },

    async "agent's helpers killed"(fixture, { container }) {
        await sendSignal('KILL', ...(await listAgentPids(fixture, container, { helpers: true })));
    },

    async "agent's helpers stopped"(fixture, { container }) {
        return stopProcesses(await listAgentPids(fixture, container, { helpers: true }));
    },

    async 'manager killed'(fixture, blockedCall) {
        await sendSignal('KILL', getManagerPid(fixture, blockedCall));
        return { restore: () => blockedCall.byCli || fixture.startManager() };
    },

    /**
     * The manager must not treat the time during which it was stopped as inactivity of its
     * containers.
     */
    async 'manager stopped'(fixture, blockedCall) {
        const pid = getManagerPid(fixture, blockedCall);
        await sendSignal('STOP', pid);
        blockedCall.release();
        await sleep(LONG_STALL_MS);
        await sendSignal('CONT', pid);
    },

    async 'connections dropped'(fixture) {
        fixture.proxy.dropChannels();
        fixture.proxy.dropRequests();
    },
};
