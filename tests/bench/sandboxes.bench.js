// Persistent sandboxes: each step, then the same steps among many files and many sandboxes.

import assert from 'node:assert/strict';

import { defer, makeUniqueName, startManager } from '../harness/index.js';
import * as baseline from './lib/docker-baseline.js';
import {
    collectSamples,
    getSampleCount,
    measureAtInterval,
    measureDuration,
    waitInterval,
} from './lib/measure.js';
import { requireSpeedup } from './lib/table.js';

const MANY_FILES = 'for d in $(seq 200); do mkdir d$d && (cd d$d && touch $(seq 100)); done';

/** Wraps Sandpit in the interface of the baseline module. */
const createAdapter = (manager) => ({
    createSandbox: (args) => manager.createSandbox(args),
    execCommand: (sandbox, command) => sandbox.getOutput(command),
    runScript: async (sandbox, code) => (await sandbox.run(code)).assertOk().stdout,
    stopSandbox: async (sandbox) => (await sandbox.stop()).assertOk(),
});

const measureExecs = (backend, sandbox) =>
    measureAtInterval(30, async (n) =>
        assert.equal(Number(await backend.execCommand(sandbox, `echo ${n}`)), n),
    );

const measureRuns = (backend, sandbox) =>
    measureAtInterval(30, async (n) =>
        assert.equal(Number(await backend.runScript(sandbox, `console.log(${n})`)), n),
    );

async function measureLifecycle(backend, count, getArgs = () => []) {
    const pairs = await collectSamples(count, async () => {
        let sandbox;
        await waitInterval();
        const start = await measureDuration(
            async () => (sandbox = await backend.createSandbox(...getArgs())),
        );
        await waitInterval();
        return [start, await measureDuration(() => backend.stopSandbox(sandbox))];
    });
    return { starts: pairs.map(([start]) => start), stops: pairs.map(([, stop]) => stop) };
}

export default async function (bench) {
    const sandpit = createAdapter(await startManager(bench));
    const id = await baseline.createSandbox();
    defer(bench, () => baseline.stopSandbox(id));
    const sandbox = await sandpit.createSandbox();

    async function compareWithBaseline(label, measure, target, chart) {
        const samples = {
            baseline: await measure(baseline, id),
            sandpit: await measure(sandpit, sandbox),
        };
        bench.report(label, { ...samples, target, chart });
    }

    await compareWithBaseline('sandbox_exec', measureExecs, requireSpeedup(25), {
        label: 'A command in a sandbox',
        baselineLabel: 'docker exec',
    });
    await compareWithBaseline('run_js', measureRuns, requireSpeedup(15));

    const [baselineTimes, sandpitTimes] = [
        await measureLifecycle(baseline, 15),
        await measureLifecycle(sandpit, 15),
    ];
    const named = await measureLifecycle(sandpit, 6, () => [{ name: makeUniqueName('bench') }]);
    for (const [label, step] of Object.entries({
        sandbox_initialize: 'starts',
        sandbox_stop: 'stops',
    })) {
        bench.report(label, {
            baseline: baselineTimes[step],
            sandpit: sandpitTimes[step],
            target: requireSpeedup(20),
        });
        bench.report(`${label}, named`, { baseline: baselineTimes[step], sandpit: named[step] });
    }

    await baseline.execCommand(id, MANY_FILES);
    await sandpit.execCommand(sandbox, MANY_FILES);
    await compareWithBaseline('sandbox_exec, among 20,000 files', measureExecs);
    await compareWithBaseline('run_js, among 20,000 files', measureRuns);

    const sandboxes = [];
    const createMs = await measureDuration(async () => {
        const pending = Array.from({ length: getSampleCount(50) }, () => sandpit.createSandbox());
        sandboxes.push(...(await Promise.all(pending)));
    });
    bench.report('50 sandboxes: initialize all at once', { sandpit: [createMs] });
    bench.report('50 sandboxes: sandbox_exec in one', {
        sandpit: await measureExecs(sandpit, sandboxes[0]),
    });
    const stopMs = await measureDuration(() => Promise.all(sandboxes.map(sandpit.stopSandbox)));
    bench.report('50 sandboxes: stop all at once', { sandpit: [stopMs] });
}
