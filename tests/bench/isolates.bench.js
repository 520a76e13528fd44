// Compares run_typescript with the isolate baseline: warm, cold, saturated, large, and with fetch.

import assert from 'node:assert/strict';

import { createUser, serveHttp, startManager } from '../harness/index.js';
import { makeTypicalSnippet, startIsolateBaseline } from './lib/isolate-baseline.js';
import {
    collectSamples,
    measureAtInterval,
    measureDuration,
    measureSequentialCalls,
    measureThroughput,
    waitInterval,
    withScope,
} from './lib/measure.js';
import { requireSpeedup } from './lib/table.js';

const makeObjectSnippet = (n) => `console.log({ id: ${n}, tags: ['a', 'b'] }); return ${n};`;

const filler = Array.from(
    { length: 7500 },
    (_, i) => `function f${i}(a: number, b?: string): number { return a + ${i}; }\n`,
).join('');
const makeLargeSnippet = (n) => `${filler} return f0(${n});`;

/** Returns an operation that runs `getSource(n)`, which must return `n`. */
const makeRunOperation = (server, getSource) => async (n) => {
    const { text } = (await server.call('run_typescript', { code: getSource(n) })).assertOk();
    assert.ok(text.endsWith(`result:\n${n}`), text);
};

export default async function (bench) {
    const body = Buffer.alloc(8e6, 'a');
    const web = await serveHttp(bench, ({ url }, response) =>
        response.end(body.subarray(0, Number(url.slice(1)))),
    );
    const makeFetchSnippet = (count, size) => (n) => `
        const get = async () => (await (await fetch('${web.url}/${size}')).text()).length;
        const sizes = await Promise.all(Array.from({ length: ${count} }, get));
        return sizes.every((size: number) => size === ${size}) && ${n};`;

    const options = { user: createUser(bench), env: { SANDPIT_ALLOW: `127.0.0.1:${web.port}` } };
    const sandpit = await startManager(bench, options);
    const baseline = await startIsolateBaseline(bench);

    async function compareWithBaseline(label, getSource, measure, extra) {
        bench.report(label, {
            baseline: await measure(makeRunOperation(baseline, getSource)),
            sandpit: await measure(makeRunOperation(sandpit, getSource)),
            ...extra,
        });
    }

    bench.report('first call ever, which installs the packages', {
        sandpit: [await measureDuration(makeRunOperation(sandpit, makeTypicalSnippet))],
    });

    const measureFirstCall = (start) =>
        collectSamples(5, () =>
            withScope(async (scope) => {
                await waitInterval();
                return measureDuration(async (n) =>
                    makeRunOperation(await start(scope), makeTypicalSnippet)(n),
                );
            }),
        );
    bench.report('cold: start the server, then call at once', {
        baseline: await measureFirstCall(startIsolateBaseline),
        sandpit: await measureFirstCall((scope) => startManager(scope, options)),
    });

    await compareWithBaseline(
        'paced',
        makeTypicalSnippet,
        (operation) => measureAtInterval(40, operation),
        {
            target: requireSpeedup(2),
            chart: {
                label: 'A TypeScript snippet in a new isolate',
                baselineLabel: 'esbuild and isolated-vm',
            },
        },
    );
    await compareWithBaseline('paced, printing an object', makeObjectSnippet, (operation) =>
        measureAtInterval(20, operation),
    );
    await compareWithBaseline('a 500 kB snippet', makeLargeSnippet, (operation) =>
        measureAtInterval(8, operation),
    );
    await compareWithBaseline('an 8 MB fetch', makeFetchSnippet(1, body.length), (operation) =>
        measureAtInterval(8, operation),
    );
    await compareWithBaseline('100 parallel fetches', makeFetchSnippet(100, 100), (operation) =>
        measureAtInterval(8, operation),
    );

    const measureBursts = (operation) =>
        collectSamples(20, () =>
            waitInterval().then(async () => (await measureThroughput(48, operation))[0]),
        );
    await compareWithBaseline('48 at once', makeTypicalSnippet, measureBursts, {
        unit: 'calls/s',
        target: requireSpeedup(1),
    });
    await compareWithBaseline(
        'one after the other, with no pause',
        makeTypicalSnippet,
        (operation) => measureSequentialCalls(500, operation),
    );
}
