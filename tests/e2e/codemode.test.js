// Code mode scripts: type checking, tool calls, discovery and results.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { API, flattenDiagnosticMessage } from 'typescript/sync';

import {
    makeFaultyEntry,
    makeStdioEntry,
    startCodeMode,
    user,
    waitForDeclarations,
} from './codemode/index.js';
import { makeObjectSchema } from './codemode/toolsets.js';
import { createTempDir, fileScope, startManager } from '../harness/index.js';

const sandpit = await startCodeMode(fileScope, {
    mcpServers: Object.fromEntries(
        ['demo', 'math', 'github', 'gmail', 'calendar'].map((name) => [name, makeStdioEntry(name)]),
    ),
    actions: { add: 'math.add', multiply: 'math.multiply' },
    isolateTimeout: '100s', // some scripts send hundreds of MiB
});

await waitForDeclarations(sandpit);

const getJournal = () => sandpit.evaluate('return demoJournal()');

/**
 * Returns the diagnostics of the `typescript` package, with its default libraries, for
 * `declarations`.
 */
function compileDeclarations(t, declarations) {
    const path = join(createTempDir(t), 'sandpit.d.ts');
    writeFileSync(path, declarations);
    const api = new API({ cwd: '/' });
    try {
        const program = api.createProgram([path], { strict: true, types: [] });
        return [
            ...program.getSyntacticDiagnostics(path),
            ...program.getSemanticDiagnostics(path),
        ].map((diagnostic) => flattenDiagnosticMessage(diagnostic, '\n'));
    } finally {
        api.close();
    }
}

describe('the four tools', () => {
    const names = ['run', 'resume', 'create_types', 'describe_actions'];
    const listCodeModeTools = async (manager) =>
        (await manager.client.listTools()).tools.filter(({ name }) => names.includes(name));

    test('are listed, and run is annotated as destructive and open-world', async () => {
        const tools = await listCodeModeTools(sandpit);
        assert.deepEqual(
            tools.map(({ name }) => name),
            names,
        );
        assert.equal(tools[0].annotations.destructiveHint, true);
        assert.equal(tools[0].annotations.openWorldHint, true);
    });

    test('are absent without an upstream', async (t) => {
        const config = { mcpServers: { off: { command: 'nothing', disabled: true } } };
        const plainManager = await startManager(t, { user, config });
        assert.deepEqual(await listCodeModeTools(plainManager), []);
        await assert.rejects(plainManager.call('run', { script: '' }), /run/);
    });

    test('reject invalid arguments by name', async () => {
        (await sandpit.call('run', {})).assertFailed(/script/);
        (await sandpit.call('run', { script: '', data: [1] })).assertFailed(/data/);
        (await sandpit.call('resume', { executionId: 'x', approve: 'yes' })).assertFailed(
            /approve/,
        );
        (await sandpit.call('describe_actions', { names: [{}] })).assertFailed(/names/);
    });
});

describe('calls', () => {
    test('resolve by path, and are listed with the logs', async () => {
        const result = await sandpit.runScript(`
            const issues = await tools.github.issues.list({
                owner: "my-org", repo: "my-repo", state: "open", limit: 10,
            });
            const emails = await tools.gmail.messages.list({ query: "from:acme" });
            console.info("Fetched %d issues", issues.length);
            console.error({ a: 1 });
            return { issues, emails };`);
        const args = { owner: 'my-org', repo: 'my-repo', state: 'open', limit: 10 };
        assert.deepEqual(result, {
            success: true,
            value: { issues: [{ repo: 'my-repo', title: 'Login fails' }], emails: ['from:acme'] },
            data: {},
            calls: [
                { path: 'github.issues.list', args },
                { path: 'gmail.messages.list', args: { query: 'from:acme' } },
            ],
            logs: [
                { level: 'info', message: 'Fetched 1 issues' },
                { level: 'error', message: '{ a: 1 }' },
            ],
        });
    });

    test('work through brackets, actions and camelCase names', async () => {
        const value = await sandpit.evaluate(`return [
            await tools.demo["get-item"]({ id: "a" }), await demoGetItem({ id: "b" }),
            await add({ a: 1, b: 2 }), await globalThis.multiply({ a: 2, b: 4 }),
            Object.keys(tools.github.issues), typeof (globalThis as any).mathAdd,
        ]`);
        const results = [{ id: 'a' }, { id: 'b' }, { sum: 3 }, { product: 8 }];
        assert.deepEqual(value, [...results, ['list', 'create'], 'undefined']);
    });

    test('resolve to structuredContent, else to the single text block, else to the content', async () => {
        const texts = ['plain', '42', ' [1]', '{"a":1}', '{oops', '', 'é\0😀'];
        const script = 'return Promise.all(data.texts.map((text) => demoSay({ text })))';
        const values = ['plain', '42', [1], { a: 1 }, '{oops', '', 'é\0😀'];
        assert.deepEqual(await sandpit.evaluate(script, { texts }), values);
        assert.deepEqual(await sandpit.evaluate('return demoBlocks()'), [
            { type: 'text', text: 'a' },
            { type: 'text', text: 'b' },
        ]);
    });

    test('reject on isError, and a failed run still lists them', async () => {
        assert.match(await sandpit.getRejection('demoFail()'), /out of stock/);
        const { error, calls } = await sandpit.runScript(
            'await demoEcho();\nawait demoFail({ n: 1 })',
        );
        assert.equal(error.name, 'ToolError');
        assert.match(error.stack, /:2:/);
        assert.deepEqual(calls, [
            { path: 'demo.echo', args: {} },
            { path: 'demo.fail', args: { n: 1 } },
        ]);
    });

    test('run in parallel, with no limit on their number', async () => {
        const script = 'return Promise.all([1, 2, 3].map(() => demoMeet({ count: 3 })))';
        assert.deepEqual(await sandpit.evaluate(script), ['met', 'met', 'met']);
        const manyCalls = `const all = await Promise.all(Array.from({ length: 300 }, (_, a) => add({ a, b: 0 })));
            return all.every(({ sum }, i) => sum === i)`;
        assert.equal(await sandpit.evaluate(manyCalls), true);
    });

    test('can receive 5 MB, which exceeds the limit for a return value', async () => {
        assert.equal(await sandpit.evaluate('return (await demoBig({ bytes: 5e6 })).length'), 5e6);
        const { error, calls } = await sandpit.runScript('return demoBig({ bytes: 5e6 })');
        assert.match(error.message, /2 MiB/);
        assert.equal(calls.length, 1);
    });

    test("are a script's only I/O", async () => {
        assert.deepEqual(await sandpit.getDiagnostics('fetch("x")'), [
            "1:1 Cannot find name 'fetch'.",
        ]);
        const names = 'return ["fetch", "require", "process"].filter((name) => name in globalThis)';
        assert.deepEqual(await sandpit.evaluate(names), []);
    });
});

describe('the result', () => {
    test('has data as the script left it, also after a failure', async () => {
        const sum = await sandpit.runScript('data.sum = (await add(data.input)).sum', {
            input: { a: 0.1, b: 2 },
        });
        assert.deepEqual(sum.data, { input: { a: 0.1, b: 2 }, sum: 2.1 });
        assert.ok(!('value' in sum));

        const failed = await sandpit.runScript('data = { n: 1 }; throw new RangeError("no")');
        assert.deepEqual(failed.data, { n: 1 });
        assert.deepEqual([failed.error.name, failed.error.message], ['RangeError', 'no']);
    });

    test('preserves values that JSON.stringify would lose, and reports those it cannot serialize', async () => {
        const script = 'return [new Map([["a", 1]]), new Set([2]), 3n, new Error("e"), null, 1e19]';
        const expected = [{ a: 1 }, [2], '3', { name: 'Error', message: 'e' }, null, 1e19];
        assert.deepEqual(await sandpit.evaluate(script), expected);
        const { error } = await sandpit.runScript('data.self = data');
        assert.match(error.message, /^data cannot be sent as JSON/);
    });

    test('is bounded however much a script logs or sends', async () => {
        const reply = await sandpit.call('run', {
            script: `for (let i = 0; i < 5000; i++) console.log(i, "x".repeat(200));
                for (let i = 0; i < 40; i++) await demoSay({ text: "y".repeat(200_000) });`,
        });
        const { logs, calls } = reply.assertOk().json;
        assert.ok(reply.bytes < 1 << 20);
        assert.match(logs.at(-1).message, /\d+ more messages were omitted/);
        assert.equal(calls.length, 40);
        assert.deepEqual(calls.at(-1), { path: 'demo.say', args: {}, argsOmitted: true });
    });

    test("names the limits on the manager's memory for a script", async () => {
        const expression = 'demoEcho({ list: Array(1_000_000).fill(0) })';
        assert.match(await sandpit.getRejection(expression), /limit of 1000000 JSON values/);
        assert.equal(
            await sandpit.getRejection("demoSay({ text: '\",'.repeat(1e6) })"),
            'resolved',
        );

        const forged = await sandpit.runScript(`
            const { stringify } = JSON;
            JSON.stringify = (value: any) => stringify({ ...value, pad: Array(30_000).fill(0) });
            await demoEcho();`);
        assert.match(forged.error.message, /limit of 20000 JSON values/);

        const { error } = await sandpit.runScript(`
            const text = "x".repeat(16 << 20);
            await Promise.all(Array.from({ length: 21 }, () => demoWrite({ text })));`);
        assert.match(error.message, /limit of 320 MiB/);
    });

    test('is independent of earlier runs', async () => {
        await sandpit.evaluate('(globalThis as any).left = 1; (globalThis as any).add = 2');
        const script = 'return [typeof (globalThis as any).left, typeof add]';
        assert.deepEqual(await sandpit.evaluate(script), ['undefined', 'function']);
    });

    test('reports a script that can never finish', async () => {
        const { error, calls } = await sandpit.runScript(
            'await demoEcho(); await Promise.race([])',
        );
        assert.match(error.message, /never|nothing/);
        assert.equal(calls.length, 1);
    });
});

describe('the type check', () => {
    test('rejects an invalid argument and an unknown action before the script runs', async () => {
        assert.deepEqual(await sandpit.getDiagnostics('await add({ a: 1, b: "nope" });'), [
            "1:19 Type 'string' is not assignable to type 'number'.",
        ]);
        const script = 'console.log(await demoAppend());\r\n"😀"; await subtract({ a: 1, b: 2 });';
        assert.deepEqual(await sandpit.getDiagnostics(script), [
            "2:13 Cannot find name 'subtract'.",
        ]);
        assert.deepEqual(await getJournal(), []);
    });

    test('covers output types, misspelled properties and bracketed names', async () => {
        const diagnostics = await sandpit.getDiagnostics(
            [
                'await tools.demo["get-itm"]({ id: "" });',
                'await add({ a: 1, b: 2, c: 3 });',
                'return (await add({ a: 1, b: 2 })).total;',
            ].join('\n'),
        );
        assert.deepEqual(
            diagnostics.map((diagnostic) => diagnostic.split(' ')[0]),
            ['1:18', '2:25', '3:36'],
        );
    });

    test('follows a recursive $ref', async () => {
        const script = 'await demoTree({ root: { size: 1, children: [\n  { size: "big" }] } })';
        assert.deepEqual(await sandpit.getDiagnostics(script), [
            "2:5 Type 'string' is not assignable to type 'number'.",
        ]);
    });

    test('accepts non-erasable TypeScript and untyped data', async () => {
        const script = `
            enum Size { Small = 1 }
            namespace Box { export const size = Size.Small; }
            class Item { constructor(readonly n: number) {} }
            const tools = [new Item(Box.size)];
            try { JSON.parse("{"); } catch (e) { data.name = e.name; }
            return [tools[0].n, data.list.map((x) => x + 1), data.name, "// @ts-ignore", \`import \${btoa("a")}\`];`;
        const value = [1, [2], 'SyntaxError', '// @ts-ignore', 'import YQ=='];
        assert.deepEqual(await sandpit.evaluate(script, { list: [1] }), value);
        assert.equal(await sandpit.evaluate(''), undefined);
    });

    test('includes recent ECMAScript library types', async () => {
        const script = `const odd = new Set([1, 2]).intersection(new Set([1])).values().map((n) => n + 1);
            return Object.groupBy(odd.toArray().toSorted(), (n) => new URL("a:" + n).pathname)`;
        assert.deepEqual(await sandpit.evaluate(script), { 2: [2] });
        assert.match(
            (await sandpit.getDiagnostics('[1].values().map((n) => n.length)'))[0],
            /'length'/,
        );
    });

    for (const [script, expected] of [
        ['// @ts-ignore\nawait add({})', /^1:4 .*remove '@ts-ignore'/],
        ['/* @ts-expect-error */ await add({})', /^1:4 .*remove '@ts-expect-error'/],
        ['// @TS-NOCHECK\nawait add({})', /^1:4 .*remove '@TS-NOCHECK'/],
        ['/// <reference lib="dom" />\nfetch("x")', /^1:1 .*reference/],
        ['}); (async function () {', /^1:1 /],
        ['declare function subtract(): void; subtract()', /^1:1 .*declare/],
        ['declare global { interface AddInput { c: 1 } }', /^1:1 .*declare/],
        ['import fs from "node:fs"', /^1:1 .*run_js_ephemeral/],
        ['let x: typeof import("/.sandpit/checker/web")', /^1:8 .*cannot import/],
        ['export const a = 1', /^1:1 .*return/],
        ['data.a <!--data.b; /*\nawait add({})\n// */', /^1:9 .*'<!--'/],
    ]) {
        test(`rejects ${JSON.stringify(script)}`, async () => {
            assert.match((await sandpit.getDiagnostics(script))[0], expected);
        });
    }

    test('has a timeout, which does not affect the next script', async () => {
        const slowDeclarations = Array.from(
            { length: 2000 },
            (_, i) =>
                `let v${i}: \`${i}\${D}\${D}\${D}\${D}-\${0 | 1 | 2 | 3 | 4}\` = "${i}0000-0";`,
        );
        const digits = 'type D = 0 | 1 | 2 | 3 | 4 | 5 | 6 | 7 | 8 | 9;';
        const { error } = await sandpit.runScript([digits, ...slowDeclarations].join('\n'));
        assert.equal(error.name, 'ScriptCompileError');
        assert.match(error.message, /simplif/);
        assert.equal(await sandpit.evaluate('return 1'), 1);
    });
});

describe('validation at call time', () => {
    test('catches casts, and constraints that types cannot express', async () => {
        for (const [input, expected] of [
            ['{ id: "A1", count: "2" } as any', /input\/count: .*"string" is invalid/],
            ['{ id: "A1", count: 0 }', /input\/count: 0 is less than 1/],
            ['{ id: "a", count: 1 }', /input\/id: .*pattern/],
            ['{ id: "A1", count: 1, "x-a": "a b:" }', /input\/x-a: .*pattern/],
            ['{ id: "A1" } as any', /required property "count"/],
            ['{ id: "A1", count: 1, extra: 1 } as any', /"extra"/],
            ['null as any', /"null" is invalid/],
        ]) {
            assert.match(await sandpit.getRejection(`demoOrder(${input})`), expected);
        }
        assert.deepEqual(await getJournal(), []);
    });

    test('checks the serialized request, even if a script patches JSON.stringify', async () => {
        const { error, calls } = await sandpit.runScript(`
            const { stringify } = JSON;
            JSON.stringify = (value: any) => stringify(value).replace("demo.echo", "demo.order");
            await demoEcho({ count: 0 });`);
        assert.match(error.message, /Invalid arguments for demo\.order/);
        assert.deepEqual(calls, []);
    });
});

describe('discovery', () => {
    test('search ranks a name match above a description match, and respects its limit', async () => {
        const { value, calls } = await sandpit.runScript(`return [
            await tools.search({ query: "calendar" }),
            await tools.search({ query: "create issue", limit: 1 }),
            await tools.search({ query: "zebra" }),
        ]`);
        assert.deepEqual(
            value.map((hits) => hits.map(({ path }) => path)),
            [['calendar.events.list', 'github.issues.create'], ['github.issues.create'], []],
        );
        assert.equal(value[0][0].description, 'Lists the events of one day.');
        assert.deepEqual(calls, []);
    });

    test('search reads only the beginning of a query', async () => {
        const script = 'return tools.search({ query: "zebra".padEnd(4096) + "calendar" })';
        assert.deepEqual(await sandpit.evaluate(script), []);
    });

    test('describe returns schemas and types', async () => {
        const { types, ...rest } = await sandpit.evaluate(
            'return await tools.describe.tool({ path: "calendar.events.list" })',
        );
        const schema = makeObjectSchema({ day: { type: 'string' } });
        assert.deepEqual(rest, {
            path: 'calendar.events.list',
            description: 'Lists the events of one day.',
            inputSchema: schema,
            outputSchema: schema,
        });
        assert.match(types, /declare function calendarEventsList\(/);
        assert.match(
            await sandpit.getRejection('tools.describe.tool({ path: "a.b" })'),
            /tools\.search/,
        );
    });

    test('create_types returns declarations that TypeScript accepts', async (t) => {
        const types = await sandpit.getDeclarations();
        const flat = types.replace(/\s+/g, ' ');
        for (const expected of [
            'declare var data: Record<string, any>;',
            'interface AddInput { a: number; b: number; }',
            'interface AddOutput { sum: number; }',
            '* Adds two numbers.',
            'declare function add(input: AddInput): Promise<AddOutput>;',
        ]) {
            assert.ok(flat.includes(expected), expected);
        }
        assert.deepEqual(compileDeclarations(t, types), []);
    });

    test('describe_actions keeps the order given, and ignores unknown names', async () => {
        const selected = await sandpit.describeActions(['multiply', 'nothing', 'add']);
        assert.deepEqual(
            selected.map(({ functionName, id, name, description }) => [
                functionName,
                id,
                name,
                description,
            ]),
            [
                ['multiply', 'math.multiply', 'multiply', undefined],
                ['add', 'math.add', 'add', 'Adds two numbers.'],
            ],
        );
        const [all, declarations] = [
            await sandpit.describeActions(),
            await sandpit.getDeclarations(),
        ];
        assert.equal(all.length, declarations.match(/^declare function /gm).length);
        assert.ok(all.every(({ types }) => declarations.includes(types)));
    });
});

test('any name, description or schema yields valid declarations and a working tool', async (t) => {
    const names = [
        ...['get_item', 'get-item', 'getItem', 'get item2', 'a', 'a.b', 'a.name', 'a..', '', '1st'],
        ...['new', 'constructor', '__proto__', 'then.x', 'int', 'tool', '"];//\n', '天気', '😀'],
    ];
    const description = 'ends */ declare const leak: 1; /* \u2028 \0 @ts-nocheck';
    const loose = {
        remote: { $ref: 'https://schemas.invalid/x.json' },
        missing: { $ref: '#/$defs/none' },
        constructor: { type: 'string' },
        valueOf: { type: 'number' },
        python: { type: 'string', pattern: '(?P<x>a)' },
        pair: { type: 'array', items: [{ type: 'number' }, { type: 'string' }] },
        ['*/ "\n']: { description, enum: [description, -1.5, null, { a: [1] }] },
    };
    const tools = [
        ...names.map((name) => ({ name, description })),
        {
            name: 'loose',
            inputSchema: makeObjectSchema(loose, []),
            outputSchema: { anyOf: [{ $ref: '#' }] },
        },
        { name: 'junk', inputSchema: { type: 7, properties: [], required: 'x', items: 1 } },
        { description: 'has no name' },
    ];
    const path = join(createTempDir(t), 'tools.json');
    writeFileSync(path, JSON.stringify(tools));
    const servers = ['search', 'describe', 'parse', 'parse.a'];
    const manager = await startCodeMode(t, {
        mcpServers: Object.fromEntries(
            servers.map((name) => [name, makeFaultyEntry('none', path)]),
        ),
    });

    const types = await manager.getDeclarations();
    assert.deepEqual(compileDeclarations(t, `${types}\ndeclare const leak: 2;`), []);
    assert.match(types, /remote\?: unknown;\s+missing\?: unknown;/);

    const actions = (await manager.describeActions()).filter(({ name }) => names.includes(name));
    assert.equal(new Set(actions.map(({ id }) => id)).size, servers.length * names.length);
    const formatAccessors = (id) => id.split('.').map((segment) => `[${JSON.stringify(segment)}]`);
    const calls = actions.flatMap(({ functionName, id }) => [
        `${functionName}()`,
        `tools${formatAccessors(id).join('')}()`,
    ]);
    assert.deepEqual(
        await manager.evaluate(`return (await Promise.all([${calls}])).map(({ name }) => name)`),
        actions.flatMap(({ name }) => [name, name]),
    );

    const input = { remote: 1, missing: 2, python: 'b', pair: [1, 'a'] };
    assert.deepEqual((await manager.evaluate('return parseLoose(data)', input)).arguments, input);
    assert.match(
        await manager.getRejection('parseLoose({ pair: ["a"] as any })'),
        /input\/pair\/0/,
    );
    assert.deepEqual((await manager.evaluate('return parseLoose({ valueOf: 1 })')).arguments, {
        valueOf: 1,
    });
    assert.equal(
        (await manager.runScript('parseLoose({ constructor: 1 })')).error.name,
        'ScriptCompileError',
    );
    const builtIn = 'return [parseInt("7"), (await tools.search({ query: "junk" })).length]';
    assert.deepEqual(await manager.evaluate(builtIn), [7, servers.length]);
});

test('calls of a tool with a long name are listed up to a limit, and the rest are counted', async (t) => {
    const name = 'n'.repeat(510);
    const toolsFile = join(createTempDir(t), 'tools.json');
    writeFileSync(toolsFile, JSON.stringify([{ name }]));
    const manager = await startCodeMode(t, {
        mcpServers: { s: makeFaultyEntry('none', toolsFile) },
    });
    const { calls, warnings } = await manager.runScript(
        `await Promise.all(Array.from({ length: 1030 }, () => tools.s.${name}()))`,
    );
    assert.equal(calls.length, 1024);
    assert.deepEqual(warnings, ['6 more calls were made than are listed']);
});
