// `sandpit run`: languages, directories, files and environment variables.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { createCli, createTempTree } from '../harness/cli.js';
import { startEngineProxy } from '../harness/engine-proxy.js';
import { createTempDir, fileScope, images, reserveFreePort, serveHttp } from '../harness/index.js';
import { createRegistryHandler } from '../harness/npm-registry.js';

const handleRegistryRequest = createRegistryHandler(fileScope, [
    { name: 'pad' },
    { name: 'pad', version: '1.1.0' },
]);
/** The registry delays its responses until this promise settles. */
let registryDelay = Promise.resolve();
const registry = await serveHttp(fileScope, (...exchange) =>
    registryDelay.finally(() => handleRegistryRequest(...exchange)),
);
const cli = createCli(fileScope, { npm_config_registry: `${registry.url}/` });

const ESM = `import { argv } from 'node:process'; import { fileURLToPath } from 'node:url';
    if (argv[1] === fileURLToPath(import.meta.url)) console.log(await 42);`;
const COMMONJS = `if (require.main === module) console.log(42);`;
const LIST = `console.log(require('fs').readdirSync('.', { recursive: true }).sort().join(' '))`;

const runFile = (t, name, code, ...flags) =>
    cli.runCommand(['run', ...flags, name], { cwd: createTempTree(t, { [name]: code }) });

for (const [name, code] of Object.entries({
    'module.js': ESM,
    'common.js': COMMONJS,
    'a space.cjs': COMMONJS,
    'no-extension': `#!/usr/bin/env node\n${COMMONJS}`,
    'bom-crlf.mjs': `\ufeff#!/usr/bin/env node\r\nconsole.log(\`\r\n\`.length + 41);\r\n`,
})) {
    test(`runs ${name}`, async (t) => {
        const { stdout, stderr, status } = await runFile(t, name, code);
        assert.deepEqual({ stdout, stderr, status }, { stdout: '42\n', stderr: '', status: 0 });
    });
}

test('detects the language of code from -e and from stdin', async () => {
    assert.equal(await cli.getOutput(['run', '-e', ESM]), '42');
    assert.equal(await cli.getOutput(['run'], { input: COMMONJS }), '42');
    assert.equal(await cli.getOutput(['run', '-'], { input: ESM }), '42');
});

test('Node 18 runs ES modules and CommonJS', async (t) => {
    const imageFlags = ['--image', images.node18];
    assert.equal((await runFile(t, 'a.js', ESM, ...imageFlags)).assertOk(), '42\n');
    assert.equal((await runFile(t, 'a.js', COMMONJS, ...imageFlags)).assertOk(), '42\n');
});

test("an error reports the script's file name and line, with Node's exit code", async (t) => {
    const job = await runFile(t, 'bad.js', `\n\nthrow new Error('boom');`);
    job.assertFailed(/bad\.js:3[^]*Error: boom/, 1);
});

test('an unusable script is named in the error', async (t) => {
    (await cli.runCommand(['run', 'absent.js'])).assertFailed(/absent\.js: No such file/);
    (await runFile(t, 'wide.js', Buffer.from('\ufeff1', 'utf16le'))).assertFailed(
        /wide\.js.*UTF-16/,
    );
    (await cli.runCommand(['run', createTempDir(t)])).assertFailed(/nothing to run.*index\.js/);
    const cwd = createTempTree(t, { 'app/package.json': '{\n"name": "a",\n}', 'app/index.js': '' });
    (await cli.runCommand(['run', 'app'], { cwd })).assertFailed(/app\/package\.json.*line 3/);
});

test('running a file copies only that file', async (t) => {
    const cwd = createTempTree(t, {
        'a.js': LIST,
        'secret.txt': '',
        'package.json': { type: 'module' },
    });
    assert.equal(await cli.getOutput(['run', 'a.js'], { cwd }), 'a.js files node_modules');
});

test('running a directory omits secrets unless included, and reports them', async (t) => {
    const secrets = ['.env', 'lib/.env.local', '.npmrc', '.git/HEAD', 'node_modules/x/index.js'];
    const emptyFiles = Object.fromEntries(secrets.map((path) => [path, '']));
    const cwd = createTempTree(t, { 'index.js': LIST, 'lib/a.js': '', ...emptyFiles });

    const piped = await cli.runCommand(['run', '.'], { cwd });
    assert.equal(piped.assertOk(), 'files index.js lib lib/a.js node_modules\n');
    assert.match(piped.stderr, /^sandpit: excluded .*lib\/\.env\.local/);

    const terminal = await cli.startTerminal('sandpit run . --include .env', { cwd }).ended;
    terminal.assertOk();
    const [, omittedNames] = terminal.screen.match(
        /^sandpit: excluded (.*); to copy one, add --include/,
    );
    assert.equal(omittedNames.split(', ').sort().join(), '.git,.npmrc,lib/.env.local,node_modules');
    assert.match(terminal.screen, /^\.env files index\.js/m);
});

test("no progress bar overwrites a script's last line while files are collected", async (t) => {
    const code = `const fs = require('fs'); fs.ftruncateSync(fs.openSync('big', 'w'), 100e6);
        process.stdout.write('no newline');`;
    const cwd = createTempTree(t, { 'app/index.js': code });
    const terminal = await cli.startTerminal('sandpit run app --out out', { cwd }).ended;
    terminal.assertOk();
    assert.equal(terminal.screen, 'no newline');
});

test('a directory gets the versions in its lockfile, even with a BOM and CRLF', async (t) => {
    const toWindowsJson = (value) =>
        `\ufeff${JSON.stringify(value, null, 2).replaceAll('\n', '\r\n')}`;
    const manifest = { main: 'src/main', dependencies: { pad: '^1.0.0' } };
    const files = {
        'package.json': toWindowsJson(manifest),
        'src/main.js': `console.log(require('pad'))`,
    };
    const pad = { version: '1.0.0', resolved: 'https://elsewhere.invalid/pad/-/pad-1.0.0.tgz' };
    const lock = { lockfileVersion: 3, packages: { '': manifest, 'node_modules/pad': pad } };

    const locked = createTempTree(t, { ...files, 'package-lock.json': toWindowsJson(lock) });
    assert.equal(await cli.getOutput(['run', locked]), 'pad@1.0.0');

    const yarnRun = await cli.runCommand(['run', createTempTree(t, { ...files, 'yarn.lock': '' })]);
    assert.equal(yarnRun.assertOk(), 'pad@1.1.0\n');
    assert.match(yarnRun.stderr, /yarn\.lock is not used.*--package-lock-only/);
});

test('a directory without an entry file runs its start script', async (t) => {
    const directory = createTempTree(t, { 'package.json': { scripts: { start: 'echo started' } } });
    assert.equal(await cli.getOutput(['run', directory, '--', '--now']), 'started --now');
});

test('--dep installs with a progress bar, and is suggested on a terminal', async () => {
    const code = `console.log(require('pad'))`;
    const terminal = cli.startTerminal(`sandpit run --dep pad@1.0 -e "${code}"`);
    await (registryDelay = terminal.waitForOutput(/\[[= ]+\] \w+/));
    assert.ok((await terminal.ended).assertOk().endsWith('\r\x1b[Kpad@1.0.0\r\n'));
    assert.match(
        (await cli.startTerminal(`sandpit run -e "${code}"`).ended).stdout,
        /add --dep pad/,
    );

    const piped = await cli.runCommand(['run', '--dep', 'pad@1.0', '-e', code]);
    assert.deepEqual([piped.assertOk(), piped.stderr], ['pad@1.0.0\n', '']);
    (await cli.runCommand(['run', '--dep', 'absent', '-e', '1'])).assertFailed(/absent/);
});

test('an image pull shows a progress bar on a terminal, and Ctrl-C cancels it', async (t) => {
    const progressDetail = { current: 1 << 20, total: 2 << 20 };
    const event = JSON.stringify({ id: 'layer', status: 'Downloading', progressDetail });
    const engine = await startEngineProxy(t, {
        intercept: ({ url }, response) =>
            url.includes('/images/create') && (response.write(`${event}\n`), true),
    });
    const proxiedCli = createCli(t, { DOCKER_HOST: engine.host, SANDPIT_POOL_SIZE: '0' });
    const terminal = proxiedCli.startTerminal(
        'exec sandpit run --image registry.invalid/slow -e 1',
    );
    await terminal.waitForOutput(/\[={12} {12}\] Pulling .*: 1 MiB of 2 MiB/);
    terminal.sendKeys('\x03');
    assert.equal((await terminal.ended).status, 130);
});

test('only the environment variables named by --env are passed', async () => {
    const env = { NAMED: 'a b\nc', UNNAMED: 'secret' };
    const code = `const e = process.env; console.log(JSON.stringify([e.NAMED, e.SET, e.UNNAMED]))`;
    const output = await cli.getOutput(['run', '--env', 'NAMED', '--env=SET=1=2', '-e', code], {
        env,
    });
    assert.deepEqual(JSON.parse(output), ['a b\nc', '1=2', null]);
    (await cli.runCommand(['run', '--env', 'UNSET', '-e', '1'])).assertFailed(
        /UNSET: no such variable/,
    );
});

const WRITE = `const fs = require('fs'); fs.mkdirSync('sub');
    fs.writeFileSync('sub/a.bin', Buffer.from([0, 255, 13, 10]));`;

test('new files are written to --out, even after a failure', async (t) => {
    const cwd = createTempDir(t);
    const job = await cli.runCommand(['run', '-o', 'new/out', '-e', `${WRITE} process.exit(3)`], {
        cwd,
    });
    assert.equal(job.status, 3);
    assert.deepEqual(fs.readdirSync(join(cwd, 'new/out'), { recursive: true }), [
        'sub',
        'sub/a.bin',
    ]);
    assert.deepEqual([...fs.readFileSync(join(cwd, 'new/out/sub/a.bin'))], [0, 255, 13, 10]);
});

test('without --out, the location of the saved files is printed', async (t) => {
    const cwd = createTempDir(t);
    const { stderr } = await cli.runCommand(['run', '-e', WRITE], { cwd });
    const [, saved] = stderr.match(/wrote 1 file \(sub\/a\.bin\), saved in (.*);.*--out/);
    assert.equal(fs.statSync(join(saved, 'sub/a.bin')).size, 4);
    assert.deepEqual(fs.readdirSync(cwd), []);
});

test('symbolic links on either side cannot redirect writes outside --out', async (t) => {
    const [outputDirectory, outside] = [createTempDir(t), createTempTree(t, { kept: 'kept' })];
    fs.symlinkSync(join(outside, 'kept'), join(outputDirectory, 'file'));
    const code = `const fs = require('fs');
        fs.symlinkSync('${outside}', 'link'); fs.writeFileSync('file', 'new', { mode: 0o4777 });`;
    await cli.getOutput(['run', '--out', outputDirectory, '-e', code]);
    assert.deepEqual(fs.readdirSync(outputDirectory), ['file']);
    assert.equal(fs.lstatSync(join(outputDirectory, 'file')).mode & 0o7022, 0);

    fs.symlinkSync(outside, join(outputDirectory, 'sub'));
    (await cli.runCommand(['run', '--out', outputDirectory, '-e', WRITE])).assertFailed(
        /sub\/a\.bin/,
    );
    assert.deepEqual(fs.readdirSync(outside), ['kept']);
    assert.equal(fs.readFileSync(join(outside, 'kept'), 'utf8'), 'kept');
});

test('an unwritable --out fails before the script starts', async (t) => {
    const cwd = createTempTree(t, { taken: '' });
    const job = await cli.runCommand(['run', '--out', 'taken', '-e', 'console.log(1)'], { cwd });
    job.assertFailed(/--out: cannot write in taken/);
    assert.equal(job.stdout, '');
});

test('a deleted working directory is reported as an error', async (t) => {
    const job = await cli.runBash('rmdir "$PWD"; sandpit run -e 1', { cwd: createTempDir(t) });
    job.assertFailed(/working directory/);
});

test('-p serves until it is interrupted', async () => {
    const port = await reserveFreePort();
    const code = `require('http').createServer((q, s) => s.end('hi'))
        .listen(${port}, () => console.log('listening'))`;
    const job = cli.start(['run', '-p', `${port}`, '-e', code]);
    await job.waitForOutput(/listening/);
    assert.equal(await (await fetch(job.stderr.match(/http:\S+/)[0])).text(), 'hi');
    job.child.kill('SIGINT');
    assert.equal((await job.ended).signal, 'SIGINT');
});
