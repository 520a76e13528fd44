// `sandpit eval`.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { createCli } from '../harness/cli.js';
import { fileScope, serveHttp } from '../harness/index.js';

const server = await serveHttp(fileScope, (request, response) => response.end('fetched'));
const cli = createCli(fileScope, { SANDPIT_ALLOW: server.allow });

async function evaluate(code, ...flags) {
    const { status, stdout, stderr } = await cli.runCommand(['eval', ...flags, '-e', code]);
    return { status, stdout, stderr };
}

test('stdout, stderr and the result are printed without truncation', async () => {
    const code = 'console.log("o".repeat(1e5)); console.error("e"); return { n: 42 as number }';
    const stdout = `${'o'.repeat(1e5)}\n{ n: 42 }\n`;
    assert.deepEqual(await evaluate(code), { status: 0, stdout, stderr: 'e\n' });
    assert.deepEqual(await evaluate(''), { status: 0, stdout: '', stderr: '' });
});

test('the code may come from a file or stdin', async () => {
    const typed = '\ufeff#!/usr/bin/env -S sandpit eval\nconst n: number = 42; return n';
    for (const name of ['a.ts', 'a.js']) writeFileSync(join(cli.user.home, name), typed);
    assert.equal((await cli.runCommand(['eval', 'a.ts'])).stdout, '42\n');
    assert.equal((await cli.runCommand(['eval'], { input: typed })).stdout, '42\n');
    assert.match((await cli.runCommand(['eval', 'a.js'])).stderr, /looks like TypeScript/);
});

test('a snippet can use fetch', async () => {
    const { stdout } = await evaluate(`return (await fetch("${server.sandboxUrl}")).text()`);
    assert.equal(stdout, 'fetched\n');
});

test('an uncaught error exits with 1', async () => {
    assert.deepEqual(await evaluate('console.log(1); throw new Error("no")'), {
        status: 1,
        stdout: '1\n',
        stderr: 'Error: no\n    at snippet.ts:1:23\n',
    });
});

test('a timeout exits with 124', async () => {
    const looping = await evaluate('for (;;);', '--timeout', '200ms');
    assert.equal(looping.status, 124);
    assert.match(looping.stderr, /limit of 0\.2 s.*--timeout/);

    const unsettled = await evaluate('await new Promise(() => {})', '--timeout', '0');
    assert.equal(unsettled.status, 124);
    assert.match(unsettled.stderr, /never have ended/);
});

test('a usage error exits with 125', async () => {
    for (const [args, cause] of [
        [['missing.ts'], /missing\.ts/],
        [['.'], /sandpit run/],
        [['-e', '', 'extra'], /one file/],
        [['-e', '', '--timeout', 'soon'], /--timeout/],
    ]) {
        const { status, stderr } = await cli.runCommand(['eval', ...args]);
        assert.equal(status, 125);
        assert.match(stderr, cause);
    }
});
