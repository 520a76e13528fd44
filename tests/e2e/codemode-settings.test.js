// Settings files and server entries as other MCP clients write them.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { test } from 'node:test';

import {
    makeOfficialEntry,
    makeStdioEntry,
    startCodeMode,
    startHttpUpstream,
    user,
} from './codemode/index.js';
import { createCli, createTempTree } from '../harness/cli.js';
import { fileScope, serveHttp, waitUntil } from '../harness/index.js';

const upstream = await startHttpUpstream(fileScope, 'demo', 'modern');
const unreached = await serveHttp(fileScope, (request, response) => response.end());
const { url } = upstream;
const everything = makeOfficialEntry('everything');

const servers = {
    local: {
        type: 'stdio',
        command: [
            'sh',
            '-c',
            'ARGS="$*" CWD=$PWD exec "$NODE" "$SERVER"',
            'sh',
            '${workspaceFolder}${/}a',
        ],
        args: ['~/b', '--key=$TOKEN', '${OWN}', '$${literal}'],
        cwd: 'config',
        envFile: '${workspaceFolder}/config/server.env',
        env: {
            NODE: everything.command,
            SERVER: everything.args[0],
            OWN: 'own',
            OVERRIDDEN: 'from env',
            FORMS: '$TOKEN ${TOKEN} ${env:TOKEN} {env:TOKEN} ${UNSET:-default} ${input:region}',
            PATHS: '${userHome}${pathSeparator}${workspaceFolderBasename}',
            PASSWORD: '$2b$10$ABC pa$WORD $$TOKEN',
            TERM: null,
        },
    },
    excluding: {
        type: 'http',
        url,
        envFile: 'config/server.env',
        headers: { 'x-key': 'Bearer ${PLAIN}' },
        excludeTools: ['add'],
        disabledTools: ['get-*'],
    },
    including: { httpUrl: url, includeTools: ['add', 'echo', 'say(text)'], excludeTools: ['echo'] },
    copilot: { url, tools: ['echo', 'hang'], timeout: 1 },
    ignoring: { url, type: 'sse', trust: true, oauth: { scopes: [] }, cwd: '.', autoApprove: [] },
    unsetHeader: { url: unreached.url, headers: { Authorization: 'Bearer ${UNSET}' } },
    unsetUrl: { url: '${env:UNSET}/mcp' },
    unsetBare: { ...makeStdioEntry('math'), env: { KEY: '$UNSET' } },
    prompting: { url: unreached.url, headers: { Authorization: '${input:key}' } },
    unsupported: { url: unreached.url, headers: { Authorization: '${config:key}' } },
    noEnvFile: { ...makeStdioEntry('math'), envFile: 'missing.env' },
};

const workspace = createTempTree(fileScope, {
    'config/server.env': [
        '\uFEFF# A comment',
        'PLAIN=a#b # comment',
        'export QUOTED="one\\ntwo # \\"three\\""',
        "SINGLE = '${TOKEN}\\n'",
        'EMPTY=',
        'OVERRIDDEN=from the file',
    ].join('\r\n'),
    '.vscode/mcp.json': `// VS Code's format
        {
            "$schema": "https://schema.example/*/mcp.json",
            "inputs": [{ "id": "region", "default": "eu" }, { "id": "key" },],
            /* "servers": 1, */
            "servers": ${JSON.stringify(servers)}, // the last member
        }`,
});
const env = { SANDPIT_CONFIG: join(workspace, '.vscode/mcp.json'), TOKEN: 'sesame' };
const sandpit = await startCodeMode(fileScope, undefined, { env });
await sandpit.getDeclarations();

async function getWarning(server) {
    const { warnings } = await sandpit.runScript('return 1');
    return warnings.filter((warning) => warning.startsWith(`server "${server}"`)).join('\n');
}

test('variables, path forms and an envFile take effect', async () => {
    const home = user.env.HOME;
    const expected = {
        ARGS: `${workspace}/a ${home}/b --key=sesame own \${literal}`,
        CWD: join(workspace, 'config'),
        FORMS: 'sesame sesame sesame sesame default eu',
        PATHS: `${home}/${basename(workspace)}`,
        PASSWORD: '$2b$10$ABC pa$WORD $TOKEN',
        PLAIN: 'a#b',
        QUOTED: 'one\ntwo # "three"',
        SINGLE: '${TOKEN}\\n',
        EMPTY: '',
        OVERRIDDEN: 'from env',
    };
    const actual = await sandpit.evaluate('return localGetEnv()');
    assert.partialDeepStrictEqual(actual, expected);
    assert.equal(actual.TERM, undefined);
    assert.ok(upstream.requests.some(({ headers }) => headers['x-key'] === 'Bearer a#b'));
    assert.equal(await getWarning('local'), '');
});

test('a filtered tool is not declared, listed or callable', async () => {
    const paths = (await sandpit.describeActions()).map(({ id }) => id);
    const listTools = (server) =>
        paths.filter((path) => path.startsWith(`${server}.`)).map((path) => path.split('.')[1]);
    assert.deepEqual(listTools('including').sort(), ['add', 'say']);
    assert.deepEqual(listTools('copilot').sort(), ['echo', 'hang']);
    assert.deepEqual(
        listTools('ignoring').filter((name) => !listTools('excluding').includes(name)),
        ['add', 'get-item'],
    );
    const result = await sandpit.runScript('await (tools.excluding as any).add({ a: 1, b: 2 })');
    assert.deepEqual([result.success, result.calls], [false, []]);
});

test('a key without effect is named in a warning', async () => {
    const warning = await getWarning('ignoring');
    assert.deepEqual(warning.match(/\w+(?=" is ignored)/g), ['type', 'trust', 'oauth', 'cwd']);
    await waitUntil('the warning is logged', () => sandpit.stderr.includes(warning));
    assert.match(await getWarning('copilot'), /"timeout".* 1 s/);
    assert.match(await sandpit.getRejection('copilotHang()'), /within 1000 ms/);
});

test('an unresolved reference is an error for that server alone, and nothing is sent', async () => {
    for (const [server, expected] of Object.entries({
        unsetHeader: /\$\{UNSET\} is not set/,
        unsetUrl: /\$\{env:UNSET\} is not set/,
        unsetBare: /\$UNSET is not set/,
        prompting: /\$\{input:key\} needs a prompt/,
        unsupported: /\$\{config:key\} is not a supported/,
        noEnvFile: /"envFile".*missing\.env/,
    }))
        assert.match(await getWarning(server), expected);
    assert.equal((await sandpit.runScript('await tools.unsetHeader.any()')).success, false);
    assert.equal(unreached.requests.length, 0);
    assert.deepEqual(await sandpit.evaluate('return includingAdd({ a: 1, b: 2 })'), { sum: 3 });
});

test('commands report the same, and notice a changed variable or envFile', async (t) => {
    const cli = createCli(t, { SANDPIT_POOL_SIZE: '0' });
    const headers = { 'x-key': '$KEY' };
    cli.user.writeConfig({ mcpServers: { web: { url, headers, envFile: '.env', trust: true } } });
    const envFile = join(cli.user.home, '.env');
    writeFileSync(envFile, '');
    assert.match(await cli.getOutput(['types']), /\$KEY is not set[^]*"trust" is ignored/);
    for (const [content, variables, expected] of [
        ['KEY=first', {}, 'first'],
        ['KEY=second', {}, 'second'],
        ['KEY=second', { KEY: 'third' }, 'third'],
    ]) {
        writeFileSync(envFile, content);
        assert.match(await cli.getOutput(['types'], { env: variables }), /webAdd/);
        assert.ok(upstream.requests.some((request) => request.headers['x-key'] === expected));
    }
});

test('errors in a file with comments give the true line', async (t) => {
    const cli = createCli(t);
    for (const [text, expected] of [
        ['{\n/* "netwrok": 1,\n*/ "netwrok": 1 }', /line 3: unknown key "netwrok"/],
        ['{ // one\n/* unterminated\n}', /line 2: expected a key/],
        [
            JSON.stringify({ mcpServers: { a: { url } }, servers: { a: { url } } }),
            /"a" is also in "mcpServers"/,
        ],
    ]) {
        cli.user.writeConfig(text);
        (await cli.runCommand(['types'])).assertFailed(expected);
    }
});
