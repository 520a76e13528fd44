// Runs the documentation's fenced blocks verbatim, except for paths on the reader's machine, fixed
// ports and public hosts. Each such change is a call of `substitutePlaceholder`.

import assert from 'node:assert/strict';
import { copyFileSync, cpSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { startHttpUpstream, waitForDeclarations } from './codemode/index.js';
import { createCli, createTempTree } from '../harness/cli.js';
import {
    binary,
    createTempDir,
    defer,
    fileScope,
    reserveFreePort,
    serveHttp,
    startManager,
    startServer,
} from '../harness/index.js';
import { examples, readRepositoryFile, repositoryRoot } from '../harness/docs.js';
import { connectHttp, makeTokenEntry } from '../harness/serve.js';

/**
 * The blocks that this suite does not run, by section and index, with a covering test or a reason.
 */
const makeCoverageReference = (suite, title) => ({ suite, title });
const DIAGRAM = 'it is a diagram';
const OTHER_PROGRAM = 'it needs that client; the page lists the tested version';
const NOT_RUN_HERE = {
    'README.md#sandpit': { 0: 'it sets up the machine, and starts these tests' },
    'docs/architecture.md#architecture': { 0: DIAGRAM },
    'docs/cli.md#man-page-and-completions': {
        0: makeCoverageReference('e2e/cli-help', 'Tab completes commands'),
    },
    'docs/deployment.md#charts-and-screenshots': {
        0: makeCoverageReference('system/deploy/sandbox-images', 'with no network'),
    },
    'docs/deployment.md#the-manager': {
        0: makeCoverageReference('system/deploy/manager', 'the image runs the main job'),
    },
    'docs/deployment.md#one-machine-compose': {
        0: makeCoverageReference('system/deploy/compose', 'the server runs the main job'),
        1: makeCoverageReference('system/deploy/compose', 'services: { sandpit: { environment } }'),
    },
    'docs/deployment.md#several-machines-swarm': {
        0: makeCoverageReference('system/deploy/cluster', 'each node runs the main job'),
    },
    'docs/engines.md#tls': { 0: makeCoverageReference('system/hosts/tls', 'tcp:// with TLS') },
    'docs/engines.md#ssh': { 0: makeCoverageReference('system/hosts/ssh', 'ssh://') },
    'docs/engines.md#podman-and-rootless-engines': { 0: "it needs Podman and a user's systemd" },
    'docs/engines.md#gvisor': { 0: makeCoverageReference('system/hosts/runsc', 'gVisor') },
    'docs/install.md#from-source': {
        0: makeCoverageReference('system/deploy/packages', 'make install and make uninstall'),
    },
    'docs/install.md#the-npm-package': {
        0: makeCoverageReference('system/deploy/packages', 'runs by npx'),
    },
    'docs/install.md#the-debian-package': {
        0: makeCoverageReference('system/deploy/packages', 'installs on a new machine'),
        1: makeCoverageReference('system/deploy/packages', "serves as the unit's user"),
    },
    'docs/recipes.md#analyse-a-large-csv': {
        0: makeCoverageReference('system/deploy/recipes', 'a CSV that is larger'),
        1: makeCoverageReference('system/deploy/recipes', 'a CSV that is larger'),
    },
    'docs/recipes.md#draw-a-chart': {
        0: makeCoverageReference('system/deploy/recipes', 'a chart, whose text'),
        1: makeCoverageReference('system/deploy/recipes', 'a chart, whose text'),
    },
    'docs/recipes.md#build-test-and-screenshot-a-web-project': {
        0: makeCoverageReference('system/deploy/recipes', 'a web project'),
    },
    'docs/start.md#claude-code': { 0: OTHER_PROGRAM },
    'docs/start.md#codex': { 0: OTHER_PROGRAM },
    'docs/start.md#gemini-cli': { 0: OTHER_PROGRAM },
};

const claimedBlocks = new Set();

/** Returns a block of `section`, and marks it as run by this suite. Call it at the top level. */
function markBlockTested(section, index = 0) {
    const code = examples[section]?.[index];
    assert.ok(code, `${section} has no block ${index}`);
    claimedBlocks.add(`${section} ${index}`);
    return code;
}

function substitutePlaceholder(code, documented, actual) {
    assert.ok(code.includes(documented), `${documented} is not in:\n${code}`);
    return code.replaceAll(documented, actual);
}

// One user, so that each package is installed once. Nothing is timed, so the pool is disabled.
const env = { SANDPIT_POOL_SIZE: '0' };
const cli = createCli(fileScope, env);
const { user } = cli;
const cwd = createTempTree(fileScope, {
    'script.ts': 'const flags: string[] = process.argv.slice(2); console.log(flags.join())',
    'report.ts': 'const pages: number = 3; return pages',
    'data.csv': 'a,b\n',
});
cpSync(join(repositoryRoot, 'tests/examples'), join(cwd, 'tests/examples'), { recursive: true });
copyFileSync(join(repositoryRoot, 'tests/examples/qrcode.js'), join(cwd, 'qr.js'));

/** Runs shell `code`, asserts that every command succeeds, and returns its stdout. */
async function runShell(code, options) {
    return (await cli.runBash(`set -eo pipefail\n${code}`, { cwd, ...options })).assertOk();
}

/** Starts a manager from an MCP client's configuration entry. */
function startEntry(scope, { command, args, env: entryEnv }) {
    assert.equal(args.at(-1), 'mcp');
    return startManager(scope, {
        user,
        command: [command, ...args.slice(0, -1)],
        env: { ...cli.env, ...entryEnv },
    });
}

async function assertServes({ client }) {
    assert.ok((await client.listTools()).tools.some(({ name }) => name === 'run_js_ephemeral'));
}

function testExample(title, blocks, runBlocks) {
    test(title, (t) => runBlocks(t, ...blocks));
}

testExample("the README's commands", [markBlockTested('README.md#sandpit', 2)], async (t, code) => {
    defer(t, () => cli.getOutput(['stop', 'dev']));
    assert.match(await runShell(code), /as qrcode\.png\nsandpit-\w+\n42\n$/);
    assert.equal(readFileSync(join(cwd, 'qrcode.png'), 'latin1').slice(1, 4), 'PNG');
});

testExample(
    "the README's entry, and the calls of tools.md",
    [
        markBlockTested('README.md#sandpit', 1),
        markBlockTested('docs/tools.md#running-a-script'),
        markBlockTested('docs/tools.md#services'),
    ],
    async (t, entry, script, service) => {
        const home = createTempDir(t);
        const settings = substitutePlaceholder(
            substitutePlaceholder(entry, '/path/to/sandpit/build/sandpit', binary),
            '~',
            home,
        );
        const sandpit = await startEntry(t, JSON.parse(settings).mcpServers.sandpit);
        const reply = (await sandpit.call('run_js_ephemeral', JSON.parse(script))).assertOk();
        assert.equal(reply.getBlocks('image').length, 1);
        assert.ok(existsSync(join(home, 'sandpit-files/qr.png')));

        const sandbox = await sandpit.createSandbox({ name: 'dev' });
        defer(t, () => sandbox.stop());
        const { url } = (await sandpit.call('run_js', JSON.parse(service))).assertOk();
        assert.equal(await (await fetch(url)).text(), 'hi');
    },
);

testExample(
    'the command line',
    ['the-command-line', 'services', 'copying'].map((anchor) =>
        markBlockTested(`docs/cli.md#${anchor}`),
    ),
    async (t, basics, services, copying) => {
        defer(t, () => cli.getOutput(['stop', 'dev']));
        assert.match(await runShell(basics), /^--verbose\n.*qrcode\.png\n[^]*added 1 package/);

        const [url] = (await runShell(services)).match(/(?<= 3000 at )[^,]+(?=.*\(running\))/);
        assert.equal(await (await fetch(url)).text(), 'hi');

        await runShell(`sandpit exec dev -- sh -c 'mkdir dist && echo built > dist/index.html'`);
        await runShell(copying);
        assert.equal(readFileSync(join(cwd, 'site/index.html'), 'utf8'), 'built\n');
        assert.equal(await runShell('sandpit exec dev -- cat data.csv'), 'a,b\n');
    },
);

testExample(
    'the settings files and doctor',
    [
        markBlockTested('docs/start.md#getting-started'),
        markBlockTested('docs/start.md#getting-started', 1),
        markBlockTested('docs/settings.md#settings'),
        markBlockTested('docs/engines.md#limits'),
    ],
    async (t, doctor, first, full, waiver) => {
        const home = createTempDir(t);
        const directory = createTempTree(t, {
            'first.json': substitutePlaceholder(first, '~', home),
            'fuller.json': substitutePlaceholder(full, '~', home),
        });
        const selectConfig = (name) => ({ env: { SANDPIT_CONFIG: join(directory, name) } });
        assert.match(
            await runShell(waiver + doctor, selectConfig('first.json')),
            /^ok +files .*sandpit-files/m,
        );

        const { client } = await startManager(t, {
            user,
            env: { ...env, ...selectConfig('fuller.json').env },
        });
        assert.match(
            client.getInstructions(),
            /sandpit-files[^]*1 GiB[^]*host\.docker\.internal:5432/,
        );
    },
);

testExample(
    'isolates',
    [
        markBlockTested('docs/isolates.md#isolates'),
        markBlockTested('docs/isolates.md#isolates', 1),
        markBlockTested('docs/isolates.md#from-a-shell'),
    ],
    async (t, snippet, expected, commands) => {
        assert.equal(await runShell(commands), '42\n3\naGk=\n');

        const api = await serveHttp(t, (request, response) =>
            response.end('{"name":"node","stargazers_count":1001}'),
        );
        const sandpit = await startManager(t, { user, env: { ...env, SANDPIT_ALLOW: api.allow } });
        const code = substitutePlaceholder(snippet, 'https://api.github.com', api.sandboxUrl);
        const stripDuration = (text) => text.replace(/[\d.]+ ms/, '').trim();
        assert.equal(
            stripDuration((await sandpit.call('run_typescript', { code })).text),
            stripDuration(expected),
        );
    },
);

testExample(
    'code mode',
    ['code-mode', 'scripts', 'the-result', 'approvals', 'roles'].map((anchor) =>
        markBlockTested(`docs/code-mode.md#${anchor}`),
    ),
    async (t, servers, script, shape, approvals, roles) => {
        const directory = createTempTree(t, { 'a.txt': 'one', 'b.txt': 'three' });
        const crm = await startHttpUpstream(t, 'math', 'legacy');
        const serversJson = substitutePlaceholder(
            substitutePlaceholder(servers, '/srv/notes', directory),
            'https://crm.example',
            crm.url,
        );
        const config = {
            ...JSON.parse(serversJson),
            ...JSON.parse(approvals),
            ...JSON.parse(roles),
        };
        const SANDPIT_CONFIG = join(createTempTree(t, { config }), 'config');
        // In the repository, npx finds the server among the development dependencies.
        const start = (extraEnv) =>
            startManager(t, {
                user,
                cwd: repositoryRoot,
                env: { ...env, SANDPIT_CONFIG, CRM_TOKEN: 'abc', ...extraEnv },
            });
        const [sandpit, reader] = await Promise.all([start(), start({ SANDPIT_ROLE: 'reader' })]);
        await Promise.all([sandpit, reader].map(waitForDeclarations));
        const runScript = async (script) =>
            (await sandpit.call('run', { script, data: { folder: directory } })).assertOk().json;

        const result = await runScript(script);
        assert.deepEqual(result.value, [3, 5]);
        assert.deepEqual(Object.keys(result).sort(), ['calls', 'data', 'logs', 'success', 'value']);
        for (const key of Object.keys(result)) assert.match(shape, RegExp(`\\b${key}\\b`));

        const unpaused = await runScript(`await tools.crm.add({ a: 1, b: 2 });
            await tools.fs.write_file({ path: data.folder + '/c.txt', content: '' })`);
        assert.deepEqual([unpaused.success, unpaused.paused], [true, undefined]);
        assert.equal(crm.requests[0].headers.authorization, 'Bearer abc');

        const paths = (await reader.call('describe_actions')).json.map(({ id }) => id);
        assert.notDeepEqual(paths, []);
        assert.deepEqual(
            paths.filter((path) => !/^fs\.(read|list)/.test(path)),
            [],
        );
    },
);

testExample(
    'serving a team, and the entries for each client',
    [
        markBlockTested('README.md#sandpit', 3),
        markBlockTested('docs/serve.md#serving-a-team'),
        markBlockTested('docs/serve.md#services'),
        markBlockTested('docs/serve.md#the-log-and-the-metrics'),
        ...['cursor', 'vs-code', 'claude-desktop'].map((anchor) =>
            markBlockTested(`docs/start.md#${anchor}`),
        ),
    ],
    async (t, readmeCommands, commands, tunnel, logLine, cursor, vsCode, desktop) => {
        const stripComments = (code) => code.replace(/ *#.*/g, '');
        assert.equal(stripComments(readmeCommands), stripComments(commands));

        const address = `127.0.0.1:${await reserveFreePort()}`;
        const substituteAddress = (code) => substitutePlaceholder(code, '127.0.0.1:8080', address);
        const [makeToken, serve] = substituteAddress(commands).split('\n');
        const serverEnv = {
            SANDPIT_CONFIG: join(createTempDir(t), 'config'),
            SANDPIT_SERVICES_LISTEN: '127.0.0.1:0',
        };
        const token = (await runShell(makeToken, { env: serverEnv })).trim();
        const server = cli.start(['-c', `exec ${serve} 2>&1`], { program: 'bash', env: serverEnv });
        defer(t, async () => {
            await user.findAllOwners(server.child.pid);
            server.child.kill();
            (await server.ended).assertOk();
        });
        await server.waitForOutput(/"listening"/);

        const forCursor = JSON.parse(
            substitutePlaceholder(substituteAddress(cursor), '${env:SANDPIT_TOKEN}', token),
        );
        const forCode = JSON.parse(substituteAddress(vsCode));
        const vsCodeServers = substitutePlaceholder(
            JSON.stringify(forCode.servers),
            `\${input:${forCode.inputs[0].id}}`,
            token,
        );
        for (const { sandpit, team } of [forCursor.mcpServers, JSON.parse(vsCodeServers)]) {
            await assertServes(await startEntry(t, sandpit));
            const [, secret] = team.headers.Authorization.match(/^Bearer (.*)/);
            await assertServes(await connectHttp(t, team.url, secret));
        }
        const [, command, ...args] = JSON.parse(desktop).mcpServers.sandpit.args;
        await assertServes(await startEntry(t, { command, args }));

        const client = await connectHttp(t, `http://${address}/mcp`, token);
        const sandbox = await client.createSandbox({ name: 'dev' });
        const service = JSON.parse(examples['docs/tools.md#services'][0]);
        (await client.call('run_js', service)).assertOk();
        assert.equal(
            await runShell(substituteAddress(tunnel), {
                env: { TOKEN: token, no_proxy: '', NO_PROXY: '' },
            }),
            'hi',
        );
        await sandbox.stop();

        const [line] = await server.waitForOutput(/^.*"tool":"run_js".*$/m);
        const getKeysExcept = (text, excludedKey) =>
            Object.keys(JSON.parse(text))
                .filter((key) => key !== excludedKey)
                .sort();
        assert.deepEqual(getKeysExcept(line, 'sandbox'), getKeysExcept(logLine, 'packages'));
    },
);

testExample("a token's entry", [markBlockTested('docs/serve.md#tokens')], async (t, entry) => {
    const { tokens } = JSON.parse(
        substitutePlaceholder(entry, '<64 hex digits>', makeTokenEntry('ci').sha256),
    );
    const { roles } = JSON.parse(examples['docs/code-mode.md#roles'][0]);
    const server = await startServer(t, { env, config: { tokens, roles } });
    await assertServes(await server.connect('ci'));
});

test('every block is run here, is covered by another suite, or has a reason', (t) => {
    const exempt = Object.entries(NOT_RUN_HERE).flatMap(([section, reasons]) =>
        Object.entries(reasons).map(([index, reason]) => [`${section} ${index}`, reason]),
    );
    const all = Object.entries(examples).flatMap(([section, blocks]) =>
        blocks.map((_, index) => `${section} ${index}`),
    );
    assert.deepEqual([...claimedBlocks, ...exempt.map(([block]) => block)].sort(), all.sort());

    for (const [block, { suite, title }] of exempt.filter(([, reason]) => reason.suite))
        assert.ok(
            readRepositoryFile(`tests/${suite}.test.js`).includes(title),
            `${block}: ${suite}`,
        );
    t.diagnostic(`${claimedBlocks.size} blocks are run here, and ${exempt.length} are not`);
});
