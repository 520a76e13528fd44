// Compares the CLI with Docker's: short commands, then large files and many files.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';

import { createCli } from '../harness/cli.js';
import { createTempDir, defer, images } from '../harness/index.js';
import * as baseline from './lib/docker-baseline.js';
import { collectSamples, measureCommand, waitInterval } from './lib/measure.js';
import { requireAtLeast, requireSpeedup } from './lib/table.js';

const BYTES = 1e9;
const MANY_FILES = `for d in $(seq 200); do mkdir -p many/$d
    for f in $(seq 100); do echo "$d $f" >many/$d/$f; done; done`;

let serial = 0;

/** Measures the command `getCommand(n)`, which must print `n`. */
async function measureEcho(cli, getCommand) {
    const { ms, output } = await measureCommand(cli, getCommand(++serial));
    assert.equal(Number(output), serial);
    return ms;
}

async function measureEchoes(cli, getCommand) {
    await measureEcho(cli, getCommand);
    return collectSamples(30, () => waitInterval().then(() => measureEcho(cli, getCommand)));
}

async function benchShortCommands(bench, cli, ids) {
    const getRunCommand = (n) => `sandpit run -e 'console.log(${n})'`;
    const baselineRuns = await measureEchoes(
        cli,
        (n) => `docker run --rm --network=host ${images.node} node -e 'console.log(${n})'`,
    );
    bench.report('run, against docker run --rm', {
        sandpit: await measureEchoes(cli, getRunCommand),
        baseline: baselineRuns,
        target: requireSpeedup(15),
        chart: { label: 'sandpit run, from a shell', baselineLabel: 'docker run --rm' },
    });
    bench.report('exec, against docker exec', {
        sandpit: await measureEchoes(cli, (n) => `sandpit exec ${ids.sandpit} -- echo ${n}`),
        baseline: await measureEchoes(cli, (n) => `docker exec ${ids.docker} echo ${n}`),
        target: requireSpeedup(15),
    });
    bench.report('/bin/echo, with no sandbox', {
        sandpit: await measureEchoes(cli, (n) => `/bin/echo ${n}`),
    });

    const coldCli = createCli(bench);
    const cold = await collectSamples(5, async () => {
        await coldCli.shutdown();
        await waitInterval();
        return measureEcho(coldCli, getRunCommand);
    });
    await coldCli.shutdown();
    bench.report('run, with no manager yet', { sandpit: cold, baseline: baselineRuns });
}

/**
 * `getCommand` returns the timed command. That command, or the one from `getCheck`, prints the
 * number of bytes or files transferred.
 */
const TRANSFERS = {
    '1 GB through a pipe, in and out': {
        getCommand: (tool, id) =>
            `${tool} exec ${tool === 'docker' ? '-i' : '--timeout=0'} ${id} cat <big | wc -c`,
        bytes: BYTES,
    },
    'cp 1 GB in': {
        getCommand: (tool, id) => `${tool} cp big ${id}:/workspace`,
        getCheck: (tool, id) => `${tool} exec ${id} stat -c %s big`,
        bytes: BYTES,
    },
    'cp 1 GB out': {
        getCommand: (tool, id) => `${tool} cp ${id}:/workspace/big back`,
        getCheck: (tool, id) =>
            `cmp big back && stat -c %s back && rm back; ${tool} exec ${id} rm big`,
        bytes: BYTES,
    },
    'cp 20,000 small files in': {
        getCommand: (tool, id) => `${tool} cp many ${id}:/workspace`,
        getCheck: (tool, id) => `${tool} exec ${id} find many -type f | wc -l`,
    },
    'cp 20,000 small files out': {
        getCommand: (tool, id) => `${tool} cp ${id}:/workspace/many back`,
        getCheck: () => 'diff -r many back && find back -type f | wc -l && rm -r back',
    },
};

async function benchTransfers(bench, cli, ids) {
    const cwd = createTempDir(bench);
    (await cli.runBash(`head -c ${BYTES} /dev/urandom >big; ${MANY_FILES}`, { cwd })).assertOk();
    const clientPeaks = [];

    for (const [label, { getCommand, getCheck, bytes }] of Object.entries(TRANSFERS)) {
        const takeSample = async (tool) => {
            const timedCommand = `command time -f %M -o peak ${getCommand(tool, ids[tool])}`;
            const { ms, output } = await measureCommand(cli, timedCommand, cwd);
            const transferredCount = getCheck
                ? (await cli.runBash(getCheck(tool, ids[tool]), { cwd })).assertOk()
                : output;
            assert.equal(Number(transferredCount), bytes ?? 20_000);
            return [bytes ? bytes / 1000 / ms : ms];
        };
        const samples = {
            baseline: await takeSample('docker'),
            sandpit: await takeSample('sandpit'),
        };
        clientPeaks.push(Number(readFileSync(`${cwd}/peak`, 'utf8')));
        bench.report(label, {
            ...samples,
            ...(bytes && { unit: 'MB/s', target: requireAtLeast(100) }),
        });
    }

    const status = readFileSync(`/proc/${cli.listManagerPids()[0]}/status`, 'utf8');
    const peaks = { client: Math.max(...clientPeaks), manager: status.match(/VmHWM:\s*(\d+)/)[1] };
    for (const [processName, kib] of Object.entries(peaks)) {
        bench.report(`peak memory in all these: ${processName}`, {
            sandpit: [kib / 1024],
            unit: 'MiB',
        });
    }
}

export default async function (bench) {
    const cli = createCli(bench);
    const ids = { sandpit: await cli.getOutput(['up']), docker: await baseline.createSandbox() };
    defer(bench, () => baseline.stopSandbox(ids.docker));
    await benchShortCommands(bench, cli, ids);
    await benchTransfers(bench, cli, ids);
}
