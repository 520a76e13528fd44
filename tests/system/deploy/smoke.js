// The smoke test for every way of running Sandpit.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

export const repositoryRoot = join(import.meta.dirname, '../../..');

export const readExample = (name) =>
    readFileSync(join(repositoryRoot, 'tests/examples', name), 'utf8');

/** Returns the only PNG in `reply`. */
export function getPng(reply) {
    const [image, ...others] = reply.assertOk().getBlocks('image');
    assert.equal(image?.mimeType, 'image/png', reply.text);
    assert.deepEqual(others, []);
    const bytes = Buffer.from(image.data, 'base64');
    return { bytes, size: [bytes.readUInt32BE(16), bytes.readUInt32BE(20)] };
}

export async function runMainJob(caller) {
    // On a new engine, this also prepares the image and fills the store.
    const options = { timeout: 400_000 };
    const reply = await caller.run(readExample('qrcode.js'), { dependencies: ['qrcode'] }, options);
    assert.deepEqual(getPng(reply).size, [320, 320]);
    return reply;
}

/** Starts a service that responds with `text`, and returns its URL. */
export async function serveText(sandbox, text) {
    const code = `import { createServer } from 'node:http';
        createServer((request, response) => response.end(${JSON.stringify(text)})).listen(3000);`;
    return (await sandbox.run(code, { listenOnPort: 3000 })).assertOk().text.match(/https?:\S+/)[0];
}
