// The life cycle of tokens: creation, replacement, expiry, revocation and the reuse of a name.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { createCli } from '../harness/cli.js';
import { listContainersByLabel, runDocker } from '../harness/docker.js';
import {
    createTempDir,
    fileScope,
    makeUniqueName,
    startServer,
    waitUntil,
} from '../harness/index.js';
import { connectHttp, getTokenSecret, makeTokenEntry } from '../harness/serve.js';

const filesDirectory = createTempDir(fileScope);
const env = { FILES_DIR: filesDirectory, SANDPIT_POOL_SIZE: '1' };
const cli = createCli(fileScope, env);
const server = await startServer(fileScope, { user: cli.user, env, tokens: ['monitor'] });
const configPath = join(cli.user.env.XDG_CONFIG_HOME, 'sandpit/config.json');

const runTokenCommand = (...args) => cli.getOutput(['token', ...args]);
const listTokens = async () => JSON.parse(await runTokenCommand('--list', '--json'));
const readConfig = () => fs.readFileSync(configPath, 'utf8');
const writeTokens = (...entries) =>
    cli.user.writeConfig({ tokens: [makeTokenEntry('monitor'), ...entries] });

async function getStatus(secret) {
    const headers = { authorization: `Bearer ${secret}` };
    return (await server.fetch(undefined, '/metrics', { headers })).status;
}

/** Creates a named sandbox with a service and a file, and returns the handles to them. */
async function createData(t, secret) {
    const client = await connectHttp(t, server.url, secret);
    const sandbox = await client.createSandbox({ name: 'project' });
    const write = `(await import('fs')).writeFileSync('files/note', 'private')`;
    const { uri } = (await sandbox.run(write)).assertOk().getFile('note');
    const serve = `(await import('http')).createServer((q, s) => s.end()).listen(3000)`;
    const { url } = (await sandbox.run(serve, { listenOnPort: 3000 })).assertOk();
    return { id: sandbox.id, uri, url };
}

async function assertHasData(t, secret, { uri, url }) {
    const client = await connectHttp(t, server.url, secret);
    assert.equal(await client.getSandbox('project').getOutput('cat files/note'), 'private');
    assert.equal(String(await client.readResource(uri)), 'private');
    assert.equal((await fetch(url)).status, 200);
}

async function assertHasNoData(t, secret, { id, uri, url }) {
    const client = await connectHttp(t, server.url, secret);
    for (const handle of [id, 'project'])
        (await client.getSandbox(handle).exec('true')).assertFailed(/unknown sandbox/);
    await assert.rejects(client.readResource(uri));
    assert.equal((await fetch(url)).status, 404);
    const list = `console.log(JSON.stringify((await import('fs')).readdirSync('files')))`;
    assert.deepEqual((await client.run(list)).assertOk().json, []);
}

test("only --replace inherits a token's data, and --purge deletes it", async (t) => {
    const name = makeUniqueName('token');
    const first = await runTokenCommand(name);
    const data = await createData(t, first);
    const notePath = join(filesDirectory, name, 'note');
    await assertHasData(t, await runTokenCommand(name, '--replace'), data);
    assert.equal(await getStatus(first), 401);

    await runTokenCommand('--revoke', name);
    assert.equal((await fetch(data.url)).status, 404);
    const restored = await runTokenCommand(name, '--replace');
    await assertHasData(t, restored, data);

    await runTokenCommand('--revoke', name);
    assert.equal(await getStatus(restored), 401);
    await assertHasNoData(t, await runTokenCommand(name), data);
    assert.equal(fs.readFileSync(notePath, 'utf8'), 'private');

    await runTokenCommand('--revoke', name, '--purge');
    const label = `sandpit.token=${name}`;
    assert.deepEqual(await listContainersByLabel(label), []);
    assert.equal(await runDocker('volume', 'ls', '-qf', `label=${label}`), '');
    assert.deepEqual(fs.globSync(`${name}*`, { cwd: filesDirectory }), []);
    assert.equal(fs.existsSync(new URL(data.uri)), false);
});

test('an entry without an id keeps its data with --replace, and passes on nothing', async (t) => {
    writeTokens(makeTokenEntry('manual'));
    const data = await createData(t, getTokenSecret('manual'));
    assert.ok(fs.existsSync(join(filesDirectory, 'manual/note')));
    await assertHasData(t, await runTokenCommand('manual', '--replace'), data);

    writeTokens({ ...makeTokenEntry('successor'), name: 'manual' });
    await assertHasNoData(t, getTokenSecret('successor'), data);
});

test('a new token gets nothing from a holder that release 0.1.0 served', async (t) => {
    writeTokens(makeTokenEntry('old'));
    const data = await createData(t, getTokenSecret('old'));
    writeTokens();
    fs.rmSync(join(cli.user.env.XDG_STATE_HOME, 'sandpit/tokens-1/old')); // 0.1.0 has no records
    await assertHasNoData(t, await runTokenCommand('old'), data);
});

test('an invalid file is reported everywhere, and --revoke works in it', async () => {
    const isInvalid = async () => (await server.getMetrics('monitor')).sandpit_settings_invalid;
    const entries = JSON.stringify(['monitor', 'leaked', 'leaked2'].map(makeTokenEntry));
    for (const invalidText of ['{ "tokens": [ "oops', '{ "tokens": [], "netwrok": 1 }', '']) {
        cli.user.writeConfig(`{ "tokens": ${entries} }`);
        assert.equal(await isInvalid(), 0);
        const logLength = server.log.length;
        cli.user.writeConfig(invalidText);
        assert.equal(await isInvalid(), 1);
        await waitUntil('a warning is logged', () =>
            server.log.slice(logLength).some(({ message }) => /still valid/.test(message)),
        );
        const listing = await cli.runCommand(['token', '--list']);
        assert.match(listing.stderr, /still valid/);
        if (!invalidText) continue;

        assert.equal(listing.status, 125);
        await runTokenCommand('--revoke', 'leaked2');
        assert.equal(await getStatus(getTokenSecret('leaked2')), 401);
        assert.equal(await getStatus(getTokenSecret('leaked')), 200);

        cli.user.writeConfig(readConfig().replace(invalidText, `{ "tokens": ${entries} }`));
        assert.equal(await isInvalid(), 0);
        assert.equal(await getStatus(getTokenSecret('leaked2')), 401);
        assert.deepEqual((await listTokens()).at(-1), { name: 'leaked2', status: 'revoked' });
        assert.equal(await getStatus(await runTokenCommand('leaked2')), 200);
        assert.equal(await getStatus(getTokenSecret('leaked2')), 401);
    }
});

test('a token expires without a change to the file', async () => {
    writeTokens();
    const [lasting, brief] = [
        await runTokenCommand('lasting', '--expires', '30d'),
        await runTokenCommand('brief', '--expires', '2s'),
    ];
    await waitUntil('the token expires', async () => (await getStatus(brief)) === 401);
    assert.equal(await getStatus(lasting), 200);
    const [, { expires }, { status }] = await listTokens();
    assert.equal(Math.round((Date.parse(expires) - Date.now()) / 86_400_000), 30);
    assert.equal(status, 'expired');
    assert.match(await runTokenCommand('--list'), /^brief +expired +\d{4}-/m);
    (await cli.runCommand(['token', 'brief', '--replace'])).assertFailed(/pass a new --expires/);
});

test('edits preserve comments and formatting', async () => {
    const original = `// Team server
{
    "tokens": [ // one for each user
        ${JSON.stringify(makeTokenEntry('monitor'))}, /* Prometheus */
    ],
    "cpuLimit": 0.50, // "tokens": []
}
`;
    cli.user.writeConfig(original);
    await runTokenCommand('added');
    assert.equal(await getStatus(await runTokenCommand('added', '--replace')), 200);
    await runTokenCommand('--revoke', 'added');
    assert.equal(readConfig(), original.replace('}, /* Prometheus', '} /* Prometheus'));
});

test('invalid arguments change nothing', async () => {
    writeTokens();
    const original = readConfig();
    for (const [args, expected] of [
        [[], /one of NAME, --list and --revoke/],
        [['a', '--list'], /one of NAME, --list and --revoke/],
        [['a', '--purge'], /--purge needs --revoke/],
        [['a', '--expires', '30'], /such as 12h or 30d/],
        [['--revoke', 'nobody'], /no token "nobody"/],
        [['--revoke', 'nobody', '--purge'], /has a record of the token nobody/],
        [['--revoke', '..', '--purge'], /needs a token's name/],
    ])
        (await cli.runCommand(['token', ...args])).assertFailed(expected);
    assert.equal(readConfig(), original);
});
