// run_javascript and run_typescript: the language, the result format and isolation.

import assert from 'node:assert/strict';
import { Console } from 'node:console';
import { describe, test } from 'node:test';

import {
    clients,
    createUser,
    fileScope,
    inspectContainer,
    startManager,
} from '../harness/index.js';
import { createIsolateTools } from '../harness/isolate.js';

const user = createUser(fileScope);
const sandpit = await startManager(fileScope, { user });
const { runJs, runTs, evaluate } = createIsolateTools(sandpit);

const joinLines = (...parts) => parts.join('\n');

for (const revision of Object.keys(clients)) {
    test(`the ${revision} client lists and calls both tools`, async (t) => {
        const manager = await startManager(t, { revision, user });
        const { tools } = await manager.client.listTools();
        for (const name of ['run_javascript', 'run_typescript']) {
            const tool = tools.find((candidate) => candidate.name === name);
            assert.deepEqual(tool.inputSchema.required, ['code']);
            assert.equal(tool.annotations.openWorldHint, true);
            assert.match(tool.description, /512 MB[^]*30 s[^]*8388608/);
        }
        const listWorkers = () => manager.listContainers('worker');
        assert.deepEqual(await listWorkers(), [], 'a worker started before the first call');

        const tool = createIsolateTools(manager);
        assert.equal((await tool.runJs('return 6 * 7')).result, '42');
        assert.equal((await tool.runTs('const n: number = 42; return n')).result, '42');
        assert.notDeepEqual(await listWorkers(), []);
    });
}

describe('the reply', () => {
    test('has the duration, then the sections in order', async () => {
        const reply = await runJs('console.error("e"); console.log("o"); return 1');
        assert.match(reply.heading, /^Ran in [\d.]+ ms$/);
        assert.equal(reply.text, `${reply.heading}\n\nstdout:\no\n\nstderr:\ne\n\nresult:\n1`);
    });

    test('omits empty sections', async () => {
        assert.deepEqual((await runJs('')).sections, []);
        assert.deepEqual((await runTs('type A = 1 // nothing runs')).sections, []);
        assert.deepEqual((await runJs('return undefined')).sections, []);
    });

    test('keeps the output of a snippet that throws', async () => {
        const reply = await runJs('console.log("before"); throw new RangeError("no")');
        assert.match(reply.heading, /^Failed after [\d.]+ ms$/);
        assert.equal(reply.stdout, 'before');
        assert.equal(reply.error, 'RangeError: no\n    at snippet.js:1:30');
    });

    test('shows every kind of result, in full', async () => {
        for (const [code, expected] of [
            ['null', 'null'],
            ['0', '0'],
            ['false', 'false'],
            ['""', "''"],
            ['"é😀\\0."', 'é😀\0.'],
            ['"\\ud800"', '\ufffd'],
            ['10n', '10n'],
            ['Promise.resolve([1])', '[ 1 ]'],
            ['[[[[[1]]]]]', '[\n  [\n    [ [ [ 1 ] ] ]\n  ]\n]'],
        ]) {
            assert.equal((await runJs(`return ${code}`)).result, expected);
        }
        assert.match(
            (await runJs('return Array.from({length: 500}, (_, i) => i)')).result,
            /499\n]$/,
        );
    });

    test('names a missing or mistyped argument', async () => {
        (await sandpit.call('run_javascript', {})).assertFailed(/code/);
        (await sandpit.call('run_typescript', { code: 1 })).assertFailed(/code/, /string/);
    });
});

describe('isolation', () => {
    test('no state persists between calls', async () => {
        const inspectGlobals =
            'return [typeof kept, typeof [].kept, typeof URL.kept, console.log.name]';
        const before = await evaluate(inspectGlobals);
        await evaluate('globalThis.kept = Array.prototype.kept = URL.kept = 1; console.log = Date');
        assert.deepEqual(await evaluate(inspectGlobals), before);
        assert.deepEqual(before.slice(0, 3), ['undefined', 'undefined', 'undefined']);

        await runJs('console.group(); console.count()');
        assert.equal((await runJs('console.count()')).stdout, 'default: 1');
        assert.notEqual(
            await evaluate('return Math.random()'),
            await evaluate('return Math.random()'),
        );
    });

    test('there is no host, timer, file system or stream', async () => {
        const absent = `require module process Buffer __dirname setTimeout setInterval setImmediate
            AbortSignal.timeout Atomics.waitAsync WebAssembly FinalizationRegistry Request FormData
            Blob ReadableStream Response.prototype.blob`.split(/\s+/);
        const types = await evaluate(`return [${absent.map((name) => `typeof ${name}`)}]`);
        assert.deepEqual(new Set(types), new Set(['undefined']));
    });

    test("objects provided to a snippet belong to the snippet's realm", async () => {
        const code = `
            let error;
            try { new URL("") } catch (caught) { error = caught }
            return [console.log, fetch, error, structuredClone({}), new TextEncoder().encode("")]
                .map((given) => given.constructor.constructor("return globalThis")() === globalThis)`;
        assert.deepEqual(await evaluate(code), [true, true, true, true, true]);
    });

    test('using a Node API gets a hint to use run_js_ephemeral', async () => {
        for (const code of ['require("fs")', 'process.env', 'setTimeout()', 'await import("fs")']) {
            assert.match((await runJs(code)).error, /run_js_ephemeral/, code);
        }
    });

    test('workers run in hardened containers', async () => {
        const [{ name }] = await sandpit.listContainers('worker');
        const { Config, HostConfig, Mounts } = await inspectContainer(name);
        assert.equal(HostConfig.NetworkMode, 'none');
        assert.deepEqual(HostConfig.CapDrop, ['ALL']);
        assert.ok(HostConfig.Memory > 512 << 20);
        assert.doesNotMatch(Config.User, /^(0|root|)(:|$)/);
        assert.deepEqual(
            Mounts.filter(({ RW, Type }) => RW || Type === 'bind'),
            [],
        );
    });
});

describe('TypeScript', () => {
    const programs = {
        'types of every kind': `
            interface A<T> { a: T } type B = keyof A<1>; declare const unused: B;
            abstract class C { abstract m(): void } function id<const T>(x?: T): T { return x! }
            return (<number>id(40) as number) + (2 satisfies number)`,
        enums: `enum A { x = 40, y } enum A { z = 1 } const enum B { one = 1 }
            return A[41] === "y" && A.y + B.one * A.z`,
        'parameter properties': `class A { constructor(private a: number, readonly b = 2) {}
            sum() { return this.a + this.b } } return new A(40).sum()`,
        namespaces: `namespace A.B { export let n = 40; export const bump = () => ++n }
            namespace A.B { export const next = () => bump() }
            import C = A.B; C.next(); await 0; C.next(); return A.B.n`,
        'ambient blocks': 'declare global { var x: 1 } declare module "m" {} return 42',
        decorators: `const twice = (method: any) => () => 2 * method();
            class A { @twice m() { return 21 } } return new A().m()`,
        accessors: 'class A { accessor n = 42 } return new A().n',
        using: `let n = 41; { using _ = { [Symbol.dispose]() { n++ } } } return n`,
        'type errors, which are not checked': 'const n: string = 42; return n',
    };
    for (const [name, code] of Object.entries(programs)) {
        test(name, async () =>
            assert.equal((await runTs(code)).text.split('\n\n')[1], 'result:\n42'),
        );
    }

    test('sent to run_javascript gets a hint', async () => {
        assert.match((await runJs('const n: number = 1')).error, /looks like TypeScript/);
        assert.doesNotMatch((await runJs('const = 1')).error, /TypeScript/);
    });
});

describe('errors', () => {
    test("a stack trace has the source line numbers, and only the snippet's frames", async () => {
        const throwingCode = joinLines(
            'function inner() { throw new Error("deep") }',
            'async function outer() { await 0; [1].map(inner) }',
            'await outer()',
        );
        for (const [run, name, preamble] of [
            [runJs, 'snippet.js', '// 😀'],
            [runTs, 'snippet.ts', 'enum E { a, b } class P { constructor(public x: E) {} }'],
            [runTs, 'snippet.ts', 'namespace N { export let x = 1 } @((c: any) => c) class D {}'],
        ]) {
            const { error } = await run(joinLines(preamble, throwingCode));
            assert.equal(
                error.replace(/(\.[jt]s:\d+):\d+/g, '$1'),
                joinLines(
                    'Error: deep',
                    `    at inner (${name}:2)`,
                    '    at Array.map (<anonymous>)',
                    `    at outer (${name}:3)`,
                    `    at async ${name}:4`,
                ),
            );
            assert.match(error, /:2:26\)/);
        }
    });

    test('error.stack inside a snippet has the same line numbers', async () => {
        const { result } = await runTs('enum E { a, b }\nreturn new Error("x").stack');
        assert.equal(result, 'Error: x\n    at snippet.ts:2:8');
    });

    test('an error inside a built-in class shows only the caller', async () => {
        for (const code of ['new URL("x")', 'new Headers({"a b": 1})', 'await fetch("x")']) {
            const frames = (await runJs(`\n${code}`)).error.match(/^ +at .*/gm);
            assert.match(frames.join('\n'), /^ {4}at (async )?snippet\.js:2:\d+( \{)?$/);
        }
    });

    test('a syntax error gives line and column, and nothing runs', async () => {
        for (const run of [runJs, runTs]) {
            for (const [code, position] of [
                ['console.log("é😀");\r\nconst s = "é😀", x = ;', '2:22'],
                ['console.log(1)\n  }\nconsole.log(2)', '2:3'],
                ['console.log(1)\n}', '2:1'],
                ['console.log(1)\nif (true) {\n\n', '2:12'],
                ['let a;\nlet a;', '2:5'],
            ]) {
                const reply = await run(code);
                assert.deepEqual(reply.sections, ['error']);
                assert.match(
                    reply.error,
                    RegExp(`^SyntaxError: .*\n    at snippet.[jt]s:${position}\n`),
                );
            }
        }
        assert.match((await runJs('let x = ;')).error, /\nlet x = ;\n {8}\^$/);
        const { error } = await runTs('namespace A {\nexport let x: = 1 }');
        assert.match(error, /^SyntaxError: Unexpected token\n {4}at snippet\.ts:2:15/);
    });

    test('import and export get a hint to use run_js_ephemeral', async () => {
        const statements = ['import fs from "fs"', 'import "x"', 'export default 1', 'import.meta'];
        for (const [run, code] of [
            ...statements.flatMap((code) => [runJs, runTs].map((run) => [run, code])),
            [runTs, 'import type { A } from "a"'],
            [runTs, 'export const a: number = 1'],
            [runTs, 'export interface A {}'],
            [runTs, 'export enum A { b }'],
            [runTs, 'export async function f() {}'],
            [runJs, 'import { a } from "a"'],
            [runJs, 'import * as a from "a"'],
        ]) {
            const { error } = await run(`// one\n${code}`);
            assert.match(error, /import and export are not supported[^]*:2:[^]*run_js_ephemeral/);
        }
    });

    test('anything can be thrown', async () => {
        assert.equal((await runJs('throw "text"')).error, "Uncaught 'text'");
        assert.equal((await runJs('throw undefined')).error, 'Uncaught undefined');
        assert.equal((await runJs('throw { code: 7 }')).error, 'Uncaught { code: 7 }');
        assert.match((await runJs('throw new Error("a", { cause: "b" })')).error, /\[cause\]: 'b'/);
        const revoked = 'const p = Proxy.revocable({}, {}); p.revoke(); throw p.proxy';
        assert.match((await runJs(revoked)).error, /cannot be printed/);
    });

    test('an unhandled rejection fails the run', async () => {
        const { error } = await runJs('async function main() { throw new Error("lost") }\nmain()');
        assert.match(error, /^Unhandled promise rejection: Error: lost\n {4}at main \(snippet/);
        assert.doesNotMatch(error, /isolate|sandpit/);
        assert.equal((await runJs('Promise.reject(7)')).error, 'Unhandled promise rejection: 7');
        assert.doesNotMatch((await runJs('Promise.reject({})')).error, /\n/);
    });

    test('a snippet that overwrites built-ins affects only itself', async () => {
        await runJs('JSON.stringify = Array.prototype.map = Map = String = null; return { a: 1 }');
        await runJs(`Array.prototype.map = () => [{ kind: "valueOf", properties: [["object", 1]] }];
            console.log({})`);
        assert.equal((await runJs('return { a: 1 }')).result, '{ a: 1 }');
    });
});

describe('console', () => {
    test('methods map to stdout and stderr', async () => {
        const methods = ['log', 'info', 'debug', 'warn', 'error', 'trace'];
        const reply = await runJs(methods.map((name) => `console.${name}("${name}")`).join('\n'));
        assert.equal(reply.stdout, 'log\ninfo\ndebug');
        assert.equal(reply.stderr, 'warn\nerror\nTrace: trace\n    at snippet.js:6:9');
    });

    const calls = [
        'log(1, -0, NaN, 1n, "s", true, null, undefined, Symbol("s"), ["s", -0])',
        'log({ a: { b: { c: { d: 1 }, e: {}, f: [1], g: new Map([[1, 2]]) } }, "x-y": 1 })',
        'log(Array.from({ length: 120 }, (_, i) => i * 7), Array(20000).fill("a"))',
        'log([1, , , 4], Array(50000), Object.assign([1], { extra: true }))',
        'log(new Map([[{ k: 1 }, new Set("ab")]]), new Set(Array(150).keys()), new WeakSet())',
        'log(new (class Point { x = 1 })(), new (class List extends Array {})(2), Object.create(null))',
        'log(function f() {}, async () => {}, function* g() {}, class A extends Map {}, Math.max)',
        'log(new Date(0), new Date(NaN), /a/gi, Object(1), Object("s"), (function* () {})())',
        'log(new Uint8Array([1, 2]), new Float64Array(3).subarray(1), new BigInt64Array(1))',
        'log({ get a() { throw 1 }, set b(v) {}, get c() { return 1 }, set c(v) {} })',
        'log(((o) => ((o.self = o), (o.list = [o]), o))({}), ((o) => [o, o])({ shared: 1 }))',
        'log(JSON.parse(\'{"__proto__": 1, "constructor": 2}\'), Object.create(Map.prototype))',
        'log({ [Symbol.for("nodejs.util.inspect.custom")]: () => "custom" }, new Proxy({ a: 1 }, {}))',
        'log([new Proxy(new Proxy([1], { get: () => 2 }), {})], ((p) => (p.revoke(), p.proxy))(Proxy.revocable({}, {})))',
        'log(new Map([["a", 1]]).keys(), new Set([1]).values(), { text: "long ".repeat(40) + "\\n" })',
        'log("%s %s %d %i %f %j %O %c%%", "s", { toString: () => "own" }, "4", 1.5, "2.5", { a: new Date(0) }, [1], "", "end")',
        'log("100%", {}); console.log(); console.log("%d", { valueOf: () => 3 })',
        'dir({ a: { b: { c: { d: 1 } } } }, { depth: null })',
        'table([{ a: 1, b: "x" }, { a: 2 }]); console.table({ row: [1, 2] }, ["0"])',
        'group("g"); console.log("a\\nb"); console.groupEnd(); console.count("c"); console.count("c")',
    ];
    test("values print as Node's own console prints them", async () => {
        for (const call of calls) {
            let expected = '';
            const stdout = { write: (text) => (expected += text) };
            const nodeConsole = new Console({ stdout, ignoreErrors: false, colorMode: false });
            new Function('console', `console.${call}`)(nodeConsole);
            assert.equal(`${(await runJs(`console.${call}`)).stdout}\n`, expected, call);
        }
    });

    test('errors, assertions, timers and promises print', async () => {
        const reply = await runJs(
            joinLines(
                'class MyError extends Error { code = 7 }; console.log(new MyError("m"))',
                'console.assert(true, "fine"); console.assert(false, "wrong")',
                'console.time("t"); console.timeEnd("t"); console.log(Promise.resolve())',
            ),
        );
        assert.match(reply.stdout, /^MyError: m\n {4}at snippet\.js:1:\d+ \{\n {2}code: 7\n\}\n/);
        assert.match(reply.stdout, /\nt: [\d.]+m?s\nPromise \{ <unknown> \}$/);
        assert.equal(reply.stderr, 'Assertion failed: wrong');
    });

    test('printing an iterator does not consume it', async () => {
        const code = 'const keys = new Set("ab").keys(); console.log(keys); return [...keys]';
        assert.deepEqual(await evaluate(code), ['a', 'b']);
    });
});

describe("the Web APIs match Node's", () => {
    // Each probe runs in this process and in the isolate. `attempt` returns a call's value or the
    // name of its error.
    const helpers = `const attempt = async (call) => {
        try { return await call() } catch (error) { return "threw " + error.name }
    };
    const all = (...calls) => Promise.all(calls.map(attempt));`;

    const probes = {
        async Headers(all) {
            const headers = new Headers([
                ['B', ' 1 '],
                ['a', 'é'],
                ['Set-Cookie', 'x'],
            ]);
            headers.append('b', 2);
            headers.append('set-cookie', 'y');
            const copy = new Headers(headers);
            copy.set('B', '');
            copy.delete('A');
            const entries = [];
            copy.forEach((value, name) => entries.push(name, value));
            return all(
                () => [[...headers], [...headers.keys()], [...headers.values()], entries],
                () => [headers.get('B'), headers.get('z'), copy.has('a'), headers.getSetCookie()],
                () => [String(headers), [...new Headers({ n: null })], [...new Headers()]],
                ...[{ 'a b': 1 }, { '': 1 }, { a: 'x\ny' }, { a: '€' }, [['a']], 'a', null].map(
                    (init) => () => new Headers(init),
                ),
            );
        },

        async Response(all) {
            const getFields = (r) => [r.status, r.statusText, r.ok, r.type, r.url, [...r.headers]];
            const used = new Response('{"a":"é"}', { status: 404, statusText: 'Gone' });
            const [asText, asBytes] = [used.clone(), used.clone()];
            const empty = new Response();
            return all(
                async () => [getFields(used), used.bodyUsed, await used.json(), used.bodyUsed],
                () => used.text(),
                () => used.clone(),
                () => asText.text(),
                async () => [...new Uint8Array(await asBytes.arrayBuffer())],
                async () => [await empty.text(), await empty.text(), empty.bodyUsed, empty.body],
                () => new Response(new Uint8Array([0, 239, 187, 191, 65, 255]).subarray(1)).text(),
                () => getFields(new Response(new URLSearchParams('a=1'))),
                () =>
                    [Response.json(1), Response.error(), Response.redirect('http://a')].map(
                        getFields,
                    ),
                () => Response.error().headers.set('a', 1),
                () => new Response('{').json(),
                () => new Response('', { status: 199 }),
                () => new Response('x', { status: 204 }),
                () => Response.json(undefined),
            );
        },

        async AbortController(all) {
            const controller = new AbortController();
            const { signal } = controller;
            const either = AbortSignal.any([signal, new AbortController().signal]);
            const events = [signal.aborted, signal.reason];
            const removedListener = () => events.push('removed');
            signal.onabort = (event) => events.push(event.type, event.target === signal);
            signal.addEventListener('abort', { handleEvent: () => events.push('object') });
            signal.addEventListener('abort', removedListener);
            signal.removeEventListener('abort', removedListener);
            controller.abort();
            controller.abort('again');
            const { name, message, code } = signal.reason;
            return all(
                () => [events, name, message, code, either.reason === signal.reason],
                () => [signal.reason instanceof DOMException, signal.reason instanceof Error],
                () => signal.throwIfAborted(),
                () => AbortSignal.abort('why').reason,
                () => new AbortSignal(),
            );
        },

        async 'TextEncoder and TextDecoder'(all) {
            const encoder = new TextEncoder();
            const decode = (bytes, ...args) =>
                new TextDecoder(...args).decode(new Uint8Array(bytes));
            const buffer = new Uint8Array(4);
            const streaming = new TextDecoder();
            return all(
                () => [
                    encoder.encoding,
                    [...encoder.encode('aé😀\ud800')],
                    encoder.encode().length,
                ],
                () => encoder.encode('abc').buffer.byteLength,
                () => [encoder.encodeInto('aé😀', buffer), [...buffer]],
                () => [decode([239, 187, 191, 97, 255]), new TextDecoder().decode()],
                () => decode([239, 187, 191], 'utf-8', { ignoreBOM: true }),
                () => [decode([97, 0], 'UTF-16LE'), decode([233], 'latin1')],
                () => new TextDecoder('latin1').encoding,
                () => decode([255], 'utf-8', { fatal: true }),
                () => streaming.decode(new Uint8Array([240, 159]), { stream: true }),
                () => streaming.decode(new DataView(new Uint8Array([0, 152, 128]).buffer, 1)),
                () => new TextDecoder('klingon'),
                () => new TextDecoder().decode('text'),
            );
        },

        async 'URL and URLSearchParams'(all) {
            const url = new URL('../é ?b=1&a=2&b=3#h', 'https://u:p@BÜCHER.example:443/x/y/');
            const { searchParams } = url;
            const steps = [url.href, url.origin, url.host, url.pathname, searchParams.getAll('b')];
            for (const change of [
                () => searchParams.append('q', 'a b&\ud800'),
                () => searchParams.sort(),
                () => searchParams.delete('b', '1'),
                () => searchParams.set('a', 9),
                () => (url.search = '?z=1'),
                () => Object.assign(url, { port: 8080, hash: '', protocol: 'http' }),
            ]) {
                change();
                steps.push(JSON.stringify(url), [...searchParams], searchParams.size);
            }
            return all(
                () => steps,
                () =>
                    ['?a=+%zz', { a: 1 }, [['a', 1]]].map((init) => `${new URLSearchParams(init)}`),
                () => [URL.canParse('x'), URL.canParse('x', url), searchParams.get('none')],
                () => new URL('x'),
                () => (url.href = 'x'),
                () => new URLSearchParams([['a']]),
            );
        },

        async 'atob, btoa and structuredClone'(all) {
            const original = {
                date: new Date(0),
                map: new Map([[1, /a/g]]),
                error: new RangeError('e'),
            };
            original.self = original;
            const copy = structuredClone(original);
            const buffer = new ArrayBuffer(4);
            return all(
                () => [btoa('é\0'), atob(' 6Q A= '), btoa(null)],
                () => btoa('€'),
                () => atob('*'),
                () => [copy !== original, copy.self === copy, copy.date, `${copy.map.get(1)}`],
                () => [copy.error instanceof RangeError, structuredClone(undefined)],
                () => [
                    structuredClone(buffer, { transfer: [buffer] }).byteLength,
                    buffer.byteLength,
                ],
                () => structuredClone(() => {}),
                () => structuredClone({ symbol: Symbol() }),
            );
        },
    };

    for (const [name, probe] of Object.entries(probes)) {
        test(name, async () => {
            const code = `${helpers} return Object.values({ ${probe} })[0](all)`;
            const expected = JSON.parse(JSON.stringify(await new Function(code)()));
            assert.deepEqual(await evaluate(code), expected);
        });
    }
});
