import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { getRunResult, makeFaultyEntry, makeStdioEntry } from '../../../e2e/codemode/index.js';
import { startBlockingServer } from '../../../harness/blocking-server.js';
import { createTempDir, serveHttp, waitUntil } from '../../../harness/index.js';
import {
    assertTakesAtLeast,
    deferToSuite,
    defineSlowCheck,
    defineTimeoutCheck,
    KiB,
    LONG_TIMEOUT,
    makeArray,
    MiB,
} from '../table.js';

const LONG_ISOLATE_TIMEOUT = { SANDPIT_ISOLATE_TIMEOUT: '5m' };
const startWithUpstream = (fixture, upstream, env) =>
    fixture.startManager(
        { ...LONG_ISOLATE_TIMEOUT, ...env },
        { config: { mcpServers: { x: upstream } } },
    );

/** Starts a manager whose upstream server `x` lists `tools`. */
function startWithTools(fixture, tools, fault = 'none') {
    const path = join(createTempDir(fixture.t), 'tools.json');
    writeFileSync(path, JSON.stringify(tools));
    return startWithUpstream(fixture, makeFaultyEntry(fault, path));
}

/** Returns the declarations after the server's tool list has loaded. */
const waitForTypes = (manager) =>
    waitUntil('the tool list has loaded', async () => {
        const { text } = await manager.call('create_types');
        return !/still starting/.test(text) && text;
    });

const runScript = async (manager, script) =>
    getRunResult(await manager.call('run', { script }, LONG_TIMEOUT));
const makeWordPattern = (limit) => RegExp(`\\b${limit}\\b`);

export default {
    'A run, with its requests': deferToSuite('e2e/isolate-limits', 'infinite loops time out'),
    Heap: deferToSuite('e2e/isolate-limits', 'a Map that exceeds the limit'),
    "A run's output, or its result": defineSlowCheck(async (limit, { defaultManager }) => {
        assert.equal(
            (await defaultManager.runJs(`console.log('x'.repeat(${limit}))`)).error,
            undefined,
        );
        for (const code of [
            `console.log('x'.repeat(${limit + 1}))`,
            `return 'x'.repeat(${limit + 1})`,
        ]) {
            assert.match(
                (await defaultManager.runJs(code)).error,
                makeWordPattern(`${limit / MiB} MiB`),
            );
        }
    }),
    'The value of a last expression, in characters': defineSlowCheck(
        async (limit, { defaultManager }) => {
            assert.equal(
                (await defaultManager.evaluate(`'x'.repeat(${limit - 2})`)).length,
                limit - 2,
            );
            const { value, logs } = await defaultManager.runScript(`'x'.repeat(${limit - 1})`);
            assert.equal(value, undefined);
            assert.match(logs[0].message, /too large/);
        },
    ),
    'Code that is searched for a last expression': defineSlowCheck(
        async (limit, { defaultManager }) => {
            const makeCode = (length, end) => `const text = '${'x'.repeat(length)}'; ${end}`;
            assert.equal(await defaultManager.evaluate(makeCode(limit - 100, '7')), 7);
            assert.equal(await defaultManager.evaluate(makeCode(limit, '7')), undefined);
            assert.equal(
                await defaultManager.evaluate(`async () => { ${makeCode(limit, 'return 7')} }`),
                7,
            );
        },
    ),
    'Console calls': defineSlowCheck(async (limit, fixture) => {
        const { runJs } = await fixture.startManager(LONG_ISOLATE_TIMEOUT);
        const printLines = (count) =>
            runJs(`for (let i = 0; i < ${count}; i++) console.log()`, LONG_TIMEOUT);
        assert.equal((await printLines(limit)).error, undefined);
        assert.match((await printLines(limit + 1)).error, makeWordPattern(limit));
    }),
    'Pending requests, together': defineSlowCheck(async (limit, fixture) => {
        // These calls queue behind the first one's approval, which waits until the script is idle.
        const manager = await startWithUpstream(fixture, makeStdioEntry('demo'));
        const { error } = await runScript(
            manager,
            `const text = 'x'.repeat(${8 * MiB});
            await Promise.all([{}, ...Array(${limit / (8 * MiB)}).fill({ text })].map((input) => xWrite(input)))`,
        );
        assert.match(error.message, makeWordPattern(`${limit / MiB} MiB`));
    }),
    'A `fetch`, with its redirects and body': defineTimeoutCheck(async (limit, fixture) => {
        const { runJs } = await fixture.startManager();
        const { waitStatement } = await startBlockingServer(fixture.t);
        assert.match(
            (await assertTakesAtLeast(limit, () => runJs(waitStatement, LONG_TIMEOUT))).error,
            makeWordPattern(`${limit / 1000} s`),
        );
    }),
    'Its body, each way, after decompression': deferToSuite(
        'e2e/isolate-fetch',
        'and one more byte fails',
    ),
    'Its request headers': defineSlowCheck(async (limit, { defaultManager, t }) => {
        const { sandboxUrl } = await serveHttp(t, (_, response) => response.end());
        const { error } = await defaultManager.runJs(
            `await fetch('${sandboxUrl}', { headers: { x: 'x'.repeat(${limit}) } })`,
        );
        assert.match(error, makeWordPattern(limit));
    }),
    'Its redirects': defineSlowCheck(async (limit, { defaultManager, t }) => {
        const { sandboxUrl } = await serveHttp(t, ({ url }, response) => {
            const remainingHops = url.slice(1) - 1;
            response
                .writeHead(remainingHops < 0 ? 200 : 302, { location: `/${remainingHops}` })
                .end();
        });
        const followRedirects = (hops) =>
            defaultManager.runJs(`return (await fetch('${sandboxUrl}/${hops}')).status`);
        assert.equal((await followRedirects(limit)).result, '200');
        assert.match((await followRedirects(limit + 1)).error, makeWordPattern(limit));
    }),
    'Fetches of a run at once': deferToSuite('e2e/isolate-fetch', 'the rest are queued'),
    'Fetches of a run': deferToSuite('e2e/isolate-fetch', 'too many requests terminate the run'),
    'A type check': defineSlowCheck(async (limit, fixture) => {
        const hugeScript = 'if (data.n) data.n = [data.n, { n: data.n }];\n'.repeat(500_000);
        assert.match(
            (await fixture.defaultManager.getDiagnostics(hugeScript))[0],
            RegExp(`${limit} ms|out of memory`),
        );

        // Scanning a script for server names must not take quadratic time.
        const paddedScript = `/* ${`tools[${' '.repeat(3000)}`.repeat(1000)} */ return 1`;
        const manager = await startWithUpstream(fixture, makeFaultyEntry('never-answers'));
        assert.equal(await manager.evaluate(paddedScript), 1);
    }),
    Diagnostics: defineSlowCheck(async (limit, { defaultManager }) => {
        assert.equal(
            (await defaultManager.getDiagnostics('nothing;\n'.repeat(limit + 1))).length,
            limit,
        );
    }),
    'Tool calls of a run at once': defineSlowCheck(async (limit, fixture) => {
        const manager = await startWithUpstream(fixture, {
            ...makeStdioEntry('demo'),
            timeoutMs: 5000,
        });
        const makeBarrierCalls = (count) =>
            `Promise.all(Array(${count}).fill(0).map(() => xMeet({ count: ${count} })))`;
        assert.equal(await manager.getRejection(makeBarrierCalls(limit)), 'resolved');
        assert.match(await manager.getRejection(makeBarrierCalls(limit + 1)), /did not respond/);
    }),
    'Tool calls of a run': defineSlowCheck(async (limit, fixture) => {
        const manager = await startWithUpstream(fixture, makeFaultyEntry());
        const { error } = await runScript(
            manager,
            `await Promise.all(Array(${limit + 1}).fill(0).map(() => xSucceed()))`,
        );
        assert.match(error.message, makeWordPattern(limit));
    }),
    'JSON values in pending calls': defineSlowCheck(async (limit, { defaultManager }) => {
        assert.match(
            await defaultManager.getRejection(`demoEcho({ list: Array(${limit}).fill(0) })`),
            makeWordPattern(limit),
        );
    }),
    'A tool call': defineTimeoutCheck(async (limit, fixture) => {
        const manager = await startWithUpstream(fixture, makeFaultyEntry());
        const { error } = await assertTakesAtLeast(limit, () =>
            runScript(manager, 'await xIgnoreCall()'),
        );
        assert.match(error.message, makeWordPattern(`${limit} ms`));
    }),
    "A tool's reply": defineSlowCheck(async (limit, { defaultManager }) => {
        assert.equal(
            await defaultManager.getRejection(`demoBig({ bytes: ${limit - KiB} })`),
            'resolved',
        );
        assert.match(
            await defaultManager.getRejection(`demoBig({ bytes: ${limit} })`),
            makeWordPattern(`${limit / MiB} MiB`),
        );
    }),
    '`value`, or arguments shown for approval': defineSlowCheck(
        async (limit, { defaultManager }) => {
            const reason = makeWordPattern(`${limit / MiB} MiB`);
            assert.equal(
                (await defaultManager.evaluate(`return 'x'.repeat(${limit - 2})`)).length,
                limit - 2,
            );
            assert.match(
                (await defaultManager.runScript(`return 'x'.repeat(${limit - 1})`)).error.message,
                reason,
            );
            assert.match(
                await defaultManager.getRejection(`demoWrite({ text: 'x'.repeat(${limit}) })`),
                reason,
            );
        },
    ),
    '`logs`': defineSlowCheck(async (limit, { defaultManager }) => {
        const { logs } = await defaultManager.runScript(
            `console.log('x'.repeat(${limit})); console.log(1)`,
        );
        assert.deepEqual(
            logs.map(({ message }) => message),
            ['x'.repeat(limit), '1 more messages were omitted'],
        );
    }),
    'Arguments in `calls`': defineSlowCheck(async (limit, { defaultManager }) => {
        const text = `'x'.repeat(${limit - '{"text":""}'.length})`;
        const { calls } = await defaultManager.runScript(
            `await demoSay({ text: ${text} }); await demoEcho({})`,
        );
        assert.deepEqual(
            calls.map(({ argsOmitted }) => argsOmitted),
            [undefined, true],
        );
    }),
    'Paths in `calls`': defineSlowCheck(async (limit, fixture) => {
        const name = 'n'.repeat(510);
        const manager = await startWithTools(fixture, [{ name }]);
        const { calls, warnings } = await runScript(
            manager,
            `for (let i = 0; i <= ${limit / 512}; i++) await tools.x.${name}()`,
        );
        assert.deepEqual(
            [calls.length, warnings],
            [limit / 512, ['1 more calls were made than are listed']],
        );
    }),
    'Warnings that quote content beside `structuredContent`': defineSlowCheck(
        async (limit, fixture) => {
            const manager = await startWithUpstream(fixture, {
                command: process.execPath,
                args: [join(import.meta.dirname, '../../../e2e/codemode/verbatim-server.js')],
            });
            const content = makeArray(limit + 1, (n) => ({ type: 'text', text: `note ${n}` }));
            const json = JSON.stringify({ content, structuredContent: {} });
            const { warnings } = await runScript(
                manager,
                `await tools.x.reply(${JSON.stringify({ json })})`,
            );
            assert.equal(warnings.length, limit + 1);
            assert.match(warnings.at(-1), /^1 more blocks/);
        },
    ),
    'The text block of `run` or `resume`': defineSlowCheck(async (limit, { defaultManager }) => {
        const getReply = (length) =>
            defaultManager.call('run', { script: `return 'x'.repeat(${length})` });
        assert.equal((await getReply(limit - 2 * KiB)).json.truncated, undefined);
        const reply = await getReply(limit);
        assert.ok(reply.json.truncated && Buffer.byteLength(reply.text) <= limit);
    }),
    '`calls` or `data` in that text': defineSlowCheck(async (limit, { defaultManager }) => {
        const isTruncated = async (script) =>
            'truncated' in (await defaultManager.call('run', { script })).json;
        for (const [length, expected] of [
            [limit - 100, false],
            [limit, true],
        ]) {
            assert.equal(await isTruncated(`data.text = 'x'.repeat(${length})`), expected);
            assert.equal(
                await isTruncated(`await demoSay({ text: 'x'.repeat(${length}) })`),
                expected,
            );
        }
    }),
    'What `tools.search` reads of a query or description': defineSlowCheck(
        async (limit, { defaultManager }) => {
            const searchTools = (gap) =>
                defaultManager.evaluate(
                    `return tools.search({ query: 'zzz'.padEnd(${gap}) + 'journal' })`,
                );
            assert.equal((await searchTools(limit - 'journal'.length))[0].path, 'demo.journal');
            assert.deepEqual(await searchTools(limit), []);
        },
    ),
    'Keywords of a query': defineSlowCheck(async (limit, { defaultManager }) => {
        const makeQuery = (count) =>
            `${makeArray(count - 1, (n) => 'z'.repeat(n + 3)).join(' ')} journal`;
        const searchTools = (count) =>
            defaultManager.evaluate(`return tools.search({ query: '${makeQuery(count)}' })`);
        assert.equal((await searchTools(limit))[0].path, 'demo.journal');
        assert.deepEqual(await searchTools(limit + 1), []);
    }),
    'Nesting of a schema that becomes types': defineSlowCheck(async (limit, fixture) => {
        const makeNestedSchema = (depth, leaf) =>
            depth === 0
                ? { const: leaf }
                : { type: 'object', properties: { a: makeNestedSchema(depth - 1, leaf) } };
        const makeTool = (name, depth) => ({
            name,
            inputSchema: makeNestedSchema(depth, `${name} leaf`),
        });
        const types = await waitForTypes(
            await startWithTools(fixture, [makeTool('fits', limit), makeTool('deep', limit + 1)]),
        );
        assert.deepEqual([types.includes('fits leaf'), types.includes('deep leaf')], [true, false]);
    }),
    'A pause': deferToSuite('e2e/codemode-approvals', 'SANDPIT_APPROVAL_TIMEOUT'),
    'Paused runs of one caller': deferToSuite('e2e/tenants', 'have a total limit'),
    'Tools of one server': defineSlowCheck(async (limit, fixture) => {
        const types = await waitForTypes(
            await startWithTools(
                fixture,
                makeArray(limit + 1, (n) => ({ name: `t${n}` })),
            ),
        );
        assert.match(types, RegExp(`truncated at ${limit} tools`));
        assert.deepEqual(
            [types.includes(`xT${limit - 1}`), types.includes(`xT${limit}`)],
            [true, false],
        );
    }),
    "One server's list": defineSlowCheck(async (limit, fixture) => {
        const tools = makeArray(8, (n) => ({ name: `t${n}`, padding: 'x'.repeat(limit / 8) }));
        assert.match(
            await waitForTypes(await startWithTools(fixture, tools, 'one-a-page')),
            RegExp(`truncated at ${limit / MiB} MiB`),
        );
    }),
    "A tool's name": defineSlowCheck(async (limit, fixture) => {
        const [longestName, tooLongName] = ['a'.repeat(limit), 'b'.repeat(limit + 1)];
        const types = await waitForTypes(
            await startWithTools(fixture, [{ name: longestName }, { name: tooLongName }]),
        );
        assert.deepEqual([types.includes(longestName), types.includes(tooLongName)], [true, false]);
    }),
    'A reply of `create_types` or `describe_actions`': defineSlowCheck(async (limit, fixture) => {
        const tools = makeArray(limit / KiB, (n) => ({
            name: `t${n}`,
            description: 'x'.repeat(KiB),
        }));
        assert.match(
            await waitForTypes(await startWithTools(fixture, tools)),
            /too many tools for one response/,
        );
    }),
    'Waiting for a server that a script names': defineTimeoutCheck(async (limit, fixture) => {
        const manager = await startWithUpstream(fixture, makeFaultyEntry('never-answers'));
        const { warnings } = await assertTakesAtLeast(limit, () =>
            runScript(manager, 'await tools.x.fine()'),
        );
        assert.match(warnings[0], /server "x"/);
    }),
};
