// An isolate's fetch, tested against loopback servers.

import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { once } from 'node:events';
import https from 'node:https';
import { buffer } from 'node:stream/consumers';
import { describe, test } from 'node:test';
import { brotliCompressSync, gzipSync } from 'node:zlib';

import { createSelfSignedCertificate } from '../harness/certificate.js';
import {
    createUser,
    fileScope,
    reserveFreePort,
    serveHttp,
    startListening,
    startManager,
    waitUntil,
} from '../harness/index.js';
import { createIsolateTools } from '../harness/isolate.js';

const MAX_BODY_BYTES = 8388608;
const MAX_PARALLEL = 32;

/** The responses that the `hold` route has not ended, keyed by the `name` query parameter. */
const heldResponses = new Map();

const routes = {
    async echo({ method, headers }, response, query, body) {
        const digest = createHash('sha256').update(body).digest('hex');
        const text = body.length < 100 ? body.toString() : undefined;
        response.end(JSON.stringify({ method, headers, text, digest, size: body.length }));
    },
    sendSample(request, response) {
        const headers = ['X-Twice', 'a', 'X-Twice', 'b', 'X-Latin', 'é', 'Set-Cookie', 'id=1'];
        response.writeHead(418, 'Short And Stout', headers).end(Buffer.from([0, 255, 128]));
    },
    sendStatus: (request, response, { code }) => response.writeHead(Number(code)).end(),
    redirect: (request, response, { code = 302, to }) =>
        response.writeHead(Number(code), { location: to }).end('moved'),
    loop: (request, response) => response.writeHead(302, { location: 'loop' }).end(),
    sendBytes: (request, response, { size }) => response.end(Buffer.alloc(Number(size), 'a')),
    compress(request, response, { size, as }) {
        const compress = as === 'br' ? brotliCompressSync : gzipSync;
        response.writeHead(200, { 'content-encoding': as });
        response.end(compress(Buffer.alloc(Number(size), 'a')));
    },
    truncate(request, response) {
        response.writeHead(200, { 'content-length': 100 }).write('part', () => response.destroy());
    },
    hold(request, response, { name, start }) {
        if (start) response.write(start);
        heldResponses.set(name, [...(heldResponses.get(name) ?? []), response]);
    },
    async waitForHeld(request, response, { name, count = 1 }) {
        await waitUntil(`${name} has arrived`, () => heldResponses.get(name)?.length >= count);
        response.end();
    },
};

async function routeRequest(request, response) {
    const { pathname, searchParams } = new URL(request.url, 'http://server');
    const body = await buffer(request);
    routes[pathname.slice(1)](request, response, Object.fromEntries(searchParams), body);
}

const [server, other, forbidden] = await Promise.all(
    [1, 2, 3].map(() => serveHttp(fileScope, routeRequest)),
);
const certificate = await createSelfSignedCertificate(fileScope, 'host.docker.internal');
const securePort = await startListening(fileScope, https.createServer(certificate, routeRequest));
const untrustedPort = await startListening(
    fileScope,
    https.createServer(
        await createSelfSignedCertificate(fileScope, 'host.docker.internal'),
        routeRequest,
    ),
);
const closedPort = await reserveFreePort();

const user = createUser(fileScope);
const allowed = [server.port, other.port, securePort, untrustedPort, closedPort];
const env = {
    SANDPIT_ALLOW: allowed.map((port) => `host.docker.internal:${port}`).join(),
    NODE_EXTRA_CA_CERTS: certificate.path,
};
const { runJs, evaluate } = createIsolateTools(await startManager(fileScope, { user, env }));

const makeUrl = (path, query = {}, origin = server.sandboxUrl) =>
    `${origin}/${path}?${new URLSearchParams(query)}`.replace(/\?$/, '');
const fetchEcho = (url, init = '{}') => evaluate(`return (await fetch("${url}", ${init})).json()`);
const getFetchError = (url, init = '{}', evaluateCode = evaluate) =>
    evaluateCode(
        `return fetch("${url}", ${init}).then(() => "no error", (e) => e.name + ": " + e.message)`,
    );

await evaluate('return 0');

describe('fetch', { concurrency: 3 }, () => {
    test('a request that takes over 10 s rejects with a TimeoutError', async () => {
        const urls = [
            makeUrl('hold', { name: 'silent' }),
            makeUrl('hold', { name: 'slow', start: 'a' }),
        ];
        const errors = await evaluate(`return Promise.all(${JSON.stringify(urls)}.map((url) =>
            fetch(url).catch((error) => error.name + ": " + error.message)))`);
        for (const error of errors) assert.match(error, /^TimeoutError: .*10 s/);
    });

    test('a response has its status, headers and bytes', async () => {
        const actual = await evaluate(`
            const response = await fetch(new URL("${makeUrl('sendSample')}#part"));
            const { status, statusText, ok, url, redirected, body, headers } = response;
            const bytes = [...new Uint8Array(await response.clone().arrayBuffer())];
            const picked = ["x-twice", "x-latin", "set-cookie"].map((name) => headers.get(name));
            return { status, statusText, ok, url, redirected, body, bytes, picked,
                text: await response.text(), isResponse: response instanceof Response }`);
        assert.deepEqual(actual, {
            ...{
                status: 418,
                statusText: 'Short And Stout',
                ok: false,
                url: makeUrl('sendSample'),
            },
            ...{ redirected: false, body: null, bytes: [0, 255, 128], text: '\0\ufffd\ufffd' },
            ...{ picked: ['a, b', 'é', 'id=1'], isResponse: true },
        });
    });

    test("requests match those of Node's fetch", async () => {
        const compared = ['content-type', 'content-length', 'accept', 'x-a', 'x-empty'];
        const getComparedFields = ({ method, digest, headers }) => [
            ...[method, digest],
            ...compared.map((name) => headers[name]),
        ];
        for (const init of [
            '{ headers: { "X-A": "é", "X-Empty": "", Accept: "a/b" } }',
            '{ method: "post", body: "é😀" }',
            '{ method: "POST" }',
            '{ method: "PUT", body: new Uint8Array([1, 0, 255, 2]).subarray(1, 3) }',
            '{ method: "PATCH", body: "{}", headers: new Headers({ "content-type": "a/b" }) }',
            '{ method: "DELETE", body: new URLSearchParams({ a: "b c" }) }',
            '{ method: "OPTIONS" }',
        ]) {
            const response = await fetch(`${server.url}/echo`, new Function(`return ${init}`)());
            const expected = getComparedFields(await response.json());
            assert.deepEqual(
                getComparedFields(await fetchEcho(makeUrl('echo'), init)),
                expected,
                init,
            );
        }
    });

    test('HEAD and 204 have no body', async () => {
        const texts = await evaluate(`return [
            await (await fetch("${makeUrl('sendBytes', { size: 9 })}", { method: "HEAD" })).text(),
            await (await fetch("${makeUrl('sendStatus', { code: 204 })}")).text()]`);
        assert.deepEqual(texts, ['', '']);
    });

    test('a snippet cannot override the Host and framing headers', async () => {
        const headers = { host: 'other', 'content-length': 1, 'transfer-encoding': 'chunked' };
        const actual = await fetchEcho(
            makeUrl('echo'),
            JSON.stringify({ method: 'PUT', body: 'abc', headers }),
        );
        assert.equal(actual.text, 'abc');
        assert.equal(actual.headers.host, server.allow);
        assert.equal(actual.headers['transfer-encoding'], undefined);
    });

    test('cookies are not stored', async () => {
        const actual = await evaluate(`await fetch("${makeUrl('sendSample')}");
            return (await fetch("${makeUrl('echo')}")).json()`);
        assert.equal(actual.headers.cookie, undefined);
    });

    test('HTTPS works, and verifies the certificate', async () => {
        const makeHttpsUrl = (port) => `https://host.docker.internal:${port}/echo`;
        assert.equal((await fetchEcho(makeHttpsUrl(securePort))).method, 'GET');
        assert.match(await getFetchError(makeHttpsUrl(untrustedPort)), /^TypeError: .*certificate/);
    });

    test('invalid requests and server failures reject with the cause', async () => {
        for (const [url, init, expected] of [
            ['file:///nothing', '{}', /not an http: or https: URL/],
            ['data:,a', '{}', /not an http: or https: URL/],
            [`ftp://${server.allow}/`, '{}', /not an http: or https: URL/],
            ['/relative', '{}', /absolute/],
            [`http://me:secret@${server.allow}/echo`, '{}', /credentials.*Authorization/],
            [makeUrl('echo'), '{ body: "a" }', /cannot have body/],
            [makeUrl('echo'), '{ method: "GET /" }', /method/],
            [makeUrl('echo'), '{ method: "connect" }', /method/],
            [makeUrl('echo'), '{ headers: { a: "1\\r\\nb: 2" } }', /header value/],
            [makeUrl('echo'), '{ redirect: "maybe" }', /follow, manual or error/],
            [makeUrl('echo'), '{ signal: 1 }', /AbortSignal/],
            [`http://host.docker.internal:${closedPort}/`, '{}', /connect/],
            [makeUrl('truncate'), '{}', /fetch failed/],
        ]) {
            const error = await getFetchError(url, init);
            assert.match(error, /^TypeError: /, url);
            assert.match(error, expected);
        }
    });

    test('the manager validates a request even if the snippet bypasses the checks in fetch', async () => {
        const error =
            await evaluate(`RegExp.prototype.test = function () { return this.source[0] === "^" };
            return fetch("${makeUrl('echo')}", { headers: { a: "1\\r\\nb: 2" } }).catch(String)`);
        assert.match(error, /^TypeError: fetch failed: .*header/);
    });

    test('bodies of 8388608 bytes pass in both directions, and one more byte fails', async () => {
        const getBodySize = (url) =>
            evaluate(`return (await (await fetch("${url}")).text()).length`);
        const makeUploadInit = (bytes) => `{ method: "POST", body: new Uint8Array(${bytes}) }`;
        const tooLarge = /^TypeError: .*8388608 bytes/;

        assert.equal(
            await getBodySize(makeUrl('sendBytes', { size: MAX_BODY_BYTES })),
            MAX_BODY_BYTES,
        );
        assert.match(
            await getFetchError(makeUrl('sendBytes', { size: MAX_BODY_BYTES + 1 })),
            tooLarge,
        );
        assert.equal(
            (await fetchEcho(makeUrl('echo'), makeUploadInit(MAX_BODY_BYTES))).size,
            MAX_BODY_BYTES,
        );
        assert.match(
            await getFetchError(makeUrl('echo'), makeUploadInit(MAX_BODY_BYTES + 1)),
            tooLarge,
        );

        assert.equal(await getBodySize(makeUrl('compress', { as: 'br', size: 1000 })), 1000);
        assert.equal(
            await getBodySize(makeUrl('compress', { as: 'gzip', size: MAX_BODY_BYTES })),
            MAX_BODY_BYTES,
        );
        assert.match(
            await getFetchError(makeUrl('compress', { as: 'gzip', size: MAX_BODY_BYTES + 1 })),
            tooLarge,
        );
    });

    test('redirects are followed, returned or rejected according to the redirect mode', async () => {
        const url = makeUrl('redirect', { to: Buffer.from('echo?é b').toString('latin1') });
        const getRedirectSummary = (mode) =>
            evaluate(`const r = await fetch("${url}", { redirect: ${mode} });
                return [r.status, r.redirected, r.url, r.headers.has("location")]`);
        const followed = [200, true, `${server.sandboxUrl}/echo?%C3%A9%20b`, false];
        assert.deepEqual(await getRedirectSummary('undefined'), followed);
        assert.deepEqual(await getRedirectSummary('"follow"'), followed);
        assert.deepEqual(await getRedirectSummary('"manual"'), [302, false, url, true]);
        assert.match(await getFetchError(url, '{ redirect: "error" }'), /^TypeError: .*redirect/);
        assert.match(await getFetchError(makeUrl('loop')), /^TypeError: .*20 redirects/);
        assert.match(
            await getFetchError(makeUrl('redirect', { to: 'file:///nothing' })),
            /not an http: or https: URL/,
        );
    });

    test('a redirect keeps or drops the method and body according to its status', async () => {
        for (const [code, method, isPreserved] of [
            [301, 'POST', false],
            [302, 'POST', false],
            [302, 'PUT', true],
            [303, 'PUT', false],
            [307, 'POST', true],
            [308, 'POST', true],
        ]) {
            const init = JSON.stringify({ method, body: 'b' });
            const actual = await fetchEcho(makeUrl('redirect', { code, to: '/echo' }), init);
            assert.deepEqual(
                [actual.method, actual.text, 'content-type' in actual.headers],
                isPreserved ? [method, 'b', true] : ['GET', '', false],
            );
        }
    });

    test('credentials are dropped when a redirect leaves the origin', async () => {
        const init = '{ headers: { authorization: "a", cookie: "c", "x-plain": "p" } }';
        const getSentHeaders = async (to) => {
            const { headers } = await fetchEcho(makeUrl('redirect', { to }), init);
            return [headers.authorization, headers.cookie, headers['x-plain']];
        };
        const returnToOrigin = makeUrl('redirect', { to: makeUrl('echo') }, other.sandboxUrl);
        assert.deepEqual(await getSentHeaders(makeUrl('echo')), ['a', 'c', 'p']);
        assert.deepEqual(await getSentHeaders(`${other.sandboxUrl}/echo`), [
            undefined,
            undefined,
            'p',
        ]);
        assert.deepEqual(await getSentHeaders(returnToOrigin), [undefined, undefined, 'p']);
    });

    test('the address policy applies to the first request and to every redirect', async () => {
        const hosts = [
            'host.docker.internal',
            '127.0.0.1',
            'localhost',
            '[::ffff:127.0.0.1]',
            '0x7f.1',
        ];
        for (const to of hosts.map((host) => `http://${host}:${forbidden.port}/echo`)) {
            assert.match(await getFetchError(to), /^TypeError: .*SANDPIT_ALLOW/);
            assert.match(
                await getFetchError(makeUrl('redirect', { to })),
                /^TypeError: .*SANDPIT_ALLOW/,
            );
        }
        assert.equal(forbidden.requests.length, 0);
    });

    test('with SANDPIT_NETWORK=none, fetch is denied', async (t) => {
        const offline = await startManager(t, { user, env: { ...env, SANDPIT_NETWORK: 'none' } });
        const error = await getFetchError(
            makeUrl('echo'),
            '{}',
            createIsolateTools(offline).evaluate,
        );
        assert.match(error, /^TypeError: .*SANDPIT_NETWORK/);
    });

    test('abort rejects with its reason, and closes the connection', async () => {
        const early = await getFetchError(
            makeUrl('hold', { name: 'never' }),
            '{ signal: AbortSignal.abort() }',
        );
        assert.match(early, /^AbortError: /);
        assert.ok(!heldResponses.has('never'));

        const run = evaluate(`
            const controller = new AbortController();
            const { signal } = controller;
            const pending = fetch("${makeUrl('hold', { name: 'aborted' })}", { signal }).catch((e) => e);
            await fetch("${makeUrl('waitForHeld', { name: 'aborted' })}");
            controller.abort("enough");
            await fetch("${makeUrl('hold', { name: 'after' })}");
            return pending`);
        await waitUntil('the script continues', () => heldResponses.has('after'));
        await waitUntil('the connection closes', () => heldResponses.get('aborted')[0].closed);
        heldResponses.get('after')[0].end();
        assert.equal(await run, 'enough');
    });

    test(`${MAX_PARALLEL} requests run concurrently, and the rest are queued`, async () => {
        // Start this run first, because the held requests could time out during a slow worker
        // start.
        const waitUrl = makeUrl('waitForHeld', { name: 'many', count: MAX_PARALLEL });
        const concurrentRun = evaluate(`while (!(await fetch("${waitUrl}").catch(() => {})));
            await fetch("${makeUrl('echo')}")`);
        await waitUntil('the first run is waiting', () =>
            server.requests.some(({ url }) => waitUrl.endsWith(url)),
        );

        const run =
            evaluate(`return (await Promise.all(Array.from({ length: ${MAX_PARALLEL + 1} }, () =>
            fetch("${makeUrl('hold', { name: 'many' })}")))).length`);
        await concurrentRun;
        assert.equal(heldResponses.get('many').length, MAX_PARALLEL);

        heldResponses.get('many')[0].end();
        await waitUntil(
            'the queued request is sent',
            () => heldResponses.get('many').length > MAX_PARALLEL,
        );
        heldResponses.get('many').forEach((response) => response.end());
        assert.equal(await run, MAX_PARALLEL + 1);
    });

    test('too many requests terminate the run, and the error names the limit', async () => {
        const reply = await runJs(
            `console.log("begun"); for (;;) await fetch("data:,").catch(() => {})`,
        );
        assert.equal(reply.stdout, 'begun');
        assert.match(reply.error, /limit of 1000 requests/);
    });

    test('a run waits for unawaited requests, unless it has returned a value', async () => {
        const main = `async function main() { console.log((await fetch("${makeUrl('echo')}")).status) }`;
        assert.equal((await runJs(`${main} main()`)).stdout, '200');

        const reply = await runJs(`fetch("${makeUrl('hold', { name: 'left' })}");
            await fetch("${makeUrl('waitForHeld', { name: 'left' })}"); return "done"`);
        assert.equal(reply.result, 'done');
        const [unawaited] = heldResponses.get('left');
        if (!unawaited.closed) await once(unawaited, 'close');
    });
});

test('a POST is not retried when its reused connection closes', async (t) => {
    const { sandboxUrl, allow, requests } = await serveHttp(t, (request, response) =>
        request.resume().on('end', () => {
            if (request.method === 'POST') response.destroy();
            else response.end();
        }),
    );
    const tools = createIsolateTools(
        await startManager(t, { user, env: { SANDPIT_ALLOW: allow } }),
    );
    const { error } = await tools.runJs(
        `await fetch('${sandboxUrl}'); await fetch('${sandboxUrl}', { method: 'POST', body: 'x' })`,
    );
    assert.match(error, /closed the connection/);
    assert.deepEqual(
        requests.map(({ method }) => method),
        ['GET', 'POST'],
    );
});
