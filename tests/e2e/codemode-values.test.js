// What passes between a model, a script and a tool: values, schemas, forms of code and reply sizes.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text as readText } from 'node:stream/consumers';
import { describe, test } from 'node:test';

import { getRunResult, makeStdioEntry, startCodeMode, user } from './codemode/index.js';
import { schemaCases } from './codemode/schema-cases.js';
import { handleMessage } from './codemode/verbatim-server.js';
import { createCli } from '../harness/cli.js';
import { createTempDir, fileScope, serveHttp } from '../harness/index.js';
import { createIsolateTools } from '../harness/isolate.js';

const MAX_TEXT_BYTES = 32 * 1024;

const idSchema = { type: 'integer', exclusiveMaximum: 2 ** 64 };
const tools = [
    ...Object.entries(schemaCases).map(([name, { root, schema }]) => ({
        name,
        inputSchema: { type: 'object', properties: { x: schema }, ...root },
    })),
    {
        name: 'fetchAll',
        inputSchema: { properties: { ids: { type: 'array', items: idSchema, uniqueItems: true } } },
    },
];
const toolsPath = join(createTempDir(fileScope), 'tools.json');
writeFileSync(toolsPath, JSON.stringify(tools));

const { url } = await serveHttp(fileScope, async (request, response) =>
    response.end(handleMessage((await readText(request)) || '{}')),
);
const config = {
    mcpServers: {
        s: {
            command: process.execPath,
            args: [join(import.meta.dirname, 'codemode/verbatim-server.js'), toolsPath],
        },
        web: { url },
        demo: makeStdioEntry('demo'),
    },
};
const sandpit = await startCodeMode(fileScope, config);
await sandpit.getDeclarations();
const { runJs, runTs } = createIsolateTools(sandpit);

const makeText = (text) => ({ type: 'text', text });
const formatReplyInput = (result) => JSON.stringify({ json: JSON.stringify(result) });

describe('integers beyond 53 bits', () => {
    const ids = '[1844674407370955161,-9223372036854775808,18446744073709551615,9007199254740993]';
    const record = `{"ids":${ids},"small":7,"real":1.5e+300}`;

    test('keep their digits from a result to the next call', async () => {
        for (const server of ['s', 'web']) {
            for (const json of [
                `{"content":[],"structuredContent":${record}}`,
                JSON.stringify({ content: [makeText(record)] }),
            ]) {
                const script = `const record = await tools.${server}.reply(data);
                    return [await tools.${server}.show(record), JSON.stringify(record), record]`;
                assert.deepEqual(await sandpit.evaluate(script, { json }), [
                    `got ${record}`,
                    record,
                    { ids: ids.slice(1, -1).split(','), small: 7, real: 1.5e300 },
                ]);
            }
        }
    });

    test('compile as BigInt, and are not rounded for validation', async () => {
        const script = 'return sFetchAll({ ids: [18446744073709551614n, 18446744073709551615n] })';
        assert.equal(
            await sandpit.evaluate(script),
            'got {"ids":[18446744073709551614,18446744073709551615]}',
        );
    });

    test('are rejected as a number that may have been rounded', async () => {
        for (const id of ['1844674407370955161', 'Number("9007199254740993")'])
            assert.match(await sandpit.getRejection(`sShow({ id: ${id} })`), /"id" .*precision/);
        assert.equal(
            await sandpit.evaluate('return sShow({ ns: 1799416481123 * 1e6, mass: 5.97e24 })'),
            'got {"ns":1799416481123000000,"mass":5.97e+24}',
        );
    });
});

test('arguments are converted as results are, or rejected', async () => {
    const input = '{ map: new Map([["a", new Set([1])]]), error: new Error("e") }';
    assert.equal(
        await sandpit.evaluate(`return sShow(${input})`),
        'got {"map":{"a":[1]},"error":{"name":"Error","message":"e"}}',
    );
    assert.match(await sandpit.getRejection('sShow({ n: NaN })'), /"n" is NaN/);
    assert.match(await sandpit.getRejection('sShow({ n: Promise.resolve(1) })'), /Await/);
});

describe("all of a tool's result", () => {
    const structuredContent = { rows: [1, 2] };
    const image = { type: 'image', data: 'AA==', mimeType: 'image/png' };

    test('is reached with callRaw, and what a plain call omits is reported', async () => {
        const result = { content: [makeText('Only 2 of 90 rows'), image], structuredContent };
        const input = formatReplyInput(result);
        const { value, warnings } = await sandpit.runScript(
            `return [await sReply(${input}), await sReply(${input}), await callRaw(tools.s.reply, ${input})]`,
        );
        assert.deepEqual(value, [structuredContent, structuredContent, result]);
        assert.equal(warnings.length, 2);
        assert.match(warnings[0], /^s\.reply .*"Only 2 of 90 rows".*callRaw/);
        assert.match(warnings[1], /"image"/);
    });

    test('causes no warning if the text repeats structuredContent', async () => {
        for (const texts of [
            [JSON.stringify(structuredContent, null, 2)],
            ['[1, 2]'],
            ['1', '2'],
        ]) {
            const input = formatReplyInput({ content: texts.map(makeText), structuredContent });
            assert.equal((await sandpit.runScript(`return sReply(${input})`)).warnings, undefined);
        }
    });

    test('is on the error of a failed call', async () => {
        const result = { content: [makeText('failed')], structuredContent, isError: true };
        const input = formatReplyInput(result);
        const { data, error } = await sandpit.runScript(`
            data.raw = await callRaw(sReply, ${input});
            await sReply(${input}).catch((e) => { data.parts = [e.content, e.structuredContent] });
            await sReply(${input});`);
        assert.deepEqual(data, { raw: result, parts: [result.content, structuredContent] });
        assert.deepEqual([error.name, error.message], ['ToolError', 'failed\n{"rows":[1,2]}']);
    });

    test('needs the same types and approval through callRaw', async () => {
        assert.match((await sandpit.getDiagnostics('callRaw(demoAdd, { a: 1 })'))[0], /'b'/);
        const run = await sandpit.runScript('return callRaw(demoWrite)');
        assert.equal((await sandpit.resume(run, false)).error.name, 'ApprovalDeniedError');
    });
});

describe('schemas', () => {
    for (const [name, { valid, invalid = [] }] of Object.entries(schemaCases)) {
        test(name, async () => {
            const formatCall = (x, cast) => `tools.s.${name}({ x: ${JSON.stringify(x)}${cast} })`;
            const calls = [
                ...valid.map((x) => formatCall(x, '')),
                ...invalid.map((x) => `${formatCall(x, ' as any')}.catch((e) => e.name)`),
            ];
            assert.deepEqual(await sandpit.evaluate(`return Promise.all([${calls}])`), [
                ...valid.map((x) => `got ${JSON.stringify({ x })}`),
                ...invalid.map(() => 'TypeError'),
            ]);
        });
    }

    test('a misspelled property beside conditional ones is still a type error', async () => {
        const [diagnostic] = await sandpit.getDiagnostics('sIfThen({ x: { pth: "a" } })');
        assert.match(diagnostic, /'pth'/);
    });
});

describe('forms of code', () => {
    for (const code of [
        'async () => { return 42 }',
        'async () => {\nreturn 42 };',
        '() => 42 // the answer',
        '(async () => { await 0; return 42 })()',
        'async function () { return 42 }',
        'export default async function main() { return 42 }',
        'async function run() { return half() * 2 }\nfunction half() { return 21 }',
        'const n = 42;\nconst compute = async () => n;',
        'async function main() { return 42 }\nmain();',
        'async function main() { return 42 }\nawait main()',
        'function main() { return 42 }\nmain',
        'const n = 6\nn * 7',
        '```js\nreturn 42\n```',
        '\n```typescript\r\nasync () => 42\r\n```\n',
        '/*\n```\n*/ return 42',
    ]) {
        test(`${JSON.stringify(code)} gives its value`, async () => {
            assert.equal(await sandpit.evaluate(code), 42);
            for (const run of [runJs, runTs]) assert.equal((await run(code)).result, '42');
        });
    }

    for (const [code, expected] of [
        ['function double(n) { return 2 * n }', /no call.*return await double\(/],
        ['function a() {}\nfunction b() {}', /defines a and b but makes no call/],
        ['async ({ tools }) => 42', /takes parameters.*body alone/],
        ['Here it is:\n```js\nreturn 42\n```', /without Markdown/],
        ['```js\nconst n = 42\n```\n```js\nn\n```', /without Markdown/],
        ['export const n = 42', /return/],
    ]) {
        test(`${JSON.stringify(code)} is told what to change`, async () => {
            assert.match((await sandpit.runScript(code)).error.message, expected);
            for (const run of [runJs, runTs]) assert.match((await run(code)).error, expected);
        });
    }

    test('an unused helper is not called', async () => {
        const result = await sandpit.runScript(
            'await demoEcho();\nfunction unused() { return demoFail() }',
        );
        assert.deepEqual([result.success, result.calls.length], [true, 1]);
    });

    test('positions are those of the text that was sent', async () => {
        const code = '```js\nlet a; (() => { a.b })()\n```';
        for (const run of [runJs, runTs]) assert.match((await run(code)).error, /:2:19\b/);
        assert.match((await sandpit.getDiagnostics('```ts\n  missing\n```'))[0], /^2:3 /);
    });

    test('a last expression neither aborts pending calls nor fails the run', async () => {
        const pending = await sandpit.runScript('demoEcho().then(() => console.log("done"));\n1');
        assert.deepEqual([pending.value, pending.logs[0].message], [1, 'done']);
        const { success, logs } = await sandpit.runScript('const a: any = {}; a.a = a; a');
        assert.ok(success);
        assert.match(logs[0].message, /last expression is not the result/);
    });

    test('a returned function is an error in a script', async () => {
        assert.match((await sandpit.runScript('return async () => 42')).error.message, /Call it/);
    });
});

describe('the text block', () => {
    /** Asserts that `reply` is bounded and links to its whole result, and returns that result. */
    async function assertAbridged(reply, maxBytes = MAX_TEXT_BYTES) {
        const result = getRunResult(reply);
        assert.ok(Buffer.byteLength(reply.text) <= maxBytes, `${reply.text.length} characters`);
        const { uri } = reply.getFile('result.json');
        assert.ok(reply.json.truncated.endsWith(uri));
        assert.deepEqual(JSON.parse(await sandpit.readResource(uri)), result);
        return result;
    }

    test('omits long arguments, and keeps the value', async () => {
        const reply = await sandpit.call('run', {
            script: 'for (let i = 0; i < 60; i++) await sShow({ text: "x".repeat(2000) }); return 7',
        });
        const { calls } = await assertAbridged(reply, 5000);
        assert.equal(calls[59].args.text.length, 2000);
        assert.deepEqual([reply.json.value, reply.json.calls.length], [7, 60]);
    });

    test('does not grow with each approval', async () => {
        let reply = await sandpit.call('run', {
            script: 'for (let i = 0; i < 10; i++) await demoWrite({ text: "x".repeat(2000) })',
        });
        for (let i = 0; i < 10; i++) {
            assert.ok(reply.text.length < 8000);
            const { executionId, args } = reply.json.paused;
            assert.equal(args.text.length, 2000);
            reply = await sandpit.call('resume', { executionId, approve: true });
        }
        assert.equal((await assertAbridged(reply, 5000)).calls.length, 10);
    });

    test('is bounded for a value of any shape, which structuredContent has in full', async () => {
        const makers = [
            () => 'é"\u0001'.repeat(150_000),
            () => Array.from({ length: 50_000 }, (_, id) => ({ id, name: 'row' })),
            () => Object.fromEntries(Array.from({ length: 50_000 }, (_, id) => [`k${id}`, id])),
            () => ({ ['k'.repeat(100_000)]: 1 }),
            () => Array.from({ length: 300 }).reduce((inner) => [inner, 'x'.repeat(300)], []),
        ];
        for (const makeValue of makers) {
            const reply = await sandpit.call('run', { script: `return (${makeValue})()` });
            assert.deepEqual((await assertAbridged(reply)).value, makeValue());
        }
    });

    test('keeps small members beside large ones', async () => {
        const reply = await sandpit.call('run', {
            script: 'data.text = "d".repeat(1e5); console.log("note"); return { text: data.text, count: 3 }',
        });
        await assertAbridged(reply);
        const { value, logs } = reply.json;
        assert.deepEqual([value.count, logs[0].message], [3, 'note']);
        assert.match(value.text, /^d{20000,}… \(100000 bytes in total\)$/);
    });
});

test('`sandpit script` keeps the digits in --data, and prints the whole value', async (t) => {
    const cli = createCli(t, {}, user);
    user.writeConfig(config);
    const script = 'async () => [await sShow(data), "x".repeat(1.5e6)]';
    const data = '{"a":1844674407370955161,"b":18446744073709551615}';
    const { stdout } = await cli.runCommand(['script', '-e', script, '--data', data]);
    assert.deepEqual(JSON.parse(stdout).value, [`got ${data}`, 'x'.repeat(1.5e6)]);
    assert.ok(stdout.includes(`"args":${data}`));
});
