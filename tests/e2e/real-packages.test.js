// Typical tasks with real npm packages, through both official clients.

import assert from 'node:assert/strict';
import { test } from 'node:test';
import { gunzipSync } from 'node:zlib';

import { clients, createUser, fileScope, startManager } from '../harness/index.js';

const SALES = { path: 'sales.csv', content: 'city,total\nOslo,3\n"São Paulo, SP",4\nOslo,5\n' };

const getImageBytes = (reply, mimeType) =>
    Buffer.from(
        reply.getBlocks('image').find((image) => image.mimeType === mimeType).data,
        'base64',
    );

/** `checkReply` receives the reply and a function that reads a saved file. */
const tasks = {
    'a QR code': {
        dependencies: ['qrcode@1'],
        code: `
            import QRCode from 'qrcode';
            await QRCode.toFile('files/qr.png', 'sandpit', { width: 232 });`,
        checkReply(reply) {
            assert.equal(getImageBytes(reply, 'image/png').readUInt32BE(16), 232);
        },
    },
    'thumbnails, with a prebuilt native module': {
        dependencies: ['sharp@0.34'],
        code: `
            import sharp from 'sharp';
            const create = { width: 800, height: 600, channels: 3, background: 'teal' };
            for (const name of ['small.jpg', 'small.webp']) {
                console.log((await sharp({ create }).resize(80).toFile(name)).height);
            }`,
        checkReply(reply) {
            assert.equal(reply.stdout, '60\n60\n');
            assert.equal(getImageBytes(reply, 'image/jpeg').readUInt16BE(0), 0xffd8);
            assert.equal(getImageBytes(reply, 'image/webp').toString('ascii', 8, 12), 'WEBP');
        },
    },
    'a PDF': {
        dependencies: ['pdf-lib@1'],
        code: `
            import { writeFileSync } from 'node:fs';
            import { PDFDocument } from 'pdf-lib';
            const pdf = await PDFDocument.create();
            pdf.addPage().drawText('Invoice 42');
            writeFileSync('invoice.pdf', await pdf.save());`,
        async checkReply(reply, readFile) {
            assert.equal(reply.getFile('invoice.pdf').mimeType, 'application/pdf');
            assert.match(String(await readFile('invoice.pdf')), /^%PDF-[^]*%%EOF\s*$/);
        },
    },
    'a spreadsheet from CSV': {
        dependencies: ['xlsx@0.18'],
        files: [SALES],
        code: `
            import XLSX from 'xlsx';
            XLSX.writeFile(XLSX.readFile('sales.csv'), 'sales.xlsx');
            console.log(XLSX.readFile('sales.xlsx').Sheets.Sheet1.B4.v);`,
        async checkReply(reply, readFile) {
            assert.equal(reply.json, 5);
            assert.ok((await readFile('sales.xlsx')).includes('xl/workbook.xml'));
        },
    },
    'totals from CSV': {
        dependencies: ['csv-parse@5', 'lodash@4'],
        files: [SALES],
        code: `
            import { readFileSync } from 'node:fs';
            import { parse } from 'csv-parse/sync';
            import _ from 'lodash';
            const rows = parse(readFileSync('sales.csv'), { columns: true, cast: true });
            const totals = _(rows).groupBy('city').mapValues((group) => _.sumBy(group, 'total'));
            console.log(JSON.stringify(totals));`,
        checkReply(reply) {
            assert.deepEqual(reply.json, { Oslo: 8, 'São Paulo, SP': 4 });
        },
    },
    'Markdown to HTML, with link extraction': {
        dependencies: ['marked@15', 'cheerio@1.0.0'],
        code: `
            import { writeFileSync } from 'node:fs';
            import { load } from 'cheerio';
            import { marked } from 'marked';
            const html = marked('# Guide\\n[one](/a) and [two](/b)');
            writeFileSync('guide.html', html);
            console.log(JSON.stringify(load(html)('a').toArray().map((a) => a.attribs.href)));`,
        checkReply(reply) {
            assert.deepEqual(reply.json, ['/a', '/b']);
            assert.match(reply.getFile('guide.html').text, /<h1>Guide<\/h1>/);
        },
    },
    'a zip archive, repacked as a tarball': {
        dependencies: ['adm-zip@0.5', 'tar@7'],
        files: [SALES],
        code: `
            import AdmZip from 'adm-zip';
            import { create } from 'tar';
            const zip = new AdmZip();
            zip.addLocalFile('sales.csv', 'q1');
            new AdmZip(zip.toBuffer()).extractAllTo('/tmp/unzipped');
            await create({ file: 'sales.tgz', gzip: true, cwd: '/tmp/unzipped' }, ['q1']);`,
        async checkReply(reply, readFile) {
            assert.deepEqual(reply.changes, { 'sales.tgz': 'created' });
            assert.ok(gunzipSync(await readFile('sales.tgz')).includes(SALES.content));
        },
    },
    'a YAML file, validated': {
        dependencies: ['yaml@2', 'ajv@8'],
        files: [{ path: 'conf/app.yaml', content: 'name: shop\nport: eighty\n' }],
        code: `
            import { readFileSync } from 'node:fs';
            import Ajv from 'ajv';
            import { parse } from 'yaml';
            const check = new Ajv().compile({ type: 'object', properties: { port: { type: 'integer' } } });
            check(parse(readFileSync('conf/app.yaml', 'utf8')));
            console.log(check.errors[0].instancePath);`,
        checkReply(reply) {
            assert.equal(reply.stdout, '/port\n');
        },
    },
    'an SVG chart': {
        dependencies: ['d3-shape@3'],
        code: `
            import { writeFileSync } from 'node:fs';
            import { line } from 'd3-shape';
            writeFileSync('chart.svg', '<svg><path d="' + line()([[0, 9], [5, 2]]) + '"/></svg>');`,
        checkReply(reply) {
            assert.match(reply.getFile('chart.svg').text, /d="M0,9L5,2"/);
            assert.deepEqual(reply.getBlocks('image'), []);
        },
    },
    'a bundle, built by a native executable': {
        dependencies: ['esbuild@0.25'],
        files: [
            { path: 'src/main.ts', content: `import { n } from './n'; console.log(n * 2)` },
            { path: 'src/n.ts', content: 'export const n: number = 21' },
        ],
        code: `
            import { build } from 'esbuild';
            await build({ entryPoints: ['src/main.ts'], bundle: true, outfile: 'dist/app.js' });
            await import('./dist/app.js');`,
        checkReply(reply) {
            assert.equal(reply.json, 42);
            assert.deepEqual(reply.changes, { 'dist/app.js': 'created' });
        },
    },
    'an SQLite database, in WebAssembly': {
        dependencies: ['sql.js@1'],
        code: `
            import { writeFileSync } from 'node:fs';
            import initSqlJs from 'sql.js';
            const db = new (await initSqlJs()).Database();
            db.run('create table t (n); insert into t values (20), (22)');
            console.log(db.exec('select sum(n) from t')[0].values[0][0]);
            writeFileSync('shop.db', db.export());`,
        async checkReply(reply, readFile) {
            assert.equal(reply.json, 42);
            assert.match(String(await readFile('shop.db')), /^SQLite format 3/);
        },
    },
};

const user = createUser(fileScope);
const managers = {};
for (const revision of Object.keys(clients))
    managers[revision] = await startManager(fileScope, { revision, user });

for (const [revision, sandpit] of Object.entries(managers)) {
    for (const [name, { code, checkReply, ...args }] of Object.entries(tasks)) {
        test(`${revision}: ${name}`, async () => {
            const reply = (await sandpit.run(code, args)).assertOk();
            await checkReply(reply, (path) => sandpit.readResource(reply.getFile(path).uri));
        });
    }
}
