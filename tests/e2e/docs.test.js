// Checks that everything the documentation names exists in the program or the repository. Starts no
// container.

import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'node:test';

import { createCli } from '../harness/cli.js';
import { execFileAsync } from '../harness/docker.js';
import { fileScope, startManager } from '../harness/index.js';
import {
    getCodeSpans,
    getTableRows,
    pages,
    readRepositoryFile,
    repositoryRoot,
} from '../harness/docs.js';

const cli = createCli(fileScope);
const overview = await cli.getOutput(['--help']);
const settingFlags = overview.match(/(?<=^ {2})--[\w-]+/gm);

const commands = {};
for (const name of overview.match(/(?<=^ {2})[a-z]+/gm)) {
    const help = await cli.getOutput(['help', name]);
    const options = [...help.matchAll(/^ {2}(?:(-\w), | {4})(--[\w-]+)/gm)];
    commands[name] = {
        usage: help.match(/^Usage: sandpit (.*)/)[1].trim(),
        flags: options.map(([, , flag]) => flag),
        letters: Object.fromEntries(
            options.filter(([, letter]) => letter).map((match) => match.slice(1)),
        ),
    };
}

const getShellBlocks = (page) => page.blocks.filter(({ language }) => language === 'sh');
const getCommandLines = (page) => [
    ...page.spans,
    ...getShellBlocks(page).flatMap(({ code }) => code.split('\n')),
];

/** Asserts that `getItems` finds items in the pages, and that each satisfies `isValid`. */
function assertAllValid(getItems, isValid) {
    const items = pages.flatMap((page) => getItems(page).map((item) => [item, page]));
    assert.notEqual(items.length, 0);
    const invalid = items.filter(([item, page]) => !isValid(item, page));
    assert.deepEqual(
        invalid.map(([item, page]) => `${page.path}: ${item}`),
        [],
    );
}

test('the tool tables list each tool with its arguments', async (t) => {
    const config = { poolSize: 0, mcpServers: { any: { command: 'false' } } };
    const { tools } = await (await startManager(t, { config })).client.listTools();
    const listed = tools.map(({ name, inputSchema: { properties, required } }) => [
        name,
        Object.keys(properties)
            .map((key) => (required.includes(key) ? key : `${key}?`))
            .sort(),
    ]);
    const documented = getTableRows('Tool', 'Arguments').map(([tool, args]) => [
        getCodeSpans(tool)[0],
        getCodeSpans(args).sort(),
    ]);
    assert.deepEqual(documented.sort(), listed.sort());
});

test('the command table lists each command with its operands and flags', () => {
    assert.deepEqual(
        getTableRows('Command', 'Flags').map(([usage, flags]) => [
            getCodeSpans(usage)[0],
            getCodeSpans(flags),
        ]),
        Object.values(commands).map(({ usage, flags }) => [usage, flags]),
    );
    const [, letters, flags] = readRepositoryFile('docs/cli.md').match(
        /\. (`-.*?) are short for (.*?)\./s,
    );
    assert.deepEqual(
        Object.fromEntries(
            getCodeSpans(letters).map((letter, i) => [letter, getCodeSpans(flags)[i]]),
        ),
        Object.assign({}, ...Object.values(commands).map((command) => command.letters)),
    );
});

test("the settings table matches the program's settings", () => {
    const rows = getTableRows('Environment', 'Flag').map(([, flag]) => getCodeSpans(flag)[0]);
    assert.deepEqual(rows.sort(), settingFlags.toSorted());
});

test('each documented `sandpit` command exists and accepts its flags', () => {
    const CALL = /(?<=^|[(|&] ?|^sudo \S+ |^\w+=\S+ )sandpit [a-z][^|&#)']*/g;
    assertAllValid(
        (page) => getCommandLines(page).flatMap((line) => line.match(CALL) ?? []),
        (call) => {
            const [, name, ...words] = call.split(' -- ')[0].split(/[ [\]]+/);
            const { flags, letters } = commands[name] ?? {};
            const isKnown = (word) =>
                [...flags, ...Object.keys(letters), ...settingFlags].includes(word);
            return flags && words.filter((word) => /^--?\w/.test(word)).every(isKnown);
        },
    );
});

test('each documented variable is a setting or is read by Compose', () => {
    const known = [
        overview,
        readRepositoryFile('compose/compose.yaml'),
        readRepositoryFile('compose/stack.yaml'),
    ];
    // SANDPIT_CONFIG names the settings file, and SANDPIT_TOKEN is the reader's own variable.
    const names = ['SANDPIT_CONFIG', 'SANDPIT_TOKEN', ...known.join().match(/\w+/g)];
    assertAllValid(
        (page) => page.text.match(/\b(SANDPIT|SANDBOX)_[A-Z_]+/g) ?? [],
        (name) => names.includes(name),
    );
});

test('each documented `make` target exists', () => {
    const makefiles =
        readRepositoryFile('Makefile') + readRepositoryFile('images/packages/packages.mk');
    const phony = makefiles
        .match(/^\.PHONY:.*/gm)
        .join(' ')
        .split(' ');
    const images = ['NAME', ...makefiles.match(/^IMAGES := (.*)/m)[1].split(' ')];
    assertAllValid(
        (page) =>
            getCommandLines(page).flatMap(
                (line) => line.match(/(?<=^(?:sudo )?make )[a-z][\w-]*/g) ?? [],
            ),
        (target) => phony.includes(target) || images.includes(target.replace(/^image-/, '')),
    );
});

test('each documented repository path exists', () => {
    const PATH =
        /(?<![\w/.-])((src|tests|images|compose|docs|\.ci)\/[\w./-]*|[a-z/]+\/\w+\.[ch]\b)/g;
    assertAllValid(
        (page) => getCommandLines(page).flatMap((line) => line.match(PATH) ?? []),
        (path) => ['.', 'src'].some((root) => existsSync(join(repositoryRoot, root, path))),
    );
});

test('each link resolves to a file and heading', () => {
    assertAllValid(
        (page) => page.prose.match(/(?<=\]\()(?!https:)[^)]+/g) ?? [],
        (link, from) => {
            const [target, anchor] = link.split('#');
            const path = target ? join(dirname(from.path), target) : from.path;
            if (!anchor) return existsSync(join(repositoryRoot, path));
            return pages.find((page) => page.path === path)?.anchors.includes(anchor);
        },
    );
});

test('the README lists every page', () => {
    assert.deepEqual(
        getTableRows('Page')
            .flatMap(([link]) => link.match(/docs\/[^)]+/) ?? [])
            .sort(),
        pages
            .map(({ path }) => path)
            .filter((path) => path.startsWith('docs/'))
            .sort(),
    );
});

test('each JSON and shell block parses, including those that no test runs', async () => {
    for (const { section, language, code } of pages.flatMap(({ blocks }) => blocks)) {
        if (language === 'json') assert.doesNotThrow(() => JSON.parse(code), section);
        if (language === 'sh') await execFileAsync('bash', ['-nc', code]);
    }
});
