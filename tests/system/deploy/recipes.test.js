// Runs the examples in docs/recipes.md. The images are saved in build/ for inspection.

import assert from 'node:assert/strict';
import fs from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { createCli, createTempTree } from '../../harness/cli.js';
import { fileScope } from '../../harness/index.js';
import { examples, repositoryRoot } from '../../harness/docs.js';

const [totals, runTotals] = examples['docs/recipes.md#analyse-a-large-csv'];
const [chart, runChart] = examples['docs/recipes.md#draw-a-chart'];
const [runWeb] = examples['docs/recipes.md#build-test-and-screenshot-a-web-project'];

const cli = createCli(fileScope, { SANDPIT_POOL_SIZE: '0' });
const cwd = createTempTree(fileScope, {
    'totals.js': totals,
    'chart.js': chart,
    'data/sales.csv': 'region,quantity,price,note\n',
    'site/package.json': {
        type: 'module',
        scripts: { dev: 'vite', build: 'vite build' },
        devDependencies: { vite: '^8', vitest: '^5' },
    },
    'site/index.html': '<h1></h1><script type="module" src="/main.js"></script>',
    'site/sum.js': 'export const sum = (a, b) => a + b;',
    'site/main.js': `import { sum } from './sum.js';
        document.querySelector('h1').textContent = '2 + 3 = ' + sum(2, 3);`,
    'site/sum.test.js': `import { expect, test } from 'vitest'; import { sum } from './sum.js';
        test('adds', () => expect(sum(2, 3)).toBe(5));`,
});

const runShell = async (code) => (await cli.runBash(`set -e\n${code}`, { cwd })).assertOk();

/** Copies a PNG to build/, and returns its width and height. */
function savePng(path, name) {
    fs.copyFileSync(join(cwd, path), join(repositoryRoot, 'build', name));
    const bytes = fs.readFileSync(join(cwd, path));
    return [bytes.readUInt32BE(16), bytes.readUInt32BE(20)];
}

test("a CSV that is larger than the sandbox's memory", async () => {
    const note = `"paid, ${'x'.repeat(100)}"`;
    const rows = `East,2,1.5,${note}\nWest,3,2.5,${note}\n`.repeat(10_000);
    for (let i = 0; i < 250; i++) fs.appendFileSync(join(cwd, 'data/sales.csv'), rows);
    assert.ok(fs.statSync(join(cwd, 'data/sales.csv')).size > 512 << 20);

    await runShell(runTotals);
    fs.rmSync(join(cwd, 'data/sales.csv'));
    assert.deepEqual(JSON.parse(fs.readFileSync(join(cwd, 'data/totals.json'))), [
        { region: 'East', revenue: 7_500_000 },
        { region: 'West', revenue: 18_750_000 },
    ]);
});

test('a chart, whose text needs the registered fonts', async () => {
    const drawChart = async (code) => {
        fs.writeFileSync(join(cwd, 'chart.js'), code);
        await runShell(runChart);
        return fs.statSync(join(cwd, 'data/revenue.png')).size;
    };
    const sizeWithoutFonts = await drawChart(chart.replace(/^GlobalFonts.*/m, ''));
    assert.ok((await drawChart(chart)) > 1.5 * sizeWithoutFonts);
    assert.deepEqual(savePng('data/revenue.png', 'revenue.png'), [800, 450]);
});

test('a web project is tested, built, served and captured in a screenshot', async () => {
    const output = await runShell(runWeb.replace('sandpit-browser', 'sandpit-browser:test'));
    assert.match(output, /Tests +1 passed/);
    assert.match(fs.readFileSync(join(cwd, 'dist/index.html'), 'utf8'), /assets\/index-/);
    assert.deepEqual(savePng('page.png', 'page.png'), [1280, 720]);
});
