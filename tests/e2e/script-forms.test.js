// The languages and forms of `code` that run_js and run_js_ephemeral accept.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { fileScope, images, startManager } from '../harness/index.js';

const sandpit = await startManager(fileScope);
const sandbox = await sandpit.createSandbox();

const FENCE = '```';

/** Each script prints 42, once. These run on every supported Node version. */
const JAVASCRIPT_FORMS = {
    CommonJS: `if (require.main === module) console.log(module.exports.answer = 42)`,
    'require with top-level await': `const { sep } = require('path'); console.log(await 41 + sep.length)`,
    'import with __dirname': `import path from 'path'; console.log(path.relative(__dirname, '42'))`,
    'a declared require': `import { createRequire } from 'module';
        const require = createRequire(import.meta.url); require('os'); console.log(42)`,
    'an arrow function': 'async () => { return 42 }',
    'an uncalled function': `import os from 'os'; // comment
        async function main() { return os && 42; }`,
    'an anonymous function': 'function () { console.log(42); };',
    'a default export': 'export default async () => 42',
    'a function in a variable': `const main = async () => require('os') && 42; // comment`,
    'a called function': 'function print() { console.log(42); }\n(() => print())();',
    'a top-level return': `import { sep } from 'path';\nreturn await 41 + sep.length; // comment`,
    'a return in CommonJS': `return require('os') && 42`,
    'a Markdown fence': `${FENCE}js\nconsole.log(42)\n${FENCE}\n`,
};

const TYPESCRIPT_FORMS = {
    'an enum': 'enum E { A = 42 } const n: number = await E.A; console.log(n);',
    CommonJS: `const os: object = require('os'); console.log(os && 42);`,
    'a fenced function': `${FENCE}ts\nasync (): Promise<number> => { return 42; }\n${FENCE}`,
    'a top-level return': `import os from 'os'; const n: number = await 42; return os && n;`,
};

async function assertPrintsAnswer(runner, code) {
    const { stdout, stderr, changes } = (await runner.run(code)).assertOk();
    assert.deepEqual(
        { stdout, stderr, changes },
        { stdout: '42\n', stderr: undefined, changes: {} },
    );
}

for (const [language, forms] of Object.entries({ JAVASCRIPT_FORMS, TYPESCRIPT_FORMS })) {
    for (const [name, code] of Object.entries(forms)) {
        test(`${language}: ${name}`, () => assertPrintsAnswer(sandbox, code));
    }
}

test('a fresh container converts the code too, and reports no extra file', async () => {
    await assertPrintsAnswer(sandpit, JAVASCRIPT_FORMS.CommonJS);
    await assertPrintsAnswer(sandpit, TYPESCRIPT_FORMS['a fenced function']);
});

test('Node 18 runs every JavaScript form, and names the version for TypeScript', async () => {
    const oldSandbox = await sandpit.createSandbox({ image: images.node18 });
    for (const code of Object.values(JAVASCRIPT_FORMS)) await assertPrintsAnswer(oldSandbox, code);
    (await oldSandbox.run('let n: number')).assertFailed(/SyntaxError.*Node 22\.18/);
});

test('an error has the line number in the code that was sent', async () => {
    const statement = `throw new Error('expected');`;
    for (const code of [
        `require('os');\n\n${statement}`,
        `interface A {\n}\n${statement}`,
        `type A = 1;\nrequire('os');\n${statement}`,
        `${FENCE}js\nasync () => {\n${statement}\n}\n${FENCE}`,
        `import 'os';\nif (0 as number) return;\n${statement}`,
    ]) {
        const reply = (await sandbox.run(code)).assertFailed(/Error: expected/);
        assert.match(reply.stderr, /Error: expected\n +at .*\.mjs:3:[17]\b/, code);
    }
    const reply = (await sandpit.run(`require('os');\n\n${statement}`)).assertFailed();
    assert.match(reply.stderr, /Error: expected\n +at .*\/workspace\/index\.js:3:7\b/);

    const invalid = await sandbox.run('let a: number;\nlet b = ;');
    assert.match(invalid.assertFailed(/SyntaxError/).stderr, /\.mjs:2:9\n/);
});

test('a returned value is printed in full, and one that never settles is an error', async () => {
    const reply = await sandbox.run('return { a: { b: { c: { d: new Map([[1n, 2]]) } } } }');
    assert.match(reply.assertOk().stdout, /1n => 2/);
    (await sandbox.run('return new Promise(() => {})')).assertFailed(/never settled/);
});

test('a script without a visible effect gets advice', async () => {
    const reply = (await sandbox.run('function add(a, b) { return a + b; }')).assertOk();
    assert.match(reply.texts[1], /printed nothing.*console\.log/);
});

test('prose around the code gets advice', async () => {
    const reply = await sandbox.run(`Here is the code:\n${FENCE}js\nconsole.log(42)\n${FENCE}`);
    reply.assertFailed(/SyntaxError.*no prose/);
});

test('CommonJS loads local CommonJS files, and starts itself as a worker', async () => {
    const code = `const { Worker, isMainThread, parentPort } = require('worker_threads');
        if (isMainThread) new Worker(__filename).on('message', console.log);
        else parentPort.postMessage(require('./answer'));`;
    const files = [{ path: 'answer.js', content: 'module.exports = 42' }];
    assert.equal((await sandpit.run(code, { files })).assertOk().json, 42);
});

test('a converted script leaves no file in its sandbox', async () => {
    await assertPrintsAnswer(sandbox, JAVASCRIPT_FORMS.CommonJS);
    assert.doesNotMatch(await sandbox.getOutput('ls -A'), /sandpit-run/);
});
