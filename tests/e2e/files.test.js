// Input and output files of a run.

import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';

import { createTempDir, fileScope, startManager, waitUntil } from '../harness/index.js';
import { getResourceBytes } from '../harness/reply.js';

const sandpit = await startManager(fileScope);
const runWithFs = (code, args) => sandpit.run(`import fs from 'node:fs';\n${code}`, args);
const computeSha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');

const IMAGES = {
    'image/png':
        'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==',
    'image/gif': 'R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=',
};

/** Asserts that `reply` is under 1 MB, so that it fits a model's context. */
function assertReplyBounded(reply) {
    assert.ok(reply.bytes < 1e6, `the reply has ${reply.bytes} bytes`);
}

/**
 * Reads the first resource that `reply` links to for omitted content and that satisfies
 * `predicate`.
 */
async function readOmittedContent(reply, predicate = () => true) {
    const uris = JSON.stringify(reply.content).match(/file:\/\/[^\s"\\)]*[^\s"\\).,]/g) ?? [];
    const uri = uris.find(predicate);
    assert.ok(uri, 'the reply has no link to the omitted content');
    return sandpit.readResource(uri);
}

test('each new file is returned with its content, and its URI is readable', async () => {
    const files = {
        'report.txt': 'plain',
        'files/a/r.json': '{"deep":true}',
        'résumé 履歴書 #1 100%.md': 'Zoë',
        empty: '',
    };
    const reply = await runWithFs(`
        fs.mkdirSync('files/a');
        for (const entry of Object.entries(${JSON.stringify(files)})) fs.writeFileSync(...entry);
    `);

    assert.equal(reply.assertOk().files.length, 4);
    for (const [path, content] of Object.entries(files)) {
        const reportedPath = path.replace('files/', '');
        const { uri, text } = reply.getFile(reportedPath);
        assert.equal(reply.changes[reportedPath], 'created');
        assert.equal(text, content);
        assert.match(uri, /^file:\/\//);
        assert.equal(String(await sandpit.readResource(uri)), content);
    }
});

test('input files exist before the run, and are reported only if the script changes them', async () => {
    const bytes = Buffer.from([0, 255, 128, 10]);
    const files = [
        { path: 'data/in.bin', content: bytes.toString('base64'), encoding: 'base64' },
        { path: 'files/edit.txt', content: 'ünï' },
        { path: 'drop.txt', content: 'x', encoding: 'utf8' },
    ];
    const code = `
        fs.copyFileSync('data/in.bin', 'data/out.bin');
        fs.writeFileSync('files/edit.txt', fs.readFileSync('files/edit.txt', 'utf8').toUpperCase());
        fs.rmSync('drop.txt');
    `;
    const reply = (await runWithFs(code, { files })).assertOk();

    assert.deepEqual(reply.changes, {
        'data/out.bin': 'created',
        'edit.txt': 'updated',
        'drop.txt': 'deleted',
    });
    assert.deepEqual(getResourceBytes(reply.getFile('out.bin')), bytes);
    assert.equal(reply.getFile('edit.txt').text, 'ÜNÏ');
});

test('an image is detected by content, not by name, and is sent once', async () => {
    for (const [mimeType, data] of Object.entries(IMAGES)) {
        const reply = await runWithFs(`
            fs.writeFileSync('picture.dat', Buffer.from('${data}', 'base64'));
            fs.writeFileSync('text.png', 'only text');
        `);
        const [image, ...others] = reply.assertOk().getBlocks('image');
        assert.deepEqual([image.mimeType, image.data, others], [mimeType, data, []]);
        assert.equal(JSON.stringify(reply.content).split(data).length, 2);
        assert.equal(
            (await sandpit.readResource(reply.getFile('picture.dat').uri)).toString('base64'),
            data,
        );
    }
});

test('a URI returns the file as it was at the end of its run', async () => {
    const sandbox = await sandpit.createSandbox();
    const uris = [];
    for (const text of ['one', 'two']) {
        const reply = await sandbox.run(
            `(await import('fs')).writeFileSync('same.txt', '${text}')`,
        );
        uris.push(reply.assertOk().getFile('same.txt').uri);
    }
    await sandbox.stop();
    assert.equal(String(await sandpit.readResource(uris[0])), 'one');
    assert.equal(String(await sandpit.readResource(uris[1])), 'two');
});

test('3,000 files produce a bounded reply that links to the full list', async () => {
    const reply = await runWithFs(
        `for (let i = 0; i < 3000; i++) fs.writeFileSync('n' + i + '.dat', '.')`,
    );
    assertReplyBounded(reply.assertOk());
    assert.match(reply.text, /\b3,?000\b/);
    const list = String(await readOmittedContent(reply, (uri) => !uri.endsWith('.dat')));
    assert.equal(new Set(list.match(/\bn\d+\.dat/g)).size, 3000);
});

test('a 50 MB PNG is linked, and is read in parts', async () => {
    const reply = await runWithFs(`
        import { createHash, randomBytes } from 'node:crypto';
        const header = Buffer.from('${IMAGES['image/png']}', 'base64');
        const bytes = Buffer.concat([header, randomBytes(50e6)]);
        fs.writeFileSync('huge.png', bytes);
        console.log(createHash('sha256').update(bytes).digest('hex'));
    `);
    assertReplyBounded(reply.assertOk());
    const { type, uri } = reply.getFile('huge.png');
    assert.equal(type, 'resource_link');
    assert.equal(computeSha256(await sandpit.readResource(uri)), reply.stdout.trim());

    const { parts } = (await sandpit.client.readResource({ uri })).contents[0]._meta;
    assert.ok(parts > 1);
    await assert.rejects(sandpit.readResource(`${uri}?part=${parts + 1}`));
});

test('long output keeps its head and tail, and links to the full output', async () => {
    const reply = await runWithFs(`console.log('HEAD' + 'é'.repeat(1e6) + 'TAIL')`);
    assertReplyBounded(reply.assertOk());
    assert.match(reply.stdout, /^HEADé[^\ufffd]*éTAIL\n/);
    assert.equal(
        computeSha256(await readOmittedContent(reply)),
        computeSha256(`HEAD${'é'.repeat(1e6)}TAIL\n`),
    );
});

test('200 MB of output produces a bounded reply that states its size', async () => {
    const code = `
        const write = (text) => new Promise((resolve) => process.stdout.write(text, resolve));
        await write('HEAD');
        for (let i = 0; i < 200; i++) await write('x'.repeat(1e6));
        await write('TAIL');
    `;
    const reply = await runWithFs(code, { timeoutMs: 100_000 });
    assertReplyBounded(reply.assertOk());
    assert.match(reply.stdout, /^HEADx[^]*xTAIL/);
    assert.match(reply.text, /200,?000,?008|200(\.0)? ?MB|19[01](\.7)? ?MiB/);
});

test('a result whose host path exceeds PATH_MAX is listed, and counts against the limit', async (t) => {
    const manager = await startManager(t, { env: { SANDPIT_RESULTS_LIMIT: '1m' } });
    const code = `
        import fs from 'node:fs';
        const directory = ('d'.repeat(249) + '/').repeat(16);
        fs.mkdirSync(directory, { recursive: true });
        fs.writeFileSync(directory + 'f'.repeat(50), Buffer.alloc(2e6, 1));
    `;
    const saveResult = async () =>
        (await manager.run(code)).assertOk().content.find(({ uri }) => uri).uri;
    const [older, newer] = [await saveResult(), await saveResult()];
    const isEvicted = (uri) =>
        manager.readResource(uri).then(
            () => false,
            ({ code }) => code === -32002,
        );
    await waitUntil('the older result is evicted', () => isEvicted(older));
    assert.equal((await manager.readResource(newer)).length, 2e6);
    const { resources } = await manager.client.listResources();
    assert.equal(resources.find(({ uri }) => uri === newer)?.size, 2e6);
});

test('resources/read serves no host file', async (t) => {
    const path = join(createTempDir(t), 'private.txt');
    writeFileSync(path, 'host content');
    const { uri } = (await runWithFs(`fs.writeFileSync('a.txt', 'a')`)).assertOk().getFile('a.txt');
    const directoryUri = uri.replace(/[^/]+$/, '');

    for (const invalidUri of [
        pathToFileURL(path).href,
        `${directoryUri}${'../'.repeat(12)}${path.slice(1)}`,
        `${directoryUri}${'%2e%2e%2f'.repeat(12)}${path.slice(1)}`,
        directoryUri,
    ]) {
        await assert.rejects(sandpit.readResource(invalidUri), { code: -32002 }, invalidUri);
    }
});
