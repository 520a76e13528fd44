// An invalid argument produces a tool error that names the argument. An unambiguous one is coerced.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { fileScope, startManager, startRawSession } from '../harness/index.js';
import { startNpmRegistry } from '../harness/npm-registry.js';

const registry = await startNpmRegistry(fileScope, [
    { name: '@scope/typed', files: { 'index.d.ts': 'export {};' } },
    { name: '@scope/typed', version: '2.0.0', files: { 'index.d.ts': 'export {};' } },
]);
const sandpit = await startManager(fileScope, { env: registry.env });
const sandbox = await sandpit.createSandbox();
const code = '1';
const container_id = sandbox.id;
const makeFileArguments = (entry) => ({ code, files: [{ path: 'a', content: '', ...entry }] });

const cases = {
    run_js_ephemeral: [
        [{}, /code/],
        [{ code: 7 }, /code/],
        [{ code, timeoutMs: -1 }, /timeoutMs/],
        [{ code, timeoutMs: 'long' }, /timeoutMs/],
        [{ code, timeoutMs: '1.5' }, /timeoutMs/],
        [{ code, timeoutMs: '-1' }, /timeoutMs/],
        [{ code, files: '[{"path": "a", ' }, /`files` must be an array/],
        [{ code, outputFiles: [7] }, /outputFiles/],
        [{ code, dependencies: [{ name: 'a', version: 1.1 }] }, /version/],
        [{ code, timeout: 5 }, /unknown argument `timeout`/],
        [{ code, image: [] }, /image/],
        [{ code, dependencies: 7 }, /dependencies/],
        [{ code, dependencies: [{ version: '1' }] }, /name/],
        [{ code, dependencies: [{ name: '--force' }] }, /--force/],
        [{ code, dependencies: [{ name: '../up' }] }, /\.\.\/up/],
        [makeFileArguments({ content: undefined }), /content/],
        [makeFileArguments({ encoding: 'rot13' }), /encoding/],
        [makeFileArguments({ content: '%%%', encoding: 'base64' }), /base64/],
        [makeFileArguments({ path: '../outside' }), /path/],
        [makeFileArguments({ path: '/etc/motd' }), /path/],
        [makeFileArguments({ path: 'a\0b' }), /path/],
        [makeFileArguments({ path: '' }), /path/],
    ],
    sandbox_initialize: [
        [{ port: 70_000 }, /port/],
        [{ name: 'no spaces/please' }, /name/],
    ],
    run_js: [
        [{ code }, /container_id/],
        [{ container_id, code, listenOnPort: 1.5 }, /listenOnPort/],
    ],
    sandbox_exec: [
        [{ container_id }, /commands/],
        [{ container_id, commands: "['ls']" }, /`commands` must be an array/],
        [{ container_id, commands: [7] }, /commands/],
        [{ container_id, commands: ['echo a\0b'] }, /commands|NUL/],
    ],
    sandbox_stop: [[{}, /container_id/]],
    get_dependency_types: [[{}, /dependencies/]],
    search_npm_packages: [
        [{}, /searchTerm/],
        [{ searchTerm: 'x', qualifiers: 'mine' }, /qualifiers/],
    ],
};

for (const [tool, calls] of Object.entries(cases)) {
    for (const [args, pattern] of calls) {
        test(`${tool} ${JSON.stringify(args).replace(sandbox.id, 'ID')}`, async () => {
            (await sandpit.call(tool, args)).assertFailed(pattern);
        });
    }
}

test('calls still succeed after the invalid ones', async () => {
    assert.equal((await sandpit.run('console.log(1)')).assertOk().json, 1);
    assert.equal(await sandbox.getOutput('echo alive'), 'alive');
});

test('an array, object or number may be a string of JSON', async () => {
    const file = { path: 'quirk.json', content: '{"a": 1}', encoding: 'UTF-8' };
    const fileList = JSON.stringify([file]);
    for (const files of [fileList, JSON.stringify(fileList), [JSON.stringify(file)], file]) {
        const reply = await sandpit.call('run_js', {
            container_id,
            code: `import fs from 'node:fs';
                console.log(fs.readFileSync('quirk.json', 'utf8'));
                fs.rmSync('quirk.json');`,
            files,
            timeoutMs: '60000',
            dependencies: '[]',
        });
        assert.equal(reply.assertOk().stdout, `${file.content}\n`);
    }
    const search = { searchTerm: 'typed', qualifiers: '{"boostExact": false}' };
    (await sandpit.call('search_npm_packages', search)).assertOk();
    assert.match(
        decodeURIComponent(registry.requests.find(({ url }) => /search/.test(url)).url),
        /boost-exact:false/,
    );
});

test('a single command need not be in an array', async () => {
    for (const commands of ['echo ok', '["echo ok"]', '[ -d / ] && echo ok']) {
        const reply = await sandpit.call('sandbox_exec', { container_id, commands });
        assert.equal(reply.assertOk().texts[0].trim(), 'ok');
    }
});

test("dependencies may be in npm's own forms", async () => {
    for (const dependencies of [
        ['@scope/typed@1'],
        '@scope/typed@1',
        { '@scope/typed': '^1' },
        { name: '@scope/typed', version: 1 },
    ]) {
        const reply = await sandpit.call('get_dependency_types', { dependencies });
        assert.equal(reply.assertOk().json[0].version, '1.0.0');
    }
});

test('placeholder arguments are ignored', async () => {
    (await sandpit.call('sandbox_list', { random_string: 'dummy' })).assertOk();
    const placeholders = { files: '', timeoutMs: 'null', listenOnPort: '', toolCallId: 'call_1' };
    (await sandpit.call('run_js', { container_id, code, ...placeholders, extra: null })).assertOk();
});

test('`arguments` itself may be a string of JSON', async (t) => {
    const session = startRawSession(t);
    await session.initialize();
    const { result } = await session.sendRequest('tools/call', {
        name: 'run_js_ephemeral',
        arguments: JSON.stringify({ code: 'console.log(6 * 7)' }),
    });
    assert.match(result.content[0].text, /^42$/m);
});
