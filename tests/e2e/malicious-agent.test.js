// A container that has replaced its agent may send anything. Only its own sandbox is affected: the
// manager keeps running in bounded memory, and another sandbox still works. The allowlist has only
// one loopback server, so no input causes a DNS lookup or another connection.

import assert from 'node:assert/strict';
import { createCipheriv } from 'node:crypto';
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { startEngineProxy } from '../harness/engine-proxy.js';
import {
    encodeFrame,
    encodeUint32s,
    FakeAgent,
    FRAME,
    RECORD,
    REQUEST,
    STREAM,
} from '../harness/fake-agent.js';
import { createTempDir, fileScope, serveHttp, startManager, waitUntil } from '../harness/index.js';
import { getPeakResidentBytes, isSanitized } from '../harness/process.js';

const MiB = 2 ** 20;
const engine = await startEngineProxy(fileScope);
const allowedServer = await serveHttp(fileScope, (request, response) => response.end('hello'));
const silentRegistry = await serveHttp(fileScope, () => {});
const sandpit = await startManager(fileScope, {
    env: {
        DOCKER_HOST: engine.host,
        RUN_SCRIPT_TIMEOUT: '2m',
        SANDPIT_NETWORK: 'allowlist',
        SANDPIT_ALLOW: `${allowedServer.allow},npm`,
        SANDPIT_POOL_SIZE: '0',
        SANDPIT_DISK_LIMIT: '32m',
        SANDPIT_RESULTS_LIMIT: '64m',
        npm_config_registry: `${silentRegistry.url}/`,
        // ASan's quarantine of freed memory would count towards the manager's resident size.
        ASAN_OPTIONS: `${process.env.ASAN_OPTIONS ?? ''}:quarantine_size_mb=4`,
    },
});
// ASan adds 256 KiB to each fiber, and each stream has a fiber.
const MAX_RESIDENT_MiB = isSanitized(sandpit.pid) ? 700 : 200;
const otherSandbox = await sandpit.createSandbox();

async function hijackSandbox(t) {
    const sandbox = await sandpit.createSandbox();
    const agent = new FakeAgent(engine.hijackChannel(sandbox.id));
    t.after(() => sandpit.getSandbox(sandbox.id).stop());
    return { sandbox, agent };
}

async function assertOtherSandboxWorks() {
    const code = `console.log(await (await fetch('${allowedServer.sandboxUrl}')).text())`;
    assert.equal((await otherSandbox.run(code)).assertOk().stdout, 'hello\n');
}

async function assertManagerHealthy(t) {
    await assertOtherSandboxWorks();
    const peak = Math.round(getPeakResidentBytes(sandpit.pid) / MiB);
    t.diagnostic(`the manager's peak resident size: ${peak} MiB`);
    assert.ok(peak < MAX_RESIDENT_MiB, `the manager grew to ${peak} MiB`);
}

/** Returns a generator of pseudo-random bytes that is deterministic for `seed`. */
function createByteGenerator(seed) {
    const cipher = createCipheriv('aes-128-ctr', Buffer.alloc(16, seed), Buffer.alloc(16));
    return (length) => cipher.update(Buffer.alloc(length));
}

function encodeTarHeader(name, { type = '0', size = 0, link = '', isExtended = false } = {}) {
    const block = Buffer.alloc(512);
    const fields = { 0: name, 100: '0000644', 124: size.toString(8).padStart(11, '0') };
    Object.assign(fields, { 148: ' '.repeat(8), 156: type, 157: link, 257: 'ustar  ' });
    for (const [offset, text] of Object.entries(fields)) block.write(text, Number(offset));
    if (isExtended) block.fill('0', 386, 483); // the sparse map, and the flag for an extension block
    const sum = block.reduce((total, byte) => total + byte);
    block.write(`${sum.toString(8).padStart(6, '0')}\0`, 148);
    return block;
}

function* encodeTarData(text) {
    const bytes = Buffer.alloc(Math.ceil(text.length / 512) * 512);
    bytes.write(text);
    for (let offset = 0; offset < bytes.length; offset += 65536)
        yield bytes.subarray(offset, offset + 65536);
}

function* encodeTarEntry(name, content = '', options = {}) {
    yield encodeTarHeader('././@LongLink', { type: 'L', size: name.length + 1 });
    yield* encodeTarData(`${name}\0`);
    yield encodeTarHeader('', { size: content.length, ...options });
    yield* encodeTarData(content);
}

test("random bytes terminate only the sender's sandbox", async (t) => {
    const { sandbox, agent } = await hijackSandbox(t);
    agent.runScript = () => agent.send(createByteGenerator(1)(MiB)).then(() => '');
    (await sandbox.run('')).assertFailed(/sandbox lost/, /protocol error/);
    await agent.closed;
    await assertManagerHealthy(t);
});

test("sending without reading terminates only the sender's sandbox", async (t) => {
    const { sandbox, agent } = await hijackSandbox(t);
    const query = Buffer.from(`id\0\0\0\x01\0\0\0\0\0\0\x01a\0\0\x01\0\x01`, 'latin1');
    const flood = Buffer.concat(
        Array.from({ length: 1e4 }, (_, i) => [
            encodeFrame(FRAME.open, 2 * i + 2e6, encodeUint32s(STREAM.egress)),
            encodeFrame(FRAME.dns, i, query),
        ]).flat(),
    );
    // The first 1024 streams stay open. Every later OPEN frame is rejected each time it is sent.
    const rejectedFrames = flood.subarray(flood.length / 2);
    agent.stopReading();
    await agent.send(flood);
    const flooding = (async () => {
        for (let round = 0; round < 1000; round++)
            if (!(await agent.send(rejectedFrames))) return true;
    })();
    await assertManagerHealthy(t);
    assert.ok(await flooding, 'the manager did not close the channel');
    (await sandbox.run('')).assertFailed(/was lost/);
    await assertManagerHealthy(t);
});

test('1024 stalled streams use bounded memory', async (t) => {
    const { sandbox, agent } = await hijackSandbox(t);
    const request = 'GET /never-answered HTTP/1.1\r\nHost: registry\r\n\r\n';
    const payload = Buffer.concat([Buffer.from(request), Buffer.alloc(MiB, 'x')]);
    const streams = Array.from({ length: 1100 }, () => agent.openStream(STREAM.registry));
    for (const stream of streams) stream.write(payload);
    await waitUntil('the streams have no credit left', () =>
        streams.every((stream) => stream.isReset || !stream.credit),
    );
    (await sandbox.run('')).assertOk();
    assert.equal(streams.filter(({ isReset }) => !isReset).length, 1024);
    await assertManagerHealthy(t);
});

test("well-formed but false data affects only the sandbox's own call", async (t) => {
    const { sandbox, agent } = await hijackSandbox(t);
    const outside = createTempDir(t);
    writeFileSync(join(outside, 'canary'), 'host content');

    await t.test('excessive output and an invalid exit status', async () => {
        agent.runScript = async (stream) => {
            const bytes = createByteGenerator(2)(128 << 10);
            for (let i = 0; i < 2400; i++) await stream.sendRecord(RECORD.stdout, bytes);
            return encodeUint32s(2 ** 31, 2 ** 32 - 1, 0);
        };
        const [reply] = await Promise.all([sandbox.run(''), assertOtherSandboxWorks()]);
        assert.match(reply.assertFailed().stdout, /of 314572800 bytes omitted/);
        assert.ok(reply.bytes < MiB);
        agent.runScript = async () => encodeUint32s(0, 0, 0);
    });

    await t.test('paths and links that escape the result directory', async () => {
        const traversal = '../'.repeat(12) + outside.slice(1);
        agent.responseBodies[REQUEST.collect] = [
            ...encodeTarEntry('created/true.txt', 'true'),
            ...encodeTarEntry(`created/${traversal}/canary`, 'overwritten'),
            ...encodeTarEntry(`created/${outside}/canary`, 'overwritten'),
            ...encodeTarEntry('created/link', '', { type: '2', link: outside }),
            ...encodeTarEntry('created/link/canary', 'overwritten'),
            ...encodeTarEntry('created/soft', '', { type: '2', link: join(outside, 'canary') }),
            ...encodeTarEntry('created/hard', '', { type: '1', link: join(outside, 'canary') }),
            Buffer.alloc(1024),
        ];
        const reply = (await sandbox.run('')).assertOk();
        assert.equal(String(await sandpit.readResource(reply.getFile('true.txt').uri)), 'true');
        for (const { uri } of reply.files) {
            assert.doesNotMatch(String(await sandpit.readResource(uri)), /host/);
        }
        assert.deepEqual(readdirSync(outside), ['canary']);
        assert.equal(readFileSync(join(outside, 'canary'), 'utf8'), 'host content');
    });

    const sparseBlocks = Buffer.concat(
        Array(128).fill([...encodeTarData('0'.repeat(503) + '\0\x01')][0]),
    );
    const archives = {
        'a file of 8 GiB': [
            /disk limit/,
            () => [encodeTarHeader('created/a', { size: 2 ** 33 - 1 })],
        ],
        'a path of 100,000 directories': [
            /too long/,
            () => encodeTarEntry(`created/${'a/'.repeat(1e5)}a`),
        ],
        'more directories than the disk limit allows': [
            /disk limit/,
            function* () {
                for (let i = 0; i < 20; i++)
                    yield* encodeTarEntry(`created/${i}/${'a/'.repeat(500)}a`);
            },
        ],
        'an unterminated sparse header': [
            /header/,
            function* () {
                yield encodeTarHeader('created/sparse', { type: 'S', isExtended: true });
                for (let i = 0; i < 4096; i++) yield sparseBlocks;
            },
        ],
    };
    for (const [name, [cause, buildArchive]] of Object.entries(archives)) {
        await t.test(`an archive with ${name}`, async () => {
            agent.responseBodies[REQUEST.collect] = buildArchive();
            (await sandbox.run('')).assertFailed(cause);
        });
    }
    await assertManagerHealthy(t);
});

test('four sandboxes that exhaust their connections do not starve another', async (t) => {
    for (const { sandbox, agent } of await Promise.all([t, t, t, t].map(hijackSandbox))) {
        for (let i = 0; i < 1024; i++) agent.openStream(STREAM.registry);
        (await sandbox.run('')).assertOk();
    }
    await assertOtherSandboxWorks();
});
