// get_dependency_types uses the configured registry. Search uses a private one, because not every
// registry supports it.

import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';

import { fileScope, serveHttp, startManager } from '../harness/index.js';
import { toDependencies } from '../harness/manager.js';
import { createRegistryHandler, startNpmRegistry } from '../harness/npm-registry.js';

const PAGED_LINES = Array.from({ length: 12_000 }, (_, i) => `declare const é${i}: '/* // */';`);

const registry = await startNpmRegistry(fileScope, [
    ...Array.from({ length: 8 }, (_, i) => ({
        name: `chart-${i}`,
        description: `Chart kit ${i}`,
        readme: `# Chart ${i}\n${'é'.repeat(100_000)}`,
    })),
    {
        name: 'large-types',
        types: 'index.d.ts',
        files: { 'index.d.ts': 'export declare const x: number;\n'.repeat(400_000) },
    },
    {
        name: 'facade',
        dependencies: { inner: '^1', untyped: '1', imported: '1' },
        exports: { '.': './index.js', './extra': { types: './extra-types.d.ts' } },
        files: {
            'index.d.ts': `/// <reference path="globals.d.ts" />
                import type { Hidden } from 'imported';
                // export * from './unused';
                export * from './first.js';
                export { inner } from 'inner';
                export * from 'untyped';
                export * from 'node:fs';`,
            'globals.d.ts': 'declare const fromGlobals: 1;',
            'first.d.ts': `export * from '.'; export const first: import("./second.mjs").Second;`,
            'second.d.mts': '/** Documented. */ export type Second = 2;',
            'unused.d.ts': 'export const fromUnused: 3;',
            'extra-types.d.ts': 'export const extra: 4;',
        },
    },
    { name: 'inner', files: { 'index.d.ts': 'export const inner: 5;' } },
    { name: 'untyped' },
    {
        name: 'paged',
        files: {
            'index.d.ts': PAGED_LINES.map((line) => `  /** Doc. */ ${line} // Doc.\n`).join(''),
        },
    },
]);
const defaultManager = await startManager(fileScope);
const privateManager = await startManager(fileScope, { env: registry.env });

const getTypes = (sandpit, ...specs) =>
    sandpit.call('get_dependency_types', { dependencies: toDependencies(specs) });

test('bundled types come from the requested version', async () => {
    const [entry] = (await getTypes(defaultManager, 'dayjs@1.11.10')).assertOk().json;
    assert.deepEqual([entry.name, entry.hasTypes, entry.version], ['dayjs', true, '1.11.10']);
    assert.match(entry.types, /declare function dayjs/);
    assert.equal(entry.typesPackage, undefined);
});

test('a package without bundled types uses @types, including scoped names', async () => {
    const [plain, scoped] = (
        await getTypes(defaultManager, 'is-number@7', '@babel/template@7')
    ).assertOk().json;
    assert.equal(plain.typesPackage, '@types/is-number');
    assert.match(plain.types, /declare function/);
    assert.equal(scoped.typesPackage, '@types/babel__template');
    assert.equal(scoped.hasTypes, true);
});

test('the API of chart.js and lodash is on the first page', async () => {
    for (const [spec, patterns] of [
        ['chart.js@4', [/declare class Chart\b/, /interface ChartConfiguration\b/]],
        ['lodash@4', [/\bchunk</, /\bgroupBy</, /\bdebounce</, /\bcloneDeep</]],
    ]) {
        const [{ types }] = (await getTypes(defaultManager, spec)).assertOk().json;
        for (const pattern of patterns) assert.ok(pattern.test(types), `${spec}: ${pattern}`);
        assert.ok(Buffer.byteLength(types) <= 192 * 1024);
    }
});

async function getEntry(name, args) {
    const dependencies = [{ name }];
    const reply = await privateManager.call('get_dependency_types', { dependencies, ...args });
    return reply.assertOk().json[0];
}

test('referenced files and re-exported packages are included once', async () => {
    const { types, omittedPackages, nextOffset } = await getEntry('facade');
    assert.deepEqual(types.match(/(?<=^\/\/ File: ).*/gm), [
        'index.d.ts of facade',
        'globals.d.ts of facade',
        'first.d.ts of facade',
        'second.d.mts of facade',
        'index.d.ts of inner',
    ]);
    assert.match(types, /Documented.*Second = 2[^]*inner: 5/);
    assert.deepEqual([omittedPackages, nextOffset], [['untyped'], undefined]);
});

test('`path` selects a subpath export or a file', async () => {
    assert.equal((await getEntry('facade', { path: 'extra' })).types, 'export const extra: 4;');
    assert.match((await getEntry('facade', { path: './first.d.ts' })).types, /^export .*Second;$/);
    assert.match((await getEntry('facade', { path: 'absent' })).note, /`path`/);
});

test('long declarations are paged, and keep their comments when read by path', async () => {
    async function readAllPages(args) {
        let text = '';
        for (let offset = 0; offset !== undefined;) {
            const { types, nextOffset, note } = await getEntry('paged', { ...args, offset });
            if (nextOffset) assert.match(note, /`offset`/);
            text += types;
            offset = nextOffset;
        }
        return text;
    }
    assert.deepEqual((await readAllPages()).split('\n').slice(1), PAGED_LINES);
    const verbatim = await readAllPages({ path: 'index.d.ts' });
    assert.equal(verbatim.match(/Doc\./g).length, 2 * PAGED_LINES.length);
});

test('an untyped or unknown package does not affect the other results', async () => {
    const reply = await getTypes(privateManager, 'chart-0', 'unknown', 'large-types');
    assert.deepEqual(
        reply.assertOk().json.map(({ name, hasTypes }) => [name, hasTypes]),
        [
            ['chart-0', false],
            ['unknown', false],
            ['large-types', true],
        ],
    );
    assert.ok(reply.bytes < 1e6);
});

test('a truncated tarball is an error, not a partial result', async (t) => {
    const files = { 'index.d.ts': `// ${randomBytes(100_000).toString('hex')}` };
    const handleRegistryRequest = createRegistryHandler(t, [{ name: 'truncated', files }]);
    const { url } = await serveHttp(t, (request, response) => {
        const truncatingResponse = {
            end: (tarball) => response.end(tarball.subarray(0, tarball.length / 2)),
        };
        handleRegistryRequest(
            request,
            request.url.endsWith('.tgz') ? truncatingResponse : response,
        );
    });
    const sandpit = await startManager(t, { env: { npm_config_registry: `${url}/` } });
    (await getTypes(sandpit, 'truncated')).assertFailed(/cannot read the package truncated/);
});

test('a packument with millions of values is scanned without building a tree', async (t) => {
    const files = { 'index.d.ts': 'export {};' };
    const filler = Array(4_000_000).fill(0);
    const readme = `"${'\u0001'.repeat(100_000)}`;
    const { env } = await startNpmRegistry(t, [
        { name: 'huge', files },
        { name: 'huge', version: '2.0.0', filler, readme },
    ]);
    const sandpit = await startManager(t, { env });
    const [entry] = (await getTypes(sandpit, 'huge@^1')).assertOk().json;
    assert.deepEqual([entry.version, entry.types], ['1.0.0', 'export {};']);
    const [hit] = (await sandpit.call('search_npm_packages', { searchTerm: 'huge' })).assertOk()
        .json;
    assert.equal(hit.readmeSnippet, `${readme.slice(0, 500)}...`);
});

test('a non-JSON response is an error, not a package without types', async (t) => {
    const { url } = await serveHttp(t, (_, response) => response.end('<h1>Sign in</h1>'));
    const sandpit = await startManager(t, { env: { npm_config_registry: `${url}/` } });
    (await getTypes(sandpit, 'any')).assertFailed(/any.*not JSON/);
});

test('a search returns at most five packages, each with a README snippet', async () => {
    const reply = (
        await privateManager.call('search_npm_packages', { searchTerm: 'chart' })
    ).assertOk();
    assert.equal(reply.json.length, 5);
    const [{ name, description, readmeSnippet }] = reply.json;
    assert.deepEqual([name, description], ['chart-0', 'Chart kit 0']);
    assert.match(readmeSnippet, /^# Chart 0\né[^\ufffd]*$/);
    assert.ok(reply.bytes < 50_000);
});

test('qualifiers are sent to the registry, and no match is not an error', async () => {
    const qualifiers = { author: 'ada', scope: 'acme', keywords: 'a&b', not: 'unstable' };
    const reply = await privateManager.call('search_npm_packages', {
        searchTerm: 'nothing',
        qualifiers,
    });
    assert.deepEqual(reply.assertOk().json, []);

    const query = new URL(registry.requests.at(-1).url, registry.url).searchParams.get('text');
    const expected = ['author:ada', 'keywords:a&b', 'not:unstable', 'nothing', 'scope:acme'];
    assert.deepEqual(query.split(' ').sort(), expected);
});

test('a registry without a search endpoint is reported', async (t) => {
    const { env } = await startNpmRegistry(t, [], { search: false });
    const sandpit = await startManager(t, { env });
    const reply = await sandpit.call('search_npm_packages', { searchTerm: 'chart' });
    reply.assertFailed(/registry/, /search/);
});
