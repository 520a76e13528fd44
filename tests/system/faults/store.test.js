// Partly written data is never used after an interrupted download, a power failure or a full disk.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { createTempDir, defer, images, waitUntil } from '../../harness/index.js';
import { createFixture, PAYLOAD, PAYLOAD_TEXT, runAsRoot } from './fixture.js';

const STORE_UID = 65532;

const getStoreVolume = (fixture) => `sandpit-store-1-${fixture.cli.user.owner}`;

/** Runs a shell command in the store volume, as its owner. */
function runInStore(fixture, command) {
    const options = [
        '--rm',
        '--network=none',
        `--user=${STORE_UID}`,
        `--volume=${getStoreVolume(fixture)}:/store`,
    ];
    return fixture.runDocker(
        'run',
        ...options,
        '--workdir=/store',
        images.node,
        'sh',
        '-c',
        command,
    );
}

const isCommitted = async (fixture) =>
    /^\d+$/.test(await runInStore(fixture, 'readlink sets/*/size'));

describe('a download', { concurrency: true }, () => {
    const getFirstHalf = (tarball) => tarball.subarray(0, tarball.length / 2);
    const interceptors = {
        'that is interrupted': [
            (response, tarball) => {
                response.writeHead(200, { 'content-length': tarball.length });
                response.write(getFirstHalf(tarball), () => response.destroy());
            },
            /cannot read from the npm registry/,
        ],
        'that is interrupted, and has no Content-Length': [
            ({ socket }, tarball) => {
                socket.write('HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n');
                socket.end(getFirstHalf(tarball));
            },
            /cannot read from the npm registry: the download ended early/,
        ],
        'that stalls': [
            (response, tarball) => response.write(getFirstHalf(tarball)),
            /cannot read from the npm registry: timed out/,
        ],
    };
    for (const [name, [interceptor, expected]] of Object.entries(interceptors)) {
        test(`${name} fails that call, and no later one`, async (t) => {
            const fixture = await createFixture(t);
            fixture.registry.interceptDownload = interceptor;
            (await fixture.loadPayload()).assertFailed(expected);
            fixture.registry.interceptDownload = undefined;
            (await fixture.loadPayload()).assertOk();
            await fixture.assertManagerRecovered();
        });
    }
});

describe('a power failure', { concurrency: true }, () => {
    test('is guarded against by a commit after the reply, not before it', async (t) => {
        const fixture = await createFixture(t);
        // Matches the request whose only string is `set_id` (see src/wire/request.c).
        const commitBlocked = fixture.proxy.hold('toContainer', /\0\0[0-9a-f]{16,}\0{3}$/);
        (await fixture.loadPayload()).assertOk();
        const { release } = await commitBlocked;
        assert.ok(!(await isCommitted(fixture)));
        release();
        await waitUntil('the set is committed', () => isCommitted(fixture));
    });

    const corruptions = {
        'from another boot': 'ln -sfn "1 01234567-0123-0123-0123-0123456789ab" size',
        'with no manifest': 'rm size manifest',
    };
    for (const [name, corruptCommand] of Object.entries(corruptions)) {
        test(`leaves a corrupt set ${name}, which is replaced`, async (t) => {
            const fixture = await createFixture(t);
            (await fixture.loadPayload()).assertOk();
            await waitUntil('the set is committed', () => isCommitted(fixture));
            await runInStore(
                fixture,
                `cd sets/* && ${corruptCommand} && : > node_modules/payload/payload.txt`,
            );
            (await fixture.loadPayload()).assertOk();
            (await fixture.loadPayload('1.0.0', fixture.named)).assertOk();
            await fixture.assertManagerRecovered();
        });
    }

    test('leaves corrupt downloads, which are fetched again', async (t) => {
        const fixture = await createFixture(t);
        (await fixture.loadPayload()).assertOk();
        const cache = join(fixture.cli.user.env.XDG_CACHE_HOME, 'sandpit/registry-1');
        for (const path of fs.readdirSync(cache).map((name) => join(cache, name))) {
            const bytes = fs.readFileSync(path);
            bytes.writeBigInt64LE(2n ** 62n); // never expires
            fs.writeFileSync(path, bytes.fill(0, bytes.length - 300, bytes.length - 200));
        }
        await waitUntil('the set is committed', () => isCommitted(fixture));
        await runInStore(fixture, 'rm -r sets/* aliases/*');
        (await fixture.loadPayload()).assertOk();
    });
});

describe('a full disk', { concurrency: true }, () => {
    /** Mounts a 6 MiB tmpfs at `path`, which fits one payload but not two. */
    async function mountSmallDisk(t, path) {
        fs.mkdirSync(path, { recursive: true });
        await runAsRoot(
            'mount',
            '-t',
            'tmpfs',
            '-o',
            `size=6m,uid=${process.getuid()}`,
            'tmpfs',
            path,
        );
        defer(t, () => runAsRoot('umount', '--lazy', path));
        const fillerFile = join(path, 'ballast');
        return {
            fill: () =>
                assert.throws(
                    () => fs.writeFileSync(fillerFile, PAYLOAD_TEXT + PAYLOAD_TEXT),
                    /ENOSPC/,
                ),
            free: () => fs.rmSync(fillerFile),
        };
    }

    test('under the store fails the install, and frees space for the next', async (t) => {
        const fixture = await createFixture(t);
        (await fixture.named.stop()).assertOk();
        await fixture.runDocker('volume', 'rm', getStoreVolume(fixture));
        const options = ['type=tmpfs', 'device=tmpfs', `o=size=6m,uid=${STORE_UID}`].map(
            (o) => `--opt=${o}`,
        );
        const label = `--label=sandpit.owner=${fixture.cli.user.owner}`;
        await fixture.runDocker('volume', 'create', ...options, label, getStoreVolume(fixture));
        const sandbox = await fixture.sandpit.createSandbox(); // This also keeps the volume mounted.
        const diskFullError = /cannot add the packages to the store.*disk.*No space left/;

        (await fixture.loadPayload('1.0.0')).assertOk();
        await waitUntil(
            'the set is unused',
            async () => (await fixture.listContainers()).length === 1,
        );
        (await fixture.loadPayload('2.0.0')).assertFailed(diskFullError);
        (await fixture.loadPayload('2.0.0', sandbox)).assertOk();

        (await fixture.loadPayload('3.0.0')).assertFailed(diskFullError);
        (await fixture.loadPayload('2.0.0', sandbox)).assertOk(); // A set in use is not evicted.
        assert.equal(await runInStore(fixture, 'ls drafts; ls sets | wc -l'), '1');
    });

    test('under the registry cache fails the install, until space is freed', async (t) => {
        const fixture = await createFixture(t);
        const disk = await mountSmallDisk(t, fixture.cli.user.env.XDG_CACHE_HOME);
        disk.fill();
        (await fixture.loadPayload()).assertFailed(/No space left/);
        disk.free();
        (await fixture.loadPayload()).assertOk();
        await fixture.assertManagerRecovered();
    });

    const makeWriteScript = (path) => `console.log('begun');
        (await import('fs')).writeFileSync('${path}', '${PAYLOAD.chunk}'.repeat(${PAYLOAD.repeatCount}))`;

    test('under the results keeps the output, and returns no broken link', async (t) => {
        const fixture = await createFixture(t);
        const disk = await mountSmallDisk(
            t,
            join(fixture.cli.user.env.XDG_STATE_HOME, 'sandpit/results-1'),
        );
        disk.fill();
        for (const runner of [fixture.sandpit, fixture.named]) {
            const reply = (await runner.run(makeWriteScript('out.txt'))).assertFailed(
                /No space left/,
            );
            assert.deepEqual([reply.stdout, reply.files], ['begun\n', []]);
        }
        assert.equal(await fixture.named.getOutput('wc -c < out.txt'), `${PAYLOAD_TEXT.length}`);

        const { stdout } = (
            await fixture.sandpit.run(`console.log('<' + '.'.repeat(1e6) + '>')`)
        ).assertOk();
        assert.match(stdout, /^<\.[^]*1000003[^]*\.>\n$/);
        assert.doesNotMatch(stdout, /All of it/);

        disk.free();
        const { uri } = (await fixture.sandpit.run(makeWriteScript('out.txt')))
            .assertOk()
            .getFile('out.txt');
        assert.ok(`${await fixture.sandpit.readResource(uri)}` === PAYLOAD_TEXT);
        await fixture.assertManagerRecovered();
    });

    test('under FILES_DIR fails the call, and corrupts no file there', async (t) => {
        const dir = createTempDir(t);
        const disk = await mountSmallDisk(t, dir);
        fs.writeFileSync(join(dir, 'earlier.txt'), 'mine');
        const fixture = await createFixture(t, {
            env: { FILES_DIR: dir, SANDPIT_FILES_MODE: 'copy' },
        });
        disk.fill();
        (await fixture.named.run(makeWriteScript('files/out.txt'))).assertFailed(/no space left/i);
        disk.free();
        await fixture.named.getOutput('rm files/out.txt'); // The disk cannot hold two copies.
        (await fixture.named.run(makeWriteScript('files/out.txt'))).assertOk();
        assert.ok(fs.readFileSync(join(dir, 'out.txt'), 'utf8') === PAYLOAD_TEXT);
        assert.equal(fs.readFileSync(join(dir, 'earlier.txt'), 'utf8'), 'mine');
        await fixture.assertManagerRecovered();
    });
});
