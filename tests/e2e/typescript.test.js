// One transformer serves every path: the same TypeScript gives the same result in an isolate, in
// code mode and in a container.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { createCli, createTempTree } from '../harness/cli.js';
import { readRepositoryFile } from '../harness/docs.js';
import { fileScope, images, serveHttp, startManager } from '../harness/index.js';
import { createIsolateTools } from '../harness/isolate.js';
import { makeStdioEntry, startCodeMode, user } from './codemode/index.js';

const cli = createCli(fileScope);
const { runTs } = createIsolateTools(await startManager(fileScope, { user }));
const codeMode = await startCodeMode(fileScope, { mcpServers: { demo: makeStdioEntry('demo') } });

/** Runs the project `files`, or only its file `entry`. */
const runProject = (t, files, entry = '.') =>
    cli.runCommand(['run', entry], { cwd: createTempTree(t, files) });

function assertPrintsAnswer({ stdout, stderr, status }) {
    assert.deepEqual({ stdout, stderr, status }, { stdout: '42\n', stderr: '', status: 0 });
}

const ENUM = 'enum E { A = 42 } const n: number = E.A; console.log(n);';

/** Each program sets `answer` to 42. */
const PROGRAMS = {
    enums: `enum A { x = 40, y } enum A { z = 1 } const enum B { one = 1 }
        const answer = A[41] === 'y' && A.y + B.one * A.z;`,
    'parameter properties': `class A {
            constructor(private a: number, readonly b = 2) {}
            getSum() { return this.a + this.b; }
        }
        const answer = new A(40).getSum();`,
    'decorators and auto-accessors': `const double = (method: any, _: any) =>
            function (this: any) { return 2 * method.call(this); };
        class A { accessor n = 21; @double getValue() { return this.n; } }
        const answer = new A().getValue();`,
    'merged namespaces': `namespace A { export const base = 30; }
        namespace A.B { export const getTotal = () => base + new Item().size + Size.Small; }
        namespace A.B { export class Item { size = 10; } export enum Size { Small = 2 } }
        import C = A.B;
        const answer = await C.getTotal();`,
    'mutable namespace exports': `namespace A {
            export let n = 0, unset: number;
            export var { step } = { step: 1 };
            export function update() { ({ n } = { n: n + step }); unset = { n }.n; n++; }
        }
        A.n = 10; A.step = 10.5; A.update();
        const answer = A.n + A.unset;`,
    'shadowed namespace exports': `namespace A {
            export let n = 1;
            export class A { n = n; }
            const readParameter = (n: number) => n;
            function readHoisted() { { var n = 10; } return n; }
            export function getSum() {
                let sum: typeof n = readParameter(2) + readHoisted();
                for (const n of [3]) sum += n;
                try { throw 4; } catch (n) { sum += n; }
                n: { const n = 5; sum += n; break n; }
                enum E { n = 6, m = n }
                return sum + E.m + new A().n + (n as number);
            }
        }
        A.n = 6;
        const answer = A.getSum();`,
};

for (const [name, program] of Object.entries(PROGRAMS)) {
    describe(name, () => {
        test('in an isolate', async () => {
            const reply = await runTs(`${program}\nreturn answer`);
            assert.equal(reply.result, '42', reply.text);
        });

        test('in code mode', async () => {
            assert.equal(await codeMode.evaluate(`${program}\nreturn answer`), 42);
        });

        test('in a container', async (t) => {
            const files = { 'main.ts': `${program}\nconsole.log(answer)` };
            assertPrintsAnswer(await runProject(t, files, 'main.ts'));
        });

        test('keeps line numbers', async (t) => {
            const code = `${program}\n\nthrow new Error('expected' as string);`;
            const line = code.split('\n').length;
            assert.match((await runTs(code)).error, RegExp(`at snippet\\.ts:${line}:7$`));
            const result = await runProject(t, { 'main.ts': code }, 'main.ts');
            result.assertFailed(RegExp(`Error: expected\n +at .*/main\\.ts:${line}:7`), 1);
        });
    });
}

describe('module formats', () => {
    const exportedEnum = 'export enum E { A = 42 } export type T = number;';
    const projects = {
        'an ES module': { 'index.ts': `import 'node:os'; ${ENUM}` },
        'CommonJS with a type import': {
            'index.ts': `import type { Stats } from 'node:fs'; require('node:os'); ${ENUM}`,
        },
        'CommonJS with import and export assignments': {
            'package.json': '{"main": "main.cts"}',
            'main.cts': `import answer = require('./answer.cts'); console.log(answer);`,
            'answer.cts': 'enum E { A = 42 } export = E.A;',
        },
        'a hashbang, a directive and a decorator': {
            'index.ts': `\ufeff#!/usr/bin/env node\r\n'use strict';\r\n@((c: any) => c) class A {}
                console.log((function (this: any) { return this ?? 42; })());`,
        },
        'TypeScript that imports a value and a type': {
            'index.mts': `import { E, T } from './e.ts'; console.log(E.A as T);`,
            'e.ts': exportedEnum,
        },
        'JavaScript that imports TypeScript indirectly': {
            'index.mjs': `import './a.mjs';`,
            'a.mjs': `const { E } = await import('./e.ts'); console.log(E.A);`,
            'e.ts': exportedEnum,
        },
        'JavaScript that requires TypeScript': {
            'index.js': `console.log(require('./e.ts').E.A);`,
            'e.ts': exportedEnum,
        },
    };
    for (const [name, files] of Object.entries(projects)) {
        test(name, async (t) => assertPrintsAnswer(await runProject(t, files)));
    }

    test('a file without an extension, -e and stdin', async (t) => {
        assertPrintsAnswer(await runProject(t, { main: `#!/usr/bin/env node\n${ENUM}` }, 'main'));
        assertPrintsAnswer(await cli.runCommand(['run', '-e', ENUM]));
        assertPrintsAnswer(await cli.runCommand(['run', '-'], { input: `export {}; ${ENUM}` }));
    });
});

test('a syntax error has its file, line and column', async (t) => {
    const result = await runProject(t, { 'index.ts': 'enum E { A }\nconst s = "é😀", x = ;' });
    result.assertFailed(/SyntaxError: .*\n {4}at \/workspace\/index\.ts:2:22\n/, 1);
});

test("the transformer does not use or replace the script's dependencies", async (t) => {
    const result = await runProject(t, {
        'package.json': '{"dependencies": {"ms": "2.1.3"}}',
        'index.ts': `require('ms');
            require('node:assert').throws(() => require.resolve('oxc-transform')); ${ENUM}`,
    });
    assert.equal(result.assertOk(), '42\n');
});

test('Node 18 reports the version that TypeScript needs', async (t) => {
    const cwd = createTempTree(t, { 'main.ts': ENUM });
    const result = await cli.runCommand(['run', '--image', images.node18, 'main.ts'], { cwd });
    result.assertFailed(/cannot run TypeScript.*--image with Node 22\.18/);
});

test('an isolate image with an older Node is rejected with both versions', async () => {
    const oldCli = createCli(fileScope, { SANDPIT_ISOLATE_IMAGE: images.node18 });
    const result = await oldCli.runCommand(['eval', '-e', 'return 1']);
    result.assertFailed(/has Node v18\..*need 26 or later/);
});

test('without the packages in the registry, JavaScript and type annotations run', async (t) => {
    let requestCount = 0;
    const registry = await serveHttp(t, (_request, response) => {
        requestCount++;
        response.writeHead(404).end();
    });
    const offlineCli = createCli(t, { npm_config_registry: `${registry.url}/` });

    for (const code of [
        'console.log(42)',
        `import os from 'node:os'; export * from 'node:path'; export { os };
            export const answer = await 42; export default { answer }; console.log(answer);`,
    ]) {
        assertPrintsAnswer(await offlineCli.runCommand(['run', '-e', code]));
    }
    assert.equal(requestCount, 0, 'JavaScript does not install the transformer');

    const result = await offlineCli.runCommand(['run', '-e', 'console.log(42 as number)']);
    assert.equal(result.assertOk(), '42\n');
    assert.match(result.stderr, /the TypeScript transformer is unavailable[^]*oxc/);
});

test('isolates and containers pin the same transformer packages', () => {
    const [isolate, runtime] = ['isolate', 'runtime'].map(
        (name) => JSON.parse(readRepositoryFile(`images/${name}/package.json`)).dependencies,
    );
    assert.partialDeepStrictEqual(isolate, runtime);
});
