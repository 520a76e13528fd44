// Compares each workload at ten times its default size with that size, through each interface. Also
// measures another client's small calls meanwhile. WORK=files selects the workloads whose name
// contains "files".

import assert from 'node:assert/strict';
import { readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

import { makeStdioEntry } from '../e2e/codemode/servers.js';
import { createCli } from '../harness/cli.js';
import { createTempDir, startManager, startServer } from '../harness/index.js';
import { getTokenSecret } from '../harness/serve.js';
import {
    collectSamples,
    measureAtInterval,
    measureCommand,
    waitInterval,
    withScope,
} from './lib/measure.js';
import { startBackgroundClient } from './lib/background-client.js';
import { requireMaxSlowdown } from './lib/table.js';
import { WORKLOADS } from './lib/workloads.js';

const SAMPLES = 3;
const config = { mcpServers: { s: makeStdioEntry('many', 'legacy', '10') } };
const selectedWorkloads = Object.entries(WORKLOADS).filter(([name]) =>
    name.includes(process.env.WORK ?? ''),
);

const makeClientMeasurer = (caller) => (workload, size) =>
    measureAtInterval(SAMPLES, () => workload.runMcp(caller, size));

/**
 * Uses one directory, because upstream servers keep running only between commands with the same
 * one.
 */
const makeShellMeasurer = (cli, cwd) => async (workload, size) => {
    async function takeSample() {
        for (const name of readdirSync(cwd)) rmSync(join(cwd, name), { recursive: true });
        if (workload.getSetup) (await cli.runBash(workload.getSetup(size), { cwd })).assertOk();
        await waitInterval();
        const { ms, output } = await measureCommand(cli, workload.getCommand(size), cwd);
        const printed = JSON.parse(output);
        assert.equal(printed.value ?? printed, size);
        return ms;
    }
    await takeSample();
    return collectSamples(SAMPLES, takeSample);
};

async function benchScaling(bench, label, measure, getPid) {
    for (const [name, workload] of selectedWorkloads) {
        bench.report(`${label}: ${(10 * workload.size).toLocaleString('en')} ${name}`, {
            baseline: await measure(workload, workload.size),
            sandpit: await measure(workload, 10 * workload.size),
            target: requireMaxSlowdown(12),
        });
    }
    const kib = readFileSync(`/proc/${getPid()}/status`, 'utf8').match(/VmHWM:\s*(\d+)/)[1];
    bench.report(`${label}: the manager's peak memory`, { sandpit: [kib / 1024], unit: 'MiB' });
}

async function benchInterference(bench, server, caller) {
    const measureLatencyDuring = await startBackgroundClient(
        bench,
        server.url,
        getTokenSecret('small'),
    );
    await waitInterval();
    const baseline = await measureLatencyDuring(() => sleep(2000));
    for (const [name, { runMcp, size }] of selectedWorkloads) {
        const rounds = await collectSamples(SAMPLES, () =>
            waitInterval().then(() => measureLatencyDuring(() => runMcp(caller, 10 * size))),
        );
        bench.report(`a small call beside that many ${name}`, { sandpit: rounds.flat(), baseline });
        bench.report('    the slowest, in each round', {
            sandpit: rounds.map((samples) => Math.max(...samples)),
            baseline: [Math.max(...baseline)],
        });
    }
}

export default async function (bench) {
    await withScope(async (scope) => {
        const manager = await startManager(scope, { config });
        await benchScaling(bench, 'stdio', makeClientMeasurer(manager), () => manager.pid);
    });
    await withScope(async (scope) => {
        const cli = createCli(scope);
        cli.user.writeConfig(config);
        await benchScaling(bench, 'shell', makeShellMeasurer(cli, createTempDir(scope)), () =>
            cli.listManagerPids().at(-1),
        );
    });
    const server = await startServer(bench, { config, tokens: ['large', 'small'] });
    const caller = await server.connect('large');
    await benchScaling(bench, 'HTTP', makeClientMeasurer(caller), () => server.pid);
    await benchInterference(bench, server, caller);
}
