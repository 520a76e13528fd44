import assert from 'node:assert/strict';

import { startNpmRegistry } from '../../../harness/npm-registry.js';
import { makePng } from '../../../harness/png.js';
import { defineQuickCheck, defineSlowCheck, LONG_TIMEOUT, makeArray } from '../table.js';

/** Runs a script that writes `makeContent(value)` to a file for each of `values`. */
async function writeFiles(manager, values, makeContent, args) {
    const code = `import { writeFileSync } from 'node:fs';
        ${makePng}
        ${JSON.stringify(values)}.forEach((value, n) => writeFileSync('f' + n, (${makeContent})(value)));`;
    return (await manager.run(code, args)).assertOk();
}

const makeText = (size) => Buffer.alloc(size, 'A');
const makeBinary = (size) => Buffer.alloc(size);
const makeImage = (size) => makePng(1, 1, { size });
const SMALL_FILE_BYTES = 100;

/**
 * Checks that files up to the limit are shown as blocks of `type`, and that one more small file is
 * not.
 */
const defineInlineFileCheck = (type, getSizes, makeContent, args) =>
    defineQuickCheck(async (limit, { defaultManager }) => {
        const sizes = getSizes(limit);
        for (const values of [sizes, [...sizes, SMALL_FILE_BYTES]]) {
            const reply = await writeFiles(defaultManager, values, makeContent, args);
            assert.equal(reply.getBlocks(type).length, sizes.length);
        }
    });

/** Checks that `makeContent(limit + 1)` is not shown as a block of `type`, but the limit is. */
const defineSingleFileCheck = (type, makeContent) =>
    defineQuickCheck(async (limit, { defaultManager }) => {
        const countBlocks = async (value) =>
            (await writeFiles(defaultManager, [value], makeContent)).getBlocks(type).length;
        assert.deepEqual([await countBlocks(limit), await countBlocks(limit + 1)], [1, 0]);
    });

const splitIntoHalves = (limit) => [limit / 2, limit / 2];
const REQUEST_ALL = { outputFiles: ['*'] };

const defineOutputFilesCheck = (makePatterns) =>
    defineQuickCheck(async (limit, { defaultManager }) => {
        const runWith = (count) => defaultManager.run('1', { outputFiles: makePatterns(count) });
        (await runWith(limit)).assertOk();
        (await runWith(limit + 1)).assertFailed(/outputFiles/, RegExp(limit));
    });

/** Returns the entry of `get_dependency_types` for the first of `packages`. */
async function getTypesEntry(fixture, packages) {
    const { env } = await startNpmRegistry(fixture.t, packages);
    const manager = await fixture.startManager({ ...env, SANDPIT_POOL_SIZE: '0' });
    const dependencies = [{ name: packages[0].name }];
    return (await manager.call('get_dependency_types', { dependencies })).assertOk().json[0];
}

/** Returns a package that re-exports `count` packages with these `declarations`, and those. */
function makeReexportingPackages(count, declarations) {
    const names = makeArray(count, (n) => `part-${n}`);
    const facade = {
        name: 'facade',
        dependencies: Object.fromEntries(names.map((name) => [name, '1'])),
        files: { 'index.d.ts': names.map((name) => `export * from '${name}';`).join('') },
    };
    return [facade, ...names.map((name) => ({ name, files: { 'index.d.ts': declarations } }))];
}

const defineTruncationCheck = (stream) =>
    defineQuickCheck(async (limit, { defaultManager }) => {
        const printBytes = async (bytes) =>
            (await defaultManager.run(`process.${stream}.write('x'.repeat(${bytes}))`)).assertOk()[
                stream
            ];
        assert.equal(await printBytes(limit), 'x'.repeat(limit));
        const [, uri] = (await printBytes(limit + 1)).match(
            RegExp(`${limit + 1} bytes.*(file:\\S+)`),
        );
        assert.equal((await defaultManager.readResource(uri)).length, limit + 1);
    });

export default {
    "Standard output, or an isolate's result or error": defineTruncationCheck('stdout'),
    'Standard error': defineTruncationCheck('stderr'),
    'What is saved of either': defineSlowCheck(async (limit, fixture) => {
        const sandbox = await (await fixture.startManager()).createSandbox();
        const reply = await sandbox.exec(
            `head -c ${limit + 1} /dev/zero`,
            { timeoutMs: 400_000 },
            LONG_TIMEOUT,
        );
        assert.match(reply.assertOk().text, RegExp(`The first ${limit} bytes are at`));
    }),
    'Changed files listed': defineQuickCheck(async (limit, { defaultManager }) => {
        const reply = await writeFiles(defaultManager, Array(limit + 1).fill(1), makeText);
        assert.equal(Object.keys(reply.changes).length, limit);
        assert.equal(
            `${await defaultManager.readResource(reply.getFile('changes.txt').uri)}`.match(/\n/g)
                .length,
            limit + 1,
        );
    }),
    'Patterns in `outputFiles`, with braces expanded': defineOutputFilesCheck((count) => [
        `{${makeArray(count, String)}}`,
    ]),
    'A pattern in `outputFiles`': defineOutputFilesCheck((bytes) => ['x'.repeat(bytes)]),
    'Images shown': defineInlineFileCheck(
        'image',
        (limit) => Array(limit).fill(SMALL_FILE_BYTES),
        makeImage,
    ),
    'Those images together': defineInlineFileCheck('image', splitIntoHalves, makeImage),
    'One image': defineSingleFileCheck('image', makeImage),
    "Pixels of an image's width or height": defineSingleFileCheck('image', (side) =>
        makePng(1, side),
    ),
    'Patches of 32×32 pixels in an image': defineSingleFileCheck('image', (count) =>
        makePng(200 * 32, Math.ceil(count / 200) * 32),
    ),
    'Text files shown, together': defineInlineFileCheck('resource', splitIntoHalves, makeText),
    'Binary files shown, together': defineInlineFileCheck('resource', splitIntoHalves, makeBinary),
    'One binary file': defineSingleFileCheck('resource', makeBinary),
    'Text files shown with `outputFiles`, together': defineInlineFileCheck(
        'resource',
        splitIntoHalves,
        makeText,
        REQUEST_ALL,
    ),
    'Binary files shown with `outputFiles`, together': defineInlineFileCheck(
        'resource',
        splitIntoHalves,
        makeBinary,
        REQUEST_ALL,
    ),
    'A part of a saved file': defineQuickCheck(async (limit, { defaultManager }) => {
        const { uri } = (await writeFiles(defaultManager, [limit + 1], makeText)).getFile('f0');
        assert.equal(
            (await defaultManager.client.readResource({ uri })).contents[0].text.length,
            limit,
        );
        assert.equal((await defaultManager.readResource(uri)).length, limit + 1);
    }),
    'Files of one run in `resources/list`': defineSlowCheck(async (limit, { defaultManager }) => {
        await writeFiles(defaultManager, Array(limit + 1).fill(1), makeText);
        assert.equal((await defaultManager.client.listResources()).resources.length, limit);
    }),
    'Declarations from `get_dependency_types`, together': defineQuickCheck(
        async (limit, fixture) => {
            const getEntry = (bytes) =>
                getTypesEntry(fixture, [{ name: 'a', files: { 'index.d.ts': 'Z'.repeat(bytes) } }]);
            const [within, exceeding] = [await getEntry(limit), await getEntry(limit + 1)];
            assert.deepEqual([within.types.length, within.nextOffset], [limit, undefined]);
            assert.deepEqual([exceeding.types.length, exceeding.nextOffset], [limit, limit]);
        },
    ),
    'Declaration files that are read from one package, together': defineSlowCheck(
        async (limit, fixture) => {
            const filler = ' '.repeat(limit / 4);
            const files = Object.fromEntries(makeArray(4, (n) => [`${n}.d.ts`, filler]));
            files['index.d.ts'] = `export * from './0';`;
            assert.equal((await getTypesEntry(fixture, [{ name: 'a', files }])).filesOmitted, true);
        },
    ),
    'Re-exported modules of other packages': defineSlowCheck(async (limit, fixture) => {
        const entry = await getTypesEntry(fixture, makeReexportingPackages(limit + 1, ''));
        assert.deepEqual(entry.omittedPackages, [`part-${limit}`]);
    }),
    'Declarations after which no more of those are read': defineSlowCheck(
        async (limit, fixture) => {
            const packages = makeReexportingPackages(3, ' '.repeat(limit / 2));
            assert.deepEqual((await getTypesEntry(fixture, packages)).omittedPackages, ['part-2']);
        },
    ),
    "Nesting of a package's `exports` that is searched for them": defineQuickCheck(
        async (limit, fixture) => {
            const makeNestedExports = (depth) =>
                depth ? { default: makeNestedExports(depth - 1) } : './own.d.ts';
            const packages = [limit, limit + 1].map((depth) => ({
                name: `deep-${depth}`,
                exports: makeNestedExports(depth),
                files: { 'own.d.ts': 'export {};' },
            }));
            const { env } = await startNpmRegistry(fixture.t, packages);
            const manager = await fixture.startManager({ ...env, SANDPIT_POOL_SIZE: '0' });
            const dependencies = packages.map(({ name }) => ({ name }));
            const [within, exceeding] = (
                await manager.call('get_dependency_types', { dependencies })
            ).assertOk().json;
            assert.deepEqual([within.hasTypes, exceeding.hasTypes], [true, false]);
        },
    ),
};
