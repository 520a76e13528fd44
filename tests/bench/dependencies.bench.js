// run_js_ephemeral with npm packages: a stored set, a new set, and a new set of known packages.

import assert from 'node:assert/strict';

import { startManager } from '../harness/index.js';
import { runEphemeral } from './lib/docker-baseline.js';
import {
    collectSamples,
    measureAtInterval,
    measureDuration,
    waitInterval,
    withScope,
} from './lib/measure.js';
import { requireSpeedup } from './lib/table.js';

const EXTRAS = ['ms@2', 'semver@7', 'uuid@11', 'nanoid@5', 'is-number@7', 'picocolors@1'];

const makeQrCodeScript = (n) =>
    `import QRCode from 'qrcode'; await QRCode.toFile('files/qr.png', 'no. ${n}')`;

/** These packages raise the count from qrcode's 30 to about 300. */
const LARGE = ['express@4', 'eslint@9', 'webpack@5', 'mocha@11'];

const makeBaselineOperation = (extras) => async (n) => {
    const { saved } = await runEphemeral(makeQrCodeScript(n), {
        dependencies: ['qrcode@1', ...extras],
    });
    assert.equal(saved.length, 1);
};

const makeRunOperation = (sandpit, extras) => async (n) => {
    const reply = await sandpit.run(makeQrCodeScript(n), { dependencies: ['qrcode@1', ...extras] });
    assert.equal(reply.assertOk().getBlocks('image').length, 1);
};

/** Calls `measure` once for each set of qrcode and one extra package. */
const measureEachSet = (measure) =>
    collectSamples(EXTRAS.length, (i) => waitInterval().then(() => measure([EXTRAS[i]])));

const measureUncachedInstall = (extras) =>
    withScope(async (scope) => {
        const manager = await startManager(scope);
        (await manager.run('')).assertOk();
        await collectSamples(4, waitInterval); // Wait until the new manager has prestarted its containers.
        return measureDuration(makeRunOperation(manager, extras));
    });

export default async function (bench) {
    const sandpit = await startManager(bench);
    bench.report('qrcode to PNG, from the store', {
        baseline: await measureAtInterval(8, makeBaselineOperation([])),
        sandpit: await measureAtInterval(30, makeRunOperation(sandpit, [])),
        target: requireSpeedup(20),
        chart: {
            label: 'A script with a stored npm package, returning a PNG',
            baselineLabel: "Docker's client",
        },
    });

    const baseline = await measureEachSet((extras) =>
        measureDuration(makeBaselineOperation(extras)),
    );

    const uncached = await measureEachSet(measureUncachedInstall);
    bench.report('a new set, nothing cached', {
        baseline,
        sandpit: uncached,
        target: requireSpeedup(1),
        chart: {
            label: 'A script with 30 packages never seen before',
            baselineLabel: "Docker's client",
        },
    });

    await measureDuration(makeRunOperation(sandpit, EXTRAS));
    bench.report('a new set of packages seen before', {
        baseline,
        sandpit: await measureEachSet((extras) =>
            measureDuration(makeRunOperation(sandpit, extras)),
        ),
        target: requireSpeedup(1.5),
    });

    bench.report('a new set ten times as large, nothing cached', {
        baseline: await collectSamples(3, () => measureDuration(makeBaselineOperation(LARGE))),
        sandpit: await collectSamples(3, () => measureUncachedInstall(LARGE)),
    });
}
