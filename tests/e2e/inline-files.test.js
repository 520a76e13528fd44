// Which changed files a reply embeds, and which it links.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { fileScope, startManager } from '../harness/index.js';
import { makePng } from '../harness/png.js';

const sandpit = await startManager(fileScope);
const sandbox = await sandpit.createSandbox();

// Images of 9x5 pixels, encoded by sharp.
const ENCODED_IMAGES = {
    'palette.png':
        'iVBORw0KGgoAAAANSUhEUgAAAAkAAAAFCAMAAACgjTZZAAAACVBMVEU8UGR4jKAAFCikrvWjAAAACXBIWXMAAAPoAAAD6AG1e1JrAAAAEElEQVQImWNgYmCEIAYiWQAEpgAuOdUxKgAAAABJRU5ErkJggg==',
    'interlaced.png':
        'iVBORw0KGgoAAAANSUhEUgAAAAkAAAAFCAIAAAFvNmGqAAAACXBIWXMAAAPoAAAD6AG1e1JrAAAAMUlEQVQImWNgENGo6FnAYBOQwsAgomETkALigbCIBoyCKAGpQKiFC+HmIIzDZOCRAwCUpyoxK40HPgAAAABJRU5ErkJggg==',
    'baseline.jpg':
        '/9j/2wBDACgcHiMeGSgjISMtKygwPGRBPDc3PHtYXUlkkYCZlo+AjIqgtObDoKrarYqMyP/L2u71////m8H////6/+b9//j/2wBDASstLTw1PHZBQXb4pYyl+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj/wAARCAAFAAkDASIAAhEBAxEB/8QAFQABAQAAAAAAAAAAAAAAAAAAAAT/xAAZEAEAAgMAAAAAAAAAAAAAAAAAAQIzcrL/xAAUAQEAAAAAAAAAAAAAAAAAAAAC/8QAFBEBAAAAAAAAAAAAAAAAAAAAAP/aAAwDAQACEQMRAD8AjjHGlelwEL//2Q==',
    'progressive.jpg':
        '/9j/2wBDACgcHiMeGSgjISMtKygwPGRBPDc3PHtYXUlkkYCZlo+AjIqgtObDoKrarYqMyP/L2u71////m8H////6/+b9//j/2wBDASstLTw1PHZBQXb4pYyl+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj4+Pj/wgARCAAFAAkDASIAAhEBAxEB/8QAFQABAQAAAAAAAAAAAAAAAAAAAAP/xAAUAQEAAAAAAAAAAAAAAAAAAAAB/9oADAMBAAIQAxAAAAGNxP/EABUQAQEAAAAAAAAAAAAAAAAAAABB/9oACAEBAAEFAo//xAAUEQEAAAAAAAAAAAAAAAAAAAAA/9oACAEDAQE/AX//xAAUEQEAAAAAAAAAAAAAAAAAAAAA/9oACAECAQE/AX//xAAUEAEAAAAAAAAAAAAAAAAAAAAQ/9oACAEBAAY/Aj//xAAXEAADAQAAAAAAAAAAAAAAAAABELHB/9oACAEBAAE/IcCr/9oADAMBAAIAAwAAABAD/8QAFBEBAAAAAAAAAAAAAAAAAAAAAP/aAAgBAwEBPxB//8QAFBEBAAAAAAAAAAAAAAAAAAAAAP/aAAgBAgEBPxB//8QAFhAAAwAAAAAAAAAAAAAAAAAAARAx/9oACAEBAAE/EBCn/9k=',
    'still.gif': 'R0lGODlhCQAFAIEAAExpcQAUKHiMoDxQZCH5BAUAAAAALAAAAAAJAAUAAAIJzGR4yesKW3wFADs=',
    'lossy.webp':
        'UklGRkAAAABXRUJQVlA4IDQAAACwAQCdASoJAAUAAUAmJQBOgB/Ria4AAP77HtX/yK/0WPwZv/xPyyUzyOwhuw5evVLXG6AA',
    'lossless.webp': 'UklGRioAAABXRUJQVlA4TB4AAAAvCAABABdwCp7hOQrP/AfeQSCC1CzL7O80Q0T/w3g=',
    'alpha.webp':
        'UklGRm4AAABXRUJQVlA4WAoAAAAQAAAACAAABAAAQUxQSBQAAAABF1CeiAgIRJCaZZn9nWaI6H8YD1ZQOCA0AAAAsAEAnQEqCQAFAAFAJiUAToAf0YmuAAD++x7V/8iv9Fj8Gb/8T8slM8jsIbsOXXFzchdgAA==',
};
const ENCODED_ANIMATIONS = {
    'animated.gif':
        'R0lGODlhCQAFAIEAAExpcQAUKHiMoDxQZCH5BAUAAAAALAAAAAAJAAUAAAIJzGR4yesKW3wFACH5BAUAAAAALAAAAAAJAAUAgUxpcf/r18Ovm4dzXwIJjGZ4yesKW3wFADs=',
    'animated.webp':
        'UklGRswAAABXRUJQVlA4WAoAAAACAAAACAAABAAAQU5JTQYAAAD/////AQBBTk1GTAAAAAAAAAAAAAgAAAQAAGQAAAJWUDggNAAAALABAJ0BKgkABQABQCYlAE6AJRW6a4AA/vse1f/Ir/RY/Bm//E/LJTPI7CHb8B9eqW3IwABBTk1GTAAAAAAAAAAAAAgAAAQAAGQAAABWUDggNAAAAJQBAJ0BKgkABQAAACYlAE6AGLuIgAD++arB/8dv+pL4GP/Dm+/JSLPr1pbm4T4ElaswgAA=',
};

const mapValues = (object, transform) =>
    Object.fromEntries(Object.entries(object).map(([key, value]) => [key, transform(value)]));
const decodeBase64 = (text) => Buffer.from(text, 'base64');
const images = mapValues(ENCODED_IMAGES, decodeBase64);

/** Runs a script that writes `files`, an object of strings or buffers by path. */
async function writeFiles(files, args, runner = sandpit) {
    const encoded = mapValues(files, (content) => Buffer.from(content).toString('base64'));
    const code = `import fs from 'node:fs';
        import { dirname } from 'node:path';
        for (const [path, content] of Object.entries(${JSON.stringify(encoded)})) {
            fs.mkdirSync(dirname(path), { recursive: true });
            fs.writeFileSync(path, content, 'base64');
        }`;
    return (await runner.run(code, args)).assertOk();
}

const getEmbeddedPaths = (reply) =>
    reply
        .getBlocks('resource')
        .map(({ resource }) => decodeURIComponent(resource.uri).replace(/.*\/workspace\//, ''))
        .sort();

async function assertOnlyLinked(files, reason) {
    const reply = await writeFiles(files, { outputFiles: ['*'] });
    assert.deepEqual([reply.getBlocks('image'), reply.getBlocks('resource')], [[], []]);
    for (const [path, content] of Object.entries(files)) {
        const { uri, description } = reply.getFile(path);
        assert.match(description, reason, path);
        assert.ok(content.equals(await sandpit.readResource(uri)), path);
    }
}

function patchBytes(bytes, offset, hex) {
    const copy = Buffer.from(bytes);
    copy.write(hex, offset, 'hex');
    return copy;
}

test('a valid image of each encoding is shown', async () => {
    const files = { ...images, 'tall.png': makePng(1280, 8000) };
    const shown = (await writeFiles(files)).getBlocks('image').map(({ data }) => data);
    const expected = Object.values(files).map((bytes) => bytes.toString('base64'));
    assert.deepEqual(shown.sort(), expected.sort());
});

test('an image with too many pixels is a link that states its dimensions', async () => {
    const jpeg = images['baseline.jpg'];
    const files = {
        'tall.png': makePng(1280, 9000),
        'wide.png': makePng(9000, 1),
        'tall.jpg': patchBytes(jpeg, jpeg.indexOf('ffc0', 'hex') + 5, '2328'),
        'wide.gif': patchBytes(images['still.gif'], 6, '2823'),
        'wide.webp': patchBytes(images['lossy.webp'], 26, '2823'),
    };
    await assertOnlyLinked(files, /9000.* pixels/);
});

test('a truncated or corrupt image is a link', async () => {
    const gif = images['still.gif'];
    const truncated = mapValues(images, (bytes) => bytes.subarray(0, -6));
    const corrupt = {
        'signature-only.png': makePng(1, 1).subarray(0, 8),
        'checksum.png': patchBytes(makePng(9, 9), 43, 'ffff'),
        'missing-rows.png': makePng(9, 9, { rows: Buffer.alloc(50) }),
        'filter.png': makePng(9, 9, { rows: Buffer.alloc(90, 7) }),
        'empty.png': makePng(0, 0),
        'no-frame.jpg': Buffer.from('ffd8ffd9', 'hex'),
        'codes.gif': patchBytes(gif, gif.length - 12, 'ffffffff'),
        'start-code.webp': patchBytes(images['lossy.webp'], 23, '000000'),
    };
    await assertOnlyLinked({ ...truncated, ...corrupt }, /corrupt/);
});

test('an animation is a link', () =>
    assertOnlyLinked(mapValues(ENCODED_ANIMATIONS, decodeBase64), /animated/));

test('a misnamed file is never sent with the wrong image type', async () => {
    const reply = await writeFiles({
        'jpeg.png': images['baseline.jpg'],
        'binary.svg': Buffer.of(0x1f, 0x8b, 0),
    });
    assert.deepEqual(
        reply.getBlocks('image').map(({ mimeType }) => mimeType),
        ['image/jpeg'],
    );
    assert.equal(reply.getFile('binary.svg').type, 'resource_link');
});

const LARGE_FILES = {
    'a.parquet': Buffer.alloc(70_000),
    'files/b.parquet': Buffer.alloc(70_000),
    'dist/bundle.js': 'x'.repeat(50_000),
    'dist/index.html': '<p>',
    'small.bin': Buffer.alloc(100),
};

test('large files are links by default', async () => {
    const reply = await writeFiles(LARGE_FILES);
    assert.deepEqual(getEmbeddedPaths(reply), ['dist/index.html', 'small.bin']);
    assert.equal(reply.files.length, 5);
    assert.ok(reply.bytes < 4000, `the reply has ${reply.bytes} bytes`);
});

test('outputFiles embeds large files, and only those that match, in both tools', async () => {
    for (const runner of [sandpit, sandbox]) {
        const files = { ...LARGE_FILES, 'chart.png': makePng(1, 1) };
        const reply = await writeFiles(files, { outputFiles: ['*.parquet', '**/*.js'] }, runner);
        assert.deepEqual(getEmbeddedPaths(reply), [
            'a.parquet',
            'dist/bundle.js',
            'files/b.parquet',
        ]);
        assert.deepEqual(reply.getBlocks('image'), []);
        assert.deepEqual([Object.keys(reply.changes).length, reply.files.length], [6, 6]);
    }
});

test('outputFiles supports the usual glob syntax', async () => {
    const paths = ['[id].js', 'a.txt', 'files/a.txt', 'files/out/b.csv', 'out/deep/c.csv'];
    const files = Object.fromEntries(paths.map((path) => [path, 'x']));
    for (const [outputFiles, expected] of [
        [[], []],
        [['a.txt'], ['a.txt', 'files/a.txt']],
        [['./a.txt'], ['a.txt']],
        [['/workspace/files/?.txt'], ['files/a.txt']],
        [['out/*.csv'], ['files/out/b.csv']],
        [['./out/**/*.csv'], ['out/deep/c.csv']],
        [['{[ab].csv,[id].js}'], ['[id].js', 'files/out/b.csv']],
        [['files/', '!*.csv'], ['files/a.txt']],
    ]) {
        const reply = await writeFiles(files, { outputFiles }, sandbox);
        assert.deepEqual(getEmbeddedPaths(reply), expected, String(outputFiles));
    }
});

test('outputFiles finds a file after the first 100 changes', async () => {
    const names = Array.from({ length: 300 }, (_, i) => `n${i}`);
    const requested = ['n0', 'n150', 'n299', 'n99'];
    const files = Object.fromEntries(names.map((name) => [name, 'x']));
    const reply = await writeFiles(files, { outputFiles: requested });
    assert.deepEqual(getEmbeddedPaths(reply), requested);
});

test('a path in ./files is distinguished from the same path in the workspace', async () => {
    const getLines = (reply) => reply.text.match(/^- same\.txt .*/gm).sort();
    const files = { 'same.txt': 'a', 'files/same.txt': 'b' };
    const created = await writeFiles(files, { outputFiles: [] }, sandbox);
    assert.deepEqual(getLines(created), [
        '- same.txt was created',
        '- same.txt was created in ./files',
    ]);
    assert.deepEqual(created.files.map(({ name }) => name).sort(), ['files/same.txt', 'same.txt']);

    const deleted = await sandbox.run(`import { rmSync } from 'node:fs';
        rmSync('same.txt');
        rmSync('files/same.txt');`);
    assert.deepEqual(getLines(deleted.assertOk()), [
        '- same.txt was deleted',
        '- same.txt was deleted in ./files',
    ]);
});
