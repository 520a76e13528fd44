// Compares `run`, including its type check, with the isolate baseline, which checks no types. Also
// compares a tool call from a script with the same call from an official client.

import assert from 'node:assert/strict';

import { makeStdioEntry } from '../e2e/codemode/servers.js';
import { clients, createUser, defer, startManager } from '../harness/index.js';
import { makeTypicalSnippet, startIsolateBaseline } from './lib/isolate-baseline.js';
import {
    collectSamples,
    measureAtInterval,
    measureDuration,
    measureThroughput,
    waitInterval,
    withScope,
} from './lib/measure.js';
import { requireMaxOverhead, requireMaxSlowdown } from './lib/table.js';

const CALL_COUNT = 200;

const filler = Array.from(
    { length: 999 },
    (_, i) => `function f${i}(a: number, b?: string): number { return a + ${i}; }\n`,
).join('');
const makeLongScript = (n) => `${filler} return f0(${n});`;

const makeOneCallScript = (n) =>
    `return +(await tools.s.update_record_7({ id: '${n}', state: 'open' })).id;`;
const makeManyCallsScript = (n) => `
    for (let a = 0; a < ${CALL_COUNT}; a++) await tools.s.add({ a, b: ${n} });
    return ${n};`;
const makeLargeResultScript = (n) =>
    `return (await tools.s.big({ bytes: 5e6 + ${n} })).length - 5e6;`;
const makeSearchScript = (n) =>
    `return (await tools.search({ query: 'record kind ${n}' })).length && ${n};`;

/** Returns an operation that runs `getSource(n)`, which must return `n`. */
const makeRunOperation = (sandpit, getSource) => async (n) => {
    const reply = await sandpit.call('run', { script: getSource(n) });
    assert.equal(reply.result.structuredContent?.value, n, reply.text);
};

const makeBaselineOperation = (baseline, getSource) => async (n) => {
    const { text } = (await baseline.call('run_typescript', { code: getSource(n) })).assertOk();
    assert.ok(text.endsWith(`result:\n${n}`), text);
};

export default async function (bench) {
    const user = createUser(bench);
    const makeServerEntry = (count) => makeStdioEntry('many', 'legacy', String(count));
    const startWithTools = (scope, count) =>
        startManager(scope, { user, config: { mcpServers: { s: makeServerEntry(count) } } });

    const sandpit = await startWithTools(bench, 1000);
    const baseline = await startIsolateBaseline(bench);
    const direct = clients.legacy.create();
    await direct.connect(new clients.legacy.Transport(makeServerEntry(1000)));
    defer(bench, () => direct.close());

    async function compareWithBaseline(label, manager, getSource, count, extra) {
        bench.report(label, {
            baseline: await measureAtInterval(count, makeBaselineOperation(baseline, getSource)),
            sandpit: await measureAtInterval(count, makeRunOperation(manager, getSource)),
            ...extra,
        });
    }

    bench.report('first run ever, which installs the packages', {
        sandpit: [await measureDuration(makeRunOperation(sandpit, makeOneCallScript))],
    });
    bench.report('cold: start the server, then run at once', {
        sandpit: await collectSamples(5, () =>
            withScope((scope) =>
                measureDuration(async (n) =>
                    makeRunOperation(await startWithTools(scope, 1000), makeOneCallScript)(n),
                ),
            ),
        ),
    });

    await compareWithBaseline('1,000 tools, paced', sandpit, makeTypicalSnippet, 40, {
        target: requireMaxSlowdown(1.5),
    });
    bench.report('1,000 tools, paced, with one call', {
        sandpit: await measureAtInterval(20, makeRunOperation(sandpit, makeOneCallScript)),
    });
    await compareWithBaseline('a 1,000-line script', sandpit, makeLongScript, 10);

    const measurePerCall = async (operation) =>
        (await measureAtInterval(10, operation)).map((ms) => ms / CALL_COUNT);
    bench.report(`each of ${CALL_COUNT} calls, against a direct call`, {
        baseline: await measurePerCall(async (b) => {
            for (let a = 0; a < CALL_COUNT; a++)
                await direct.callTool({ name: 'add', arguments: { a, b } });
        }),
        sandpit: await measurePerCall(makeRunOperation(sandpit, makeManyCallsScript)),
        target: requireMaxOverhead(0.4),
    });
    bench.report('a 5 MB tool result, against a direct call', {
        baseline: await measureAtInterval(8, (n) =>
            direct.callTool({ name: 'big', arguments: { bytes: 5e6 + n } }),
        ),
        sandpit: await measureAtInterval(8, makeRunOperation(sandpit, makeLargeResultScript)),
    });

    const measureBursts = (operation) =>
        collectSamples(10, () =>
            waitInterval().then(async () => (await measureThroughput(48, operation))[0]),
        );
    bench.report('48 at once', {
        baseline: await measureBursts(makeBaselineOperation(baseline, makeTypicalSnippet)),
        sandpit: await measureBursts(makeRunOperation(sandpit, makeTypicalSnippet)),
        unit: 'calls/s',
    });

    const large = await startWithTools(bench, 10_000);
    await makeRunOperation(large, makeOneCallScript)(0);
    await compareWithBaseline('10,000 tools, paced', large, makeTypicalSnippet, 20);
    bench.report('10,000 tools, paced, with a search', {
        sandpit: await measureAtInterval(10, makeRunOperation(large, makeSearchScript)),
    });
}
