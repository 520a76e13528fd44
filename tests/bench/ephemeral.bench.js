// run_js_ephemeral without dependencies: warm, cold, saturated, and with large inputs and outputs.

import assert from 'node:assert/strict';

import { startManager } from '../harness/index.js';
import { makePng } from '../harness/png.js';
import { runEphemeral } from './lib/docker-baseline.js';
import {
    collectSamples,
    measureAtInterval,
    measureDuration,
    measureSequentialCalls,
    measureThroughput,
    waitInterval,
    withScope,
} from './lib/measure.js';
import { getMedian, requireSpeedup } from './lib/table.js';

const LARGE = {
    '5 MB of source': (n) => `console.log('${'x'.repeat(5e6)}'.length + ${n})`,
    '20 MB of output': (n) => `console.log('${n % 10}'.repeat(20e6))`,
    '5 MB of images': (n) => `
        import { writeFileSync } from 'node:fs';
        const png = (${makePng})(64, 64, { size: 2.5e6 });
        for (const name of ['a', 'b']) writeFileSync('files/${n}' + name + '.png', png);`,
};

const makeOneLineOperation = (run) => async (n) => {
    assert.equal(Number((await run(`console.log(${n} * 2)`)).stdout), n * 2);
};
const makeRunner = (sandpit) => async (code) => (await sandpit.run(code)).assertOk();

export default async function (bench) {
    const baseline = await measureAtInterval(30, makeOneLineOperation(runEphemeral));
    const sandpit = await startManager(bench);
    const call = makeOneLineOperation(makeRunner(sandpit));

    bench.report('paced', {
        baseline,
        sandpit: await measureAtInterval(30, call),
        target: requireSpeedup(25),
        chart: { label: 'A script in a fresh container', baselineLabel: "Docker's client" },
    });

    const cold = await collectSamples(8, () =>
        withScope(async (scope) => {
            await waitInterval();
            return measureDuration(async (n) => {
                const fresh = await startManager(scope, { user: sandpit.user });
                await makeOneLineOperation(makeRunner(fresh))(n);
            });
        }),
    );
    bench.report('cold: start a manager, then call at once', { baseline, sandpit: cold });

    for (const [label, getSource] of Object.entries(LARGE)) {
        bench.report(label, {
            baseline: await measureAtInterval(6, (n) => runEphemeral(getSource(n))),
            sandpit: await measureAtInterval(6, (n) => makeRunner(sandpit)(getSource(n))),
        });
    }

    const serial = await measureSequentialCalls(48, makeOneLineOperation(runEphemeral));
    const parallel = await measureThroughput(48, makeOneLineOperation(runEphemeral));
    const rate = { sandpit: await measureThroughput(48, call), unit: 'calls/s' };
    bench.report('48 at once', {
        ...rate,
        baseline: [1000 / getMedian(serial)],
        target: requireSpeedup(2),
    });
    bench.report('48 at once, the baseline in parallel too', { ...rate, baseline: parallel });
    bench.report('one after the other, with no pause', {
        baseline: serial,
        sandpit: await measureSequentialCalls(48, call),
    });
}
