// Every flag takes effect, or is rejected.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createCli } from '../harness/cli.js';
import { fileScope, serveHttp } from '../harness/index.js';

const cli = createCli(fileScope, { SANDPIT_POOL_SIZE: '0' });

test('a flag without effect is rejected', async () => {
    for (const [line, expected] of Object.entries({
        'exec dev --memory 2g -- true': /--memory has no effect on an existing.*`sandpit up`/,
        'shell dev --files-dir .': /--files-dir has no effect on an existing/,
        'eval --cpus 2 -e 1': /--cpus has no effect on `sandpit eval`/,
        'run --listen 127.0.0.1:1 -e 1': /--listen has no effect on `sandpit run`/,
        'mcp --tls-cert a.pem': /--tls-cert has no effect on `sandpit mcp`/,
        'stop dev --network none': /--network has no effect on `sandpit stop`/,
        'ls --json --quiet': /--quiet has no effect with --json/,
        'run --timeout 1s --script-timeout 2s -e 1': /--script-timeout has no effect with/,
        'run --include .env -e 1': /--include has no effect without a directory/,
        'up -- a': /arguments are for a script/,
    })) {
        (await cli.runCommand(line.split(' '))).assertFailed(expected);
    }
});

test('an unnamed sandbox accepts a time limit, but no network flag', async () => {
    const id = await cli.getOutput(['up']);
    const rejected = await cli.runCommand(['exec', id, '--network', 'none', '--', 'true']);
    rejected.assertFailed(/--network has no effect on an existing unnamed sandbox/);
    const limited = await cli.runCommand([
        'exec',
        id,
        '--script-timeout',
        '50',
        '--',
        'sleep',
        '60',
    ]);
    limited.assertFailed(/timed out/, 124);
});

test('a repeated list flag keeps every item', async (t) => {
    const servers = [1, 2].map((n) => serveHttp(t, (_request, response) => response.end(`${n}`)));
    const hosts = (await Promise.all(servers)).map(
        ({ url }) => `host.docker.internal:${new URL(url).port}`,
    );
    const code = `for (const host of process.argv.slice(2))
        console.log(await (await fetch('http://' + host)).text());`;
    const flags = hosts.flatMap((host) => ['--allow', host]);
    assert.equal(await cli.getOutput(['run', ...flags, '-e', code, '--', ...hosts]), '1\n2');
});
