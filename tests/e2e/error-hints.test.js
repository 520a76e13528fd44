// The server instructions that describe the settings, and the hints that follow an error.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createTempDir, fileScope, startManager, startServer } from '../harness/index.js';

const sandpit = await startManager(fileScope, { env: { SANDPIT_POOL_SIZE: '0' } });
const sandbox = await sandpit.createSandbox();
const failingServer = { command: 'false' };

test('the instructions state the defaults', () => {
    const text = sandpit.client.getInstructions();
    assert.match(text, /FILES_DIR is not set[^]*512 MiB.* 30 s[^]*ports 80 and 443\. [^]*no fonts/);
    assert.doesNotMatch(text, /`run`/);
});

test('the instructions reflect the settings, and stay short', async (t) => {
    const filesDir = createTempDir(t);
    const allow = Array.from({ length: 200 }, (_, i) => `host${i}.example:443`);
    const config = {
        filesDir,
        allow,
        network: 'allowlist',
        memoryLimit: '1g',
        scriptTimeout: 5000,
    };
    const { client } = await startManager(t, {
        revision: 'modern',
        config: {
            ...config,
            poolSize: 0,
            mcpServers: { crm: failingServer, notes: failingServer },
        },
    });
    const text = client.getInstructions();
    assert.ok(text.includes(`./files is the user's directory ${filesDir}:`), text);
    assert.match(text, /1 GiB.* 5 s[^]*no host but host0\.example:443,[^]*servers: crm, notes\.$/);
    assert.ok(text.length < 2048, text);
});

test("a token's instructions omit host paths and the servers outside its role", async (t) => {
    const filesDir = createTempDir(t);
    const server = await startServer(t, {
        tokens: [{ name: 'a', role: 'reader' }],
        config: {
            filesDir,
            poolSize: 0,
            mcpServers: { crm: failingServer, notes: failingServer },
            roles: { reader: { tools: ['notes.*'] } },
        },
    });
    const text = (await server.connect('a')).client.getInstructions();
    assert.match(text, /directory on this server[^]*servers: notes\.$/);
    assert.ok(!text.includes(filesDir), text);
});

test('a missing file gets a hint on how to provide files', async (t) => {
    const code = `import fs from 'node:fs'; fs.readFileSync('sales.csv')`;
    (await sandbox.run(code)).assertFailed(/ENOENT.*send them in `files`.*set FILES_DIR/);
    const filesDirManager = await startManager(t, {
        env: { FILES_DIR: createTempDir(t), SANDPIT_POOL_SIZE: '0' },
    });
    (await filesDirManager.run(code)).assertFailed(/ENOENT.*under \.\/files/);
});

test('a Playwright error is reported as the cause, with a hint', async () => {
    for (const [message, hint] of [
        ["browserType.launch: Executable doesn't exist at /chrome", /sandpit-browser/],
        ['page.goto: net::ERR_CONNECTION_REFUSED at http://127.0.0.1:5173/', /that same sandbox/],
    ]) {
        const text = JSON.stringify(`${message}\n    at /workspace/index.js:1:53`);
        const reply = await sandbox.run(`throw Object.assign(Error(), { stack: ${text} })`);
        assert.ok(reply.assertFailed(hint).cause.includes(message), reply.text);
    }
});

test('a missing command and a command that times out get a hint', async () => {
    (await sandbox.exec('no-such-program')).assertFailed(/no such program.*`image`/);
    (await sandbox.exec('sleep 60', { timeoutMs: 50 })).assertFailed(/ETIMEDOUT.*listenOnPort/);
});

test('a named sandbox keeps its original disk limit, and the error says so', async (t) => {
    const env = { SANDPIT_DISK_LIMIT: '8m', SANDPIT_POOL_SIZE: '0' };
    await (await startManager(t, { user: sandpit.user, env })).createSandbox({ name: 'small' });
    const reply = await sandpit.getSandbox('small').exec('head -c 20000000 /dev/zero > big');
    reply.assertFailed(/limit of 8 MiB.*make a new sandbox/);
});

test('a missing package and a non-executable script get a hint', async () => {
    (await sandbox.exec(`node -e "require('ms')"`)).assertFailed(/`npm install ms`/);
    (await sandbox.exec('echo true > run.sh; ./run.sh')).assertFailed(/chmod \+x/);
});

test('TERM is dumb, which disables colours', async () => {
    assert.equal(await sandbox.getOutput('echo $TERM'), 'dumb');
});
