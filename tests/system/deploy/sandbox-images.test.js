// Tests the sandbox images with the default hardening. The rendered images are saved in build/ for
// inspection.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { fileScope, serveHttp, startManager } from '../../harness/index.js';
import { getPng, readExample, repositoryRoot } from './smoke.js';

const chart = 'sandpit-chart:test';
const browser = 'sandpit-browser:test';

const startImageManager = (scope, env) =>
    startManager(scope, { env: { RUN_SCRIPT_TIMEOUT: '100s', ...env } });
const offline = await startImageManager(fileScope, { SANDPIT_NETWORK: 'none' });

/**
 * Returns the fractions of a PNG's pixels that are the examples' blue, and that are dark grey text.
 */
async function measureColors(bytes) {
    const code = `import { createCanvas, loadImage } from '@napi-rs/canvas';
        const image = await loadImage('in.png');
        const context = createCanvas(image.width, image.height).getContext('2d');
        context.drawImage(image, 0, 0);
        const { data } = context.getImageData(0, 0, image.width, image.height);
        const fractions = { blue: 0, text: 0 };
        for (let i = 0; i < data.length; i += 4) {
            const [red, green, blue] = data.subarray(i);
            if (red === 0x25 && green === 0x63 && blue === 0xeb) fractions.blue += 4 / data.length;
            if (red === green && green === blue && red < 140) fractions.text += 4 / data.length;
        }
        console.log(JSON.stringify(fractions));`;
    const files = [{ path: 'in.png', content: bytes.toString('base64'), encoding: 'base64' }];
    return (await offline.run(code, { image: chart, files })).assertOk().json;
}

for (const [name, image] of Object.entries({ chart, screenshot: browser })) {
    test(`a ${name}, with no network`, async () => {
        const { bytes, size } = getPng(await offline.run(readExample(`${name}.js`), { image }));
        writeFileSync(join(repositoryRoot, 'build', `${name}.png`), bytes);
        assert.deepEqual(size, [800, 450]);
        const { blue, text } = await measureColors(bytes);
        assert.ok(blue > 0.2 && blue < 0.4, `${blue} is blue`);
        assert.ok(text > 0.001, `${text} is text`);
    });
}

test("`dependencies` and `npm install` work beside an image's packages", async (t) => {
    const code = `import ms from 'ms'; import Chart from 'chart.js/auto';
        console.log(ms('1s'), Chart.version[0]);`;
    const reply = await offline.run(code, { image: chart, dependencies: ['ms', 'chart.js@^4'] });
    assert.equal(reply.assertOk().stdout, '1000 4\n');

    const sandpit = await startImageManager(t);
    for (const [image, bundledPackage] of [
        [chart, '@napi-rs/canvas'],
        [browser, 'playwright'],
    ]) {
        const sandbox = await sandpit.createSandbox({ image });
        await sandbox.getOutput('npm install ms');
        (await sandbox.run(`import 'ms'; import '${bundledPackage}';`)).assertOk();
    }
});

test('the browser can connect only to allowed hosts, from many tabs', async (t) => {
    const servePage = (request, response) => response.end('outside');
    const [allowed, other] = [await serveHttp(t, servePage), await serveHttp(t, servePage)];
    const env = { SANDPIT_NETWORK: 'allowlist', SANDPIT_ALLOW: allowed.allow };
    const code = `import { chromium } from 'playwright';
        const browser = await chromium.launch();
        async function read(url) {
            const page = await browser.newPage({ viewport: { width: 1920, height: 1080 } });
            await page.goto(url);
            await page.screenshot();
            return page.textContent('body');
        }
        const texts = await Promise.all(Array.from({ length: 8 }, () => read('${allowed.sandboxUrl}')));
        texts.push(await read('${other.sandboxUrl}').catch(() => 'refused'));
        console.log(JSON.stringify(texts));
        await browser.close();`;
    const reply = await (await startImageManager(t, env)).run(code, { image: browser });
    assert.deepEqual(reply.assertOk().json, [...Array(8).fill('outside'), 'refused']);
    assert.equal(other.requests.length, 0);
});

test('Puppeteer finds the browser too', async () => {
    const code = `import puppeteer from 'puppeteer';
        const browser = await puppeteer.launch({ headless: 'shell' });
        console.log(await (await browser.newPage()).evaluate('6 * 7'));
        await browser.close();`;
    const reply = await offline.run(code, { image: browser, dependencies: ['puppeteer'] });
    assert.equal(reply.assertOk().json, 42);
});
