// The MCP client: both transports, both protocol revisions, and faulty servers.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { describe, test } from 'node:test';

import {
    makeFaultyEntry,
    makeOfficialEntry,
    makeStdioEntry,
    startCodeMode,
    startHttpUpstream,
} from './codemode/index.js';
import { createHttpHandler } from './codemode/sdk-server.js';
import {
    createTempDir,
    fileScope,
    reserveFreePort,
    serveHttp,
    waitUntil,
} from '../harness/index.js';

const httpUpstreams = {
    legacy: await startHttpUpstream(fileScope, 'demo', 'legacy'),
    modern: await startHttpUpstream(fileScope, 'demo', 'modern'),
};
const headers = { Authorization: 'Bearer ${env:TOKEN}' };

const conformingServers = {
    legacyStdio: makeStdioEntry('demo', 'legacy'),
    modernStdio: { type: 'stdio', autoApprove: [], ...makeStdioEntry('demo', 'modern') },
    legacyHttp: { type: 'http', url: httpUpstreams.legacy.url, headers },
    modernHttp: { serverUrl: httpUpstreams.modern.url, headers },
};

const sandpit = await startCodeMode(
    fileScope,
    {
        mcpServers: {
            ...conformingServers,
            everything: {
                ...makeOfficialEntry('everything'),
                env: { OWN: 'mine', PORT: 1, D: '${NONE:-d}' },
            },
            bad: makeFaultyEntry('none'),
            silent: { ...makeFaultyEntry('none'), timeoutMs: 300 },
            paged: makeFaultyEntry('one-a-page'),
            earlyExit: makeFaultyEntry('exits-on-probe'),
            lateExit: makeFaultyEntry('exits-late-on-probe'),
            noProbe: makeFaultyEntry('ignores-probe'),
        },
    },
    { env: { TOKEN: 'sesame' } },
);

for (const name of Object.keys(conformingServers)) {
    describe(name, () => {
        const getJournal = () => sandpit.evaluate(`return tools.${name}.journal()`);

        test('answers calls', async () => {
            const value = await sandpit.evaluate(`return tools.${name}.add({ a: 1, b: 2 })`);
            assert.deepEqual(value, { sum: 3 });
        });

        test('is notified when a run is cancelled', async () => {
            const controller = new AbortController();
            const run = sandpit.runScript(
                `await tools.${name}.hang()`,
                {},
                { signal: controller.signal },
            );
            await waitUntil('the call arrives', async () =>
                (await getJournal()).includes('hanging'),
            );
            controller.abort();
            await assert.rejects(run);
            await waitUntil('the call is cancelled', async () =>
                (await getJournal()).includes('cancelled'),
            );
        });

        test('can change its tool list', async () => {
            const script = `return tools.${name}.sprout()`;
            assert.match((await sandpit.getDiagnostics(script))[0], /'sprout' does not exist/);
            await sandpit.evaluate(`await tools.${name}.grow({ name: "sprout" })`);
            await waitUntil(
                'the new tool is listed',
                async () => (await sandpit.runScript(script)).success,
            );
        });
    });
}

describe('over HTTP', () => {
    test('each protocol revision is used, with the configured headers', () => {
        for (const [revision, version] of [
            ['legacy', '2025-11-25'],
            ['modern', '2026-07-28'],
        ]) {
            const { requests } = httpUpstreams[revision];
            assert.ok(
                requests.every((request) => request.headers.authorization === 'Bearer sesame'),
            );
            assert.equal(requests.at(-1).headers['mcp-protocol-version'], version);
        }
    });

    test('an expired session is replaced, and the call is sent once', async () => {
        httpUpstreams.legacy.clearSessions();
        const script = 'await legacyHttpAppend({ once: 1 }); return legacyHttpJournal()';
        assert.equal((await sandpit.evaluate(script)).filter((entry) => entry.once).length, 1);
    });

    test('after HTTP 400 or 404, a call is repeated only if its session was rejected', async (t) => {
        let sessionCount = 0;
        let validSession;
        let executionCount = 0;
        const { url } = await serveHttp(t, async (request, response) => {
            const { id, method, params } = JSON.parse((await text(request)) || '{}');
            const send = (status, reply) =>
                response
                    .writeHead(status, { 'mcp-session-id': String(validSession) })
                    .end(JSON.stringify({ jsonrpc: '2.0', id, ...reply }));
            const sendError = (status, message) =>
                send(status, { error: { code: -32000, message } });

            if (method === 'initialize') {
                validSession = String(++sessionCount);
                const capabilities = { tools: {} };
                return send(200, { result: { protocolVersion: '2025-11-25', capabilities } });
            }
            if (!validSession || request.headers['mcp-session-id'] !== validSession)
                return sendError(400, 'No valid session ID provided');
            if (method !== 'tools/call') {
                const tools = [{ name: 'pay', annotations: { readOnlyHint: true } }];
                return send(200, { result: method === 'tools/list' ? { tools } : {} });
            }

            executionCount++;
            const { status, message, isPlain, endsSession } = params.arguments;
            if (endsSession) validSession = undefined;
            if (isPlain) return response.writeHead(status).end(message);
            return status ? sendError(status, message) : send(200, { result: { content: [] } });
        });
        const manager = await startCodeMode(t, { mcpServers: { web: { url } } });

        for (const [input, expected] of [
            [{ status: 400, message: 'the quota is spent' }, /the quota is spent/],
            [{ status: 400, message: 'the checkout session expired' }, /checkout session/],
            [{ status: 400, message: 'No valid session ID provided' }, /No valid session/],
            [{ status: 400, message: 'invalid session', isPlain: true }, /HTTP 400/],
            [{ status: 404, message: 'no such session' }, /no such session/],
            [{ status: 400, message: 'the session is closed', endsSession: true }, /is closed/],
            [{}, /resolved/],
        ]) {
            executionCount = 0;
            assert.match(await manager.getRejection(`webPay(${JSON.stringify(input)})`), expected);
            assert.equal(executionCount, 1, JSON.stringify(input));
        }
        assert.equal(sessionCount, 2);

        [validSession, executionCount] = [undefined, 0];
        assert.equal(await manager.getRejection('webPay()'), 'resolved');
        assert.deepEqual([sessionCount, executionCount], [3, 1]);
    });

    test('an invalid response rejects that call, which is not retried', async (t) => {
        const handler = await createHttpHandler('modern', 'demo');
        const faults = {
            say: (response) => response.socket.destroy(),
            blocks: (response) => response.end('<html>'),
            fail: (response) => response.writeHead(401).end(),
            big: (response) => response.end(Buffer.alloc(33 << 20)),
        };
        const { url, requests } = await serveHttp(t, (request, response) => {
            const fault = faults[request.headers['mcp-name']];
            return fault
                ? request.resume().on('end', () => fault(response))
                : handler(request, response);
        });
        const manager = await startCodeMode(t, { mcpServers: { web: { url } } });

        await manager.evaluate('await webEcho()');
        assert.match(await manager.getRejection('webSay({ text: "" })'), /not repeated/);
        assert.equal(requests.filter((request) => request.headers['mcp-name'] === 'say').length, 1);
        assert.match(await manager.getRejection('webBlocks()'), /not a JSON-RPC response/);
        assert.match(await manager.getRejection('webFail()'), /401.*"headers"/);
        assert.match(await manager.getRejection('webBig({ bytes: 1 })'), /32 MiB/);
        assert.deepEqual(await manager.evaluate('return webEcho({ a: 1 })'), { a: 1 });
    });
});

describe('over stdio', () => {
    test("a server gets the SDK's default variables and its own, and no others", async () => {
        const { OWN, PORT, D, ...rest } = await sandpit.evaluate('return everythingGetEnv()');
        assert.deepEqual([OWN, PORT, D], ['mine', '1', 'd']);
        const defaults = ['HOME', 'LOGNAME', 'PATH', 'SHELL', 'TERM', 'USER'];
        assert.deepEqual(
            Object.keys(rest).sort(),
            defaults.filter((name) => name in process.env),
        );
    });

    test('a server that exits is restarted, and its call is not retried', async (t) => {
        const log = join(createTempDir(t), 'log');
        const script = `const died = await legacyStdioDie({ log: data.log }).catch((e) => e.message);
            return [died, await legacyStdioEcho({ alive: true })]`;
        const [died, next] = await sandpit.evaluate(script, { log });
        assert.match(died, /exited with status 3.*not repeated/);
        assert.deepEqual(next, { alive: true });
        assert.equal(readFileSync(log, 'utf8'), 'called\n');
    });

    test("a server inherits none of the manager's connections", async (t) => {
        await sandpit.evaluate('await modernHttpEcho()');
        const log = join(createTempDir(t), 'log');
        const restart =
            'await legacyStdioDie(data as any).catch(() => {}); return legacyStdioSockets()';
        assert.deepEqual(await sandpit.evaluate(restart, { log }), []);
    });

    test('1 MiB of stderr for each call neither blocks nor reaches the client', async () => {
        const script =
            'for (let i = 0; i < 5; i++) await modernStdioNoisy(); return modernStdioNoisy()';
        const parseErrors = [];
        sandpit.client.onerror = (error) => parseErrors.push(error); // called for any line that is not a JSON-RPC message
        assert.equal(await sandpit.evaluate(script), 'quiet now');
        assert.deepEqual(parseErrors, []);
        assert.doesNotMatch(sandpit.stderr, /nnnn/);
    });

    test('invalid JSON, an oversized reply or a timeout rejects only that call', async () => {
        for (const [call, expected] of [
            ['badSendInvalidJson', /not JSON/],
            ['badSendOversized', /32 MiB/],
            ['badSendInvalidResult', /neither a result nor an error/],
            ['badSendError', /the disk is on fire/],
            ['silentIgnoreCall', /300 ms.*timeoutMs/],
        ]) {
            const [before, failed, after] = await sandpit.evaluate(
                `return Promise.all([badSucceed(), ${call}().catch((e) => e.message), badLogToStdout()])`,
            );
            assert.match(failed, expected);
            assert.deepEqual([before, after], ['fine', 'fine']);
        }
    });

    test('pagination continues past an empty cursor', async () => {
        const [paged, unpaged] = await sandpit.evaluate(
            'return [Object.keys(tools.paged), Object.keys(tools.bad)]',
        );
        assert.deepEqual(paged, unpaged);
    });

    test('a legacy server may exit on the version probe, immediately or later, or ignore it', async () => {
        const value = await sandpit.evaluate(
            'return [await earlyExitSucceed(), await lateExitSucceed(), await noProbeSucceed()]',
        );
        assert.deepEqual(value, ['fine', 'fine', 'fine']);
    });
});

test('slow and broken servers are reported, and the others work', async (t) => {
    const manager = await startCodeMode(t, {
        mcpServers: {
            stuck: makeFaultyEntry('never-answers'),
            missing: { command: 'sandpit-no-such-program' },
            crashing: { ...makeFaultyEntry('crashes'), env: { SECRET: 'hunter2' } },
            closed: { url: `http://127.0.0.1:${await reserveFreePort()}/mcp?key=hunter2` },
            looping: makeFaultyEntry('repeats-cursor'),
            math: makeStdioEntry('math'),
        },
    });
    assert.deepEqual(await manager.evaluate('return mathAdd({ a: 1, b: 1 })'), { sum: 2 });
    assert.equal(await manager.evaluate('return loopingSucceed()'), 'fine');

    const result = await manager.runScript(
        'tools.missing.a(); tools.crashing.a(); tools.closed.a()',
    );
    assert.equal(result.error.name, 'ScriptCompileError');
    const expected = [
        /"stuck".*still starting.*proxy.*"env"/,
        /"missing".*cannot start sandpit-no-such-program/,
        /"crashing".*exited with status 2/,
        /"closed".*connect/,
        /"looping".*repeated a cursor/,
    ];
    assert.equal(result.warnings.length, expected.length);
    expected.forEach((pattern, i) => assert.match(result.warnings[i], pattern));
    for (const pattern of [...expected.slice(1), /cannot log in/])
        await waitUntil(`${pattern} is logged`, () => pattern.test(manager.stderr));
    assert.doesNotMatch(JSON.stringify(result), /hunter2/);
});

test('upstream servers are terminated with the manager', async (t) => {
    const pidFile = join(createTempDir(t), 'pid');
    const ignoreSigterm = `trap "" TERM; echo $$ >${pidFile}; "$0" "$@"; sleep 60`;
    const { command, args } = makeStdioEntry('math');
    const manager = await startCodeMode(t, {
        mcpServers: { math: { command: 'sh', args: ['-c', ignoreSigterm, command, ...args] } },
    });
    await manager.getDeclarations();
    const pid = Number(readFileSync(pidFile, 'utf8'));
    await manager.close();
    await waitUntil('the server has exited', () => {
        try {
            return / Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
        } catch {
            return true;
        }
    });
});
