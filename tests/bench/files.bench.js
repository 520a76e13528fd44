// Measures a FILES_DIR with many files, and the bytes that a fast writer writes beyond the disk
// limit.

import fs from 'node:fs';
import { join } from 'node:path';

import { createTempDir, startManager } from '../harness/index.js';
import { collectSamples, measureAtInterval, waitInterval, withScope } from './lib/measure.js';

const LIMIT_MIB = 256;

function createFilesDirectory(scope, count) {
    const dir = createTempDir(scope);
    for (let i = 0; i < count; i++) fs.writeFileSync(join(dir, `${i}.txt`), String(i));
    return dir;
}

const measureFileWrite = (count, mode) =>
    withScope(async (scope) => {
        const env = {
            FILES_DIR: createFilesDirectory(scope, count),
            SANDPIT_FILES_MODE: mode === 'copied' ? 'copy' : 'auto',
        };
        const sandpit = await startManager(scope, { env });
        return measureAtInterval(15, async (n) => {
            const code = `import fs from 'node:fs'; fs.writeFileSync('files/new-${n}', '${n}')`;
            (await sandpit.run(code)).assertOk();
        });
    });

async function measureOvershootMib(sandpit) {
    const sandbox = await sandpit.createSandbox();
    await waitInterval();
    const reply = await sandbox.run(`import fs from 'node:fs';
        const block = Buffer.alloc(8 << 20, 1);
        for (let i = 0; i < 500; i++) fs.writeFileSync(String(i), block);`);
    reply.assertFailed(/disk/);
    const written = parseInt(await sandbox.getOutput('du -sm .'));
    await sandbox.stop();
    return written - LIMIT_MIB;
}

export default async function (bench) {
    for (const mode of ['mounted', 'copied']) {
        bench.report(`10,000 files against none, ${mode}`, {
            baseline: await measureFileWrite(0, mode),
            sandpit: await measureFileWrite(10_000, mode),
        });
    }

    const sandpit = await startManager(bench, { env: { SANDPIT_DISK_LIMIT: `${LIMIT_MIB}m` } });
    bench.report(`written past a disk limit of ${LIMIT_MIB} MiB`, {
        sandpit: await collectSamples(8, () => measureOvershootMib(sandpit)),
        unit: 'MiB',
    });
}
