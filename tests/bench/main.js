// Runs the benchmarks, and prints a table for each area. A complete run also writes docs/speed.svg.
//
// usage: node tests/bench/main.js [AREA]...     SAMPLES=2 limits the sample count
//
// An area is a file AREA.bench.js whose default export takes `bench`. That is a scope for the
// test harness, and has `report(label, { sandpit, baseline, unit, target, chart })`; see
// lib/table.js.

import { readdirSync, writeFileSync } from 'node:fs';
import { cpus } from 'node:os';

import { images, runDocker } from '../harness/index.js';
import { drawChart } from './lib/chart.js';
import { withScope } from './lib/measure.js';
import { Table } from './lib/table.js';

const SUFFIX = '.bench.js';
const knownAreas = readdirSync(import.meta.dirname)
    .filter((name) => name.endsWith(SUFFIX))
    .map((name) => name.slice(0, -SUFFIX.length));
const selectedAreas = process.argv.length > 2 ? process.argv.slice(2) : knownAreas;

const unknownArea = selectedAreas.find((area) => !knownAreas.includes(area));
if (unknownArea) {
    console.error(`Unknown area "${unknownArea}"; choose from: ${knownAreas.join(', ')}`);
    process.exit(2);
}

const engineVersion = await runDocker('version', '--format', '{{.Server.Version}}');
console.log(`${cpus().length} × ${cpus()[0].model}; Docker ${engineVersion}; image ${images.node}`);

const chartRows = [];
for (const area of selectedAreas) {
    const { default: runArea } = await import(`./${area}${SUFFIX}`);
    const table = new Table(area);
    try {
        await withScope((scope) => runArea({ ...scope, report: table.report.bind(table) }));
        chartRows.push(...table.chartRows);
    } catch (error) {
        console.error(error);
        process.exitCode = 1;
    }
}

if (selectedAreas === knownAreas && !process.env.SAMPLES && !process.exitCode)
    writeFileSync(new URL('../../docs/speed.svg', import.meta.url), drawChart(chartRows));
