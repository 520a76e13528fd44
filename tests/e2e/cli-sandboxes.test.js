// `up`, `ls`, `logs` and `stop`.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createCli, createTempTree } from '../harness/cli.js';
import { fileScope, reserveFreePort } from '../harness/index.js';

const cli = createCli(fileScope);

test('a service is listed, and logs -f follows its output until it exits', async (t) => {
    const port = await reserveFreePort();
    const server = `require('http').createServer(({ url }, response) => {
        console.log('got', url);
        response.end(process.env.WORD + process.argv[2], () => url === '/end' && process.exit(4));
    }).listen(${port}, () => console.error('ready'))`;
    const cwd = createTempTree(t, { 'server.js': server });
    const flags = ['--name', 'web', '-p', `${port}`, '--env', 'WORD=a'];
    const id = await cli.getOutput(['up', ...flags, 'server.js', '--', 'b'], { cwd });

    const [listed] = JSON.parse(await cli.getOutput(['ls', '--json']));
    const { url } = listed.services[0];
    assert.deepEqual([listed.id, listed.name], [id, 'web']);
    assert.equal(await (await fetch(url)).text(), 'ab');

    const [header, row] = (await cli.getOutput(['ls'])).split('\n');
    assert.match(header, /^ID +NAME +IMAGE +STATE +SERVICES$/);
    assert.equal(row.slice(header.indexOf('STATE')).split(' ')[0], 'running');
    assert.ok(row.endsWith(`${port} at ${url}, node server.js (running)`), row);

    const changedSettings = { env: { SANDPIT_POOL_SIZE: '0' } };
    assert.equal(await cli.getOutput(['exec', 'web', 'echo', 'hi'], changedSettings), 'hi');
    assert.equal((await cli.getOutput(['ls'], changedSettings)).split('\n')[1], row);

    const follower = cli.start(['logs', '-f', 'web']);
    await follower.waitForOutput(/got \/\n/);
    await fetch(`${url}/end`);
    assert.equal((await follower.ended).assertOk(), 'ready\ngot /\ngot /end\n');
    assert.equal((await cli.runCommand(['logs', id])).assertOk(), follower.stdout);
    assert.match(await cli.getOutput(['ls']), /exited with 4/);

    (await cli.runCommand(['up', '--name', 'web'])).assertFailed(/name web is in use/);
    assert.equal(await cli.getOutput(['stop', 'web']), 'web');
    assert.equal(await cli.getOutput(['ls', '--json']), '[]');
});

test('a directory without an entry point is copied in, and exec starts its services', async (t) => {
    const serverCode = `require('http').createServer((request, response) =>
        response.end(process.env.WORD)).listen(process.argv[2])`;
    const cwd = createTempTree(t, {
        'package.json': { scripts: { dev: 'node dev.js' } },
        'dev.js': serverCode,
    });
    const [firstPort, secondPort, unusedPort] = [
        await reserveFreePort(),
        await reserveFreePort(),
        await reserveFreePort(),
    ].map(String);
    const upProcess = await cli.runCommand(['up', '-p', unusedPort, '.'], { cwd });
    assert.match(upProcess.stderr, /nothing to run.*exec --port/);
    const id = upProcess.assertOk().trim();
    async function startService(port, word, ...command) {
        const job = await cli.runCommand([
            'exec',
            id,
            '-p',
            port,
            '--env',
            `WORD=${word}`,
            ...command,
        ]);
        assert.equal(job.assertOk(), '');
        const [url] = job.stderr.match(/(?<= is at )\S+/);
        assert.equal(await (await fetch(url, { headers: { connection: 'close' } })).text(), word);
        return url;
    }
    await startService(firstPort, 'old', 'node', 'dev.js', firstPort);
    const firstUrl = await startService(firstPort, 'new', 'npm', 'run', 'dev', firstPort);
    const secondUrl = await startService(secondPort, 'other', 'node', 'dev.js', secondPort);

    const listed = (await cli.getOutput(['ls'])).split(/running {2,}/)[1].split('; ');
    assert.match(listed.pop(), RegExp(`^${unusedPort} at \\S+$`));
    assert.deepEqual(
        new Set(listed),
        new Set([
            `${firstPort} at ${firstUrl}, npm run dev ${firstPort} (running)`,
            `${secondPort} at ${secondUrl}, node dev.js ${secondPort} (running)`,
        ]),
    );

    const execService = (...args) => cli.runCommand(['exec', id, '-p', unusedPort, ...args]);
    (await execService('sh', '-c', 'echo why; exit 3')).assertFailed(
        /why\n[^]*exited with 3 before it listened/,
    );
    (await execService('--timeout', '100ms', 'sleep', '60')).assertFailed(
        /timed out.*raise --timeout/,
    );
    (await execService('no-such-program')).assertFailed(/no-such-program/);
    (await execService('-t', 'true')).assertFailed(/a service has no terminal/);
    await cli.getOutput(['stop', id]);
});

test('on a terminal, a script that fails to open a file gets a --files-dir hint', async (t) => {
    const cwd = createTempTree(t, {
        'sum.js': `require('fs').readFileSync('a.csv')`,
        'a.csv': '1',
    });
    const job = await cli.startTerminal('sandpit run sum.js', { cwd }).ended;
    assert.match(job.stdout, /ENOENT[^]*only the script is copied.*--files-dir/);
});

test('a service that fails to start reports the cause and leaves no sandbox', async () => {
    const runUp = async (code) =>
        cli.runCommand(['up', '-p', `${await reserveFreePort()}`, '-e', code]);
    (await runUp(`require('left-pad')`)).assertFailed(/Cannot find module[^]*--dep left-pad/);
    (await runUp('')).assertFailed(/exited with 0 before it listened/);
    assert.equal(await cli.getOutput(['ls', '-q']), '');
});

test('flags that would have no effect are rejected', async () => {
    (await cli.runCommand(['up', '--env', 'A=1'])).assertFailed(/--env.*sandpit exec --env/);
    (await cli.runCommand(['up', '-p', '80:80'])).assertFailed(/--port must be a number.*"80:80"/);
    (await cli.runCommand(['shell', 'any', '--image', 'other'])).assertFailed(
        /--image is for a fresh/,
    );
});

test('stop continues past an unknown name, and terminates log followers', async () => {
    const idleId = await cli.getOutput(['up']);
    const busyId = await cli.getOutput(['up', '-e', 'console.log(1); setInterval(() => {}, 1000)']);
    (await cli.runCommand(['logs', idleId])).assertFailed(/has no service/, 0);
    const follower = cli.start(['logs', '--follow', busyId]);
    await follower.waitForOutput(/1\n/);

    const job = await cli.runCommand(['stop', idleId, 'nobody', busyId]);
    job.assertFailed(/unknown sandbox "nobody".*sandpit ls/);
    assert.equal(job.stdout, `${idleId}\n${busyId}\n`);
    (await follower.ended).assertFailed(/was stopped/, 0);
    (await cli.runCommand(['exec', idleId, 'true'])).assertFailed(/was stopped/);
});
