// Parses the documentation. A page is identified by its path from the repository root.

import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';

export const repositoryRoot = join(import.meta.dirname, '../..');
export const readRepositoryFile = (path) => readFileSync(join(repositoryRoot, path), 'utf8');

const FENCE = /^ *```(\w*)\n(.*?)^ *```$/gms;

/** Returns the contents of the inline code spans in `markdown`. */
export const getCodeSpans = (markdown) =>
    [...markdown.matchAll(/`([^`]+)`/g)].map(([, span]) => span);

/** Returns the anchor that GitHub generates for `heading`. */
const getAnchor = (heading) =>
    heading
        .toLowerCase()
        .replace(/[^\w -]/g, '')
        .replaceAll(' ', '-');

function parsePage(path) {
    const text = readRepositoryFile(path);
    // Blanking the code blocks preserves offsets, and hides shell comments that look like headings.
    const prose = text.replace(FENCE, (block) => ' '.repeat(block.length));
    const headings = [...prose.matchAll(/^#+ (.+)$/gm)];
    const blocks = [...text.matchAll(FENCE)].map(({ 1: language, 2: code, index }) => {
        const heading = headings.findLast((candidate) => candidate.index < index);
        return { section: `${path}#${getAnchor(heading[1])}`, language, code };
    });
    return {
        path,
        text,
        prose,
        blocks,
        anchors: headings.map(([, heading]) => getAnchor(heading)),
        spans: getCodeSpans(prose).map((span) => span.replaceAll('\n', ' ')),
    };
}

const pageNames = readdirSync(join(repositoryRoot, 'docs')).filter((name) => name.endsWith('.md'));
export const pages = ['README.md', 'CHANGELOG.md', ...pageNames.map((name) => `docs/${name}`)].map(
    parsePage,
);

/** The code of the fenced blocks, in order, keyed by the `PAGE#ANCHOR` of their heading. */
export const examples = {};
for (const { section, code } of pages.flatMap(({ blocks }) => blocks))
    (examples[section] ??= []).push(code);

/** Returns the rows, as arrays of cells, of every table whose first columns have `titles`. */
export function getTableRows(...titles) {
    const tables = pages.flatMap(({ prose }) => prose.match(/(^\|.*\n)+/gm) ?? []);
    return tables
        .filter((table) => table.startsWith(`| ${titles.join(' | ')} `))
        .flatMap((table) => table.trim().split('\n').slice(2))
        .map((row) => row.split(/(?<!\\)\|/).slice(1, -1))
        .map((cells) => cells.map((cell) => cell.trim().replaceAll('\\|', '|')));
}
