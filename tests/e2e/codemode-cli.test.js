// `sandpit script` and `sandpit types`.

import assert from 'node:assert/strict';
import { existsSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { makeOfficialEntry, makeStdioEntry, user } from './codemode/index.js';
import { createCli } from '../harness/cli.js';
import { fileScope } from '../harness/index.js';

const cli = createCli(fileScope, {}, user);
user.writeConfig({
    mcpServers: {
        math: makeStdioEntry('math'),
        fs: makeOfficialEntry('filesystem', '${ROOT_DIR:-.}'),
    },
    roles: { adder: { tools: ['math.add'] } },
});

function saveFile(name, text) {
    writeFileSync(join(user.home, name), text);
    return name;
}

const saveWriterScript = (...names) =>
    saveFile(
        'write.ts',
        `for (const path of ${JSON.stringify(names)})
            await fsWriteFile({ path, content: "" }).catch(console.warn);`,
    );
const filterExistingPaths = (...names) => names.filter((name) => existsSync(join(user.home, name)));

test('script prints the result', async () => {
    const path = saveFile('sum.ts', 'return (await tools.math.add({ a: data.a, b: 0.1 })).sum');
    const { status, stdout, stderr } = await cli.runCommand(['script', path, '--data', '{"a":2}']);
    assert.deepEqual([status, stderr], [0, '']);
    assert.deepEqual(JSON.parse(stdout), {
        success: true,
        value: 2.1,
        data: { a: 2 },
        calls: [{ path: 'math.add', args: { a: 2, b: 0.1 } }],
        logs: [],
    });
});

test('a failure exits 1, and diagnostics name the file', async () => {
    const failure = await cli.runCommand([
        'script',
        saveFile('wrong.ts', '\nmathAdd({ a: 1, b: "" })'),
    ]);
    assert.equal(failure.status, 1);
    assert.match(failure.stderr, /^wrong\.ts:2:17: Type 'string'/);
    assert.equal(JSON.parse(failure.stdout).error.name, 'ScriptCompileError');
    const latin1 = Buffer.from('throw "caf\xe9"', 'latin1');
    assert.equal((await cli.runCommand(['script'], { input: latin1 })).status, 1);
    assert.equal((await cli.runCommand(['script', '-e', 'await Promise.race([])'])).status, 124);
});

test('an upstream startup failure is reported before the diagnostics that it causes', async () => {
    const broken = { mcpServers: { gone: { command: 'false' } }, poolSize: 0 };
    const env = {
        SANDPIT_CONFIG: join(user.home, saveFile('broken.json', JSON.stringify(broken))),
    };
    const { stderr } = await cli.runCommand(['script', '-e', 'tools.gone.list()'], { env });
    assert.match(stderr, /^sandpit: server "gone": .*\nscript:1:7: Property 'gone'/);
});

test('without a terminal, a call that needs approval is denied', async () => {
    const { stdout, stderr } = await cli.runCommand(['script', saveWriterScript('piped')], {
        input: 'y\n',
    });
    assert.match(stderr, /no terminal/);
    assert.match(JSON.parse(stdout).logs[0].message, /denied/);
    assert.deepEqual(filterExistingPaths('piped'), []);
});

test('on a terminal, each call prompts for approval', async () => {
    const names = ['first', 'second', 'third', 'fourth', 'fifth'];
    const terminal = cli.startTerminal(`sandpit script ${saveWriterScript(...names)} >/dev/null`);
    for (const [i, answer] of ['y\n', '\n', 'YES\n', '\x04'].entries()) {
        await terminal.waitForOutput(RegExp(`"path": "${names[i]}"[^]*\\[y/N\\]`));
        terminal.sendKeys(answer);
    }
    (await terminal.ended).assertOk();
    assert.deepEqual(filterExistingPaths(...names), ['first', 'third']);
});

test("upstream servers get each command's working directory and environment", async () => {
    const other = join(user.home, 'other');
    mkdirSync(other);
    const args = ['script', '-e', 'return (await fsListAllowedDirectories()).content'];
    for (const options of [{ cwd: other }, { env: { ROOT_DIR: other } }]) {
        assert.match(JSON.parse((await cli.runCommand(args, options)).stdout).value, /\/other$/);
    }
});

test("types prints the declarations of the caller's role", async () => {
    const { status, stdout } = await cli.runCommand(['types'], { env: { SANDPIT_ROLE: 'adder' } });
    assert.equal(status, 0);
    assert.deepEqual(stdout.match(/(?<=^declare function )\w+/gm), ['mathAdd']);
});

test('invalid arguments and settings exit with 125 and name the cause', async () => {
    for (const [args, cause, env] of [
        [['script', '-e', '', '--data', '[1]'], /--data/],
        [['script', '.'], /one file/],
        [['types'], /unknown role "nobody"/, { SANDPIT_ROLE: 'nobody' }],
        [['types'], /mcpServers/, { SANDPIT_CONFIG: join(user.home, saveFile('none.json', '{}')) }],
    ]) {
        const { status, stderr } = await cli.runCommand(args, { env });
        assert.equal(status, 125);
        assert.match(stderr, cause);
    }
});
