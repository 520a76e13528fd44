// Runs the table in docs/limits.md as tests. Each row's check receives the documented limit.

import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { makeStdioEntry, startCodeMode, user } from '../../e2e/codemode/index.js';
import { createTempDir, startRawSession, startServer } from '../../harness/index.js';
import { createIsolateTools } from '../../harness/isolate.js';

export const [KiB, MiB, GiB] = [2 ** 10, 2 ** 20, 2 ** 30];
export const UNITS = { bytes: 1, KiB, MiB, MB: MiB, GiB, s: 1000, min: 60_000, h: 3_600_000 };

/** The resources that a manager may use for one row. */
const MAX_RESIDENT_BYTES = 768 * MiB;
const MAX_CPU_SECONDS = 30;

export const readProject = (path) =>
    readFileSync(join(import.meta.dirname, '../../..', path), 'utf8');

const table = readProject('docs/limits.md').match(/^## The table$(.*?)^## /ms)[1];
const rows = table.matchAll(/^\| ([^|]+) \| ([\d,]*\d)(?: (\w+))?[^|`]*(?:`(\w+)`\))? \|/gm);

/** `{ limit, unit, setting }` by each row's first cell. Limits are in bytes and milliseconds. */
export const documentedLimits = Object.fromEntries(
    [...rows].map(([, label, digits, unit, setting]) => {
        const limit = Number(digits.replaceAll(',', '')) * (unit ? UNITS[unit] : 1);
        return [label, { limit, unit, setting }];
    }),
);

/** The number of rows that are not headings, including any that failed to parse. */
export const rowCount = table.match(/^\| (?!\*\*|What \|)/gm).length;

// The kinds of check. A timeout check waits for a time limit, concurrently with the others of its
// kind.
export const defineQuickCheck = (check) => ({ kind: 'quick', check });
export const defineSlowCheck = (check) => ({ kind: 'slow', check });
export const defineTimeoutCheck = (check) => ({ kind: 'timeout', check });
export const deferToSuite = (suite, title) => ({ kind: 'covered', suite, title });

export const makeArray = (count, makeItem) => Array.from({ length: count }, (_, n) => makeItem(n));

/** Options for a call that takes longer than the default step timeout. */
export const LONG_TIMEOUT = { timeout: 500_000 };

/** Awaits `action`, which must take at least `ms`. A slow machine can only make it take longer. */
export async function assertTakesAtLeast(ms, action) {
    const start = performance.now();
    const result = await action();
    assert.ok(performance.now() - start > ms * 0.99, `the action ended before ${ms} ms`);
    return result;
}

function getCpuSeconds(pid) {
    const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
    return (Number(fields[11]) + Number(fields[12])) / 100;
}

const ALLOW = { SANDPIT_ALLOW: 'host.docker.internal:*' };

async function startCaller(scope, { config, env, ...options } = {}) {
    // Concurrent rows share a user, so each needs its own settings file.
    const SANDPIT_CONFIG = join(createTempDir(scope), 'config.json');
    writeFileSync(SANDPIT_CONFIG, JSON.stringify(config ?? {}));
    const manager = await startCodeMode(scope, undefined, {
        env: { SANDPIT_CONFIG, ...ALLOW, ...env },
        ...options,
    });
    return Object.assign(manager, { runJs: createIsolateTools(manager).runJs });
}

/** Starts the manager that is shared by the rows that use the default settings. */
export const startDefaultManager = (scope) =>
    startCaller(scope, { config: { mcpServers: { demo: makeStdioEntry('demo') } } });

/** Starts the managers of one check, and monitors their resource usage. */
class Fixture {
    #cpuAtStart = new Map();
    #defaultManager;

    constructor(t, defaultManager) {
        this.t = t;
        this.#defaultManager = defaultManager;
    }

    monitorUsage(manager, pid = manager.pid) {
        if (this.#cpuAtStart.has(pid)) return manager;
        writeFileSync(`/proc/${pid}/clear_refs`, '5'); // resets the peak resident size
        this.#cpuAtStart.set(pid, getCpuSeconds(pid));
        return manager;
    }

    get defaultManager() {
        return this.monitorUsage(this.#defaultManager);
    }

    async startManager(env, options) {
        return this.monitorUsage(await startCaller(this.t, { env, ...options }));
    }

    async startRawSession(env) {
        const session = startRawSession(this.t, { user, env });
        await session.initialize();
        return this.monitorUsage(session, session.child.pid);
    }

    /** Starts a server, with the clients `a` and `b` of its two tokens. */
    async startServer(env, config) {
        const options = { tokens: ['a', 'b'], env: { ...ALLOW, ...env }, config };
        const server = this.monitorUsage(await startServer(this.t, options));
        server.readGauge = async (name) => (await server.getMetrics('b'))[`sandpit_${name}`];
        return Object.assign(server, {
            a: await server.connect('a'),
            b: await server.connect('b'),
        });
    }

    assertResourceUsage() {
        for (const [pid, startSeconds] of this.#cpuAtStart) {
            const peak =
                readFileSync(`/proc/${pid}/status`, 'utf8').match(/VmHWM:\s*(\d+)/)[1] * KiB;
            const seconds = getCpuSeconds(pid) - startSeconds;
            this.t.diagnostic(`${Math.round(peak / MiB)} MiB, ${seconds.toFixed(2)} s of CPU`);
            assert.ok(peak < MAX_RESIDENT_BYTES && seconds < MAX_CPU_SECONDS);
        }
    }
}

/** Registers the test if its name matches the pattern in the environment variable ONLY. */
export function testIfSelected(name, body) {
    if (RegExp(process.env.ONLY ?? '').test(name)) test(name, body);
}

/** Registers a test for each check of `expectedKind`. */
export function registerRowTests(checks, expectedKind, defaultManager) {
    for (const [label, { kind, check }] of Object.entries(checks)) {
        if (kind !== expectedKind) continue;
        testIfSelected(label, async (t) => {
            const fixture = new Fixture(t, defaultManager);
            await check(documentedLimits[label].limit, fixture);
            fixture.assertResourceUsage();
        });
    }
}
