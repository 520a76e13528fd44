// `sandpit serve`, through the official clients.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';

import { makeStdioEntry, waitForDeclarations } from './codemode/index.js';
import {
    clients,
    fileScope,
    makeUniqueName,
    startBarrier,
    startServer,
    waitUntil,
} from '../harness/index.js';
import { buildModernRequest, getTokenSecret } from '../harness/serve.js';
import { readMessages } from '../harness/wire.js';

const barrier = await startBarrier(fileScope, 2);
const server = await startServer(fileScope, {
    tokens: ['a', 'b'],
    config: { mcpServers: { demo: makeStdioEntry('demo') } },
    env: { SANDPIT_ALLOW: barrier.allow },
});
const owner = await server.connect('a');
const sandbox = await owner.createSandbox();
await waitForDeclarations(owner);

const isRunning = async (tag) =>
    (await sandbox.getOutput(`cat /proc/[0-9]*/cmdline | grep -ac '${tag}[x]' || true`)) !== '0';
const makeSleepCommand = (tag) => `node -e 'console.log("up"); setInterval(() => {}, 999)' ${tag}x`;

for (const revision of Object.keys(clients)) {
    describe(`the ${revision} client`, () => {
        test('can call every tool and read its result files', async () => {
            const sandpit = await server.connect('a', { revision });
            const { tools } = await sandpit.client.listTools();
            const unused = new Set(tools.map(({ name }) => name));
            const callTool = async (name, args) => {
                unused.delete(name);
                return (await sandpit.call(name, args)).assertOk();
            };

            const qrReply = await callTool('run_js_ephemeral', {
                code: `import qr from 'qrcode'; await qr.toFile('qr.png', '${revision}')`,
                dependencies: [{ name: 'qrcode', version: '1' }],
            });
            const png = Buffer.from(qrReply.getBlocks('image')[0].data, 'base64');
            assert.deepEqual(await sandpit.readResource(qrReply.getFile('qr.png').uri), png);

            const container_id = (await callTool('sandbox_initialize')).texts[0];
            await callTool('sandbox_exec', {
                container_id,
                commands: ['echo export default 6 > a.mjs'],
            });
            const code = `import six from './a.mjs'; console.log(six * 7)`;
            assert.equal((await callTool('run_js', { container_id, code })).json, 42);
            assert.ok((await callTool('sandbox_list')).json.some(({ id }) => id === container_id));
            await callTool('sandbox_stop', { container_id });

            const dependencies = [{ name: 'zod', version: '3' }];
            assert.ok((await callTool('get_dependency_types', { dependencies })).json[0].hasTypes);
            unused.delete('search_npm_packages'); // not every registry supports search
            assert.ok((await sandpit.call('search_npm_packages', { searchTerm: 'qrcode' })).text);

            assert.match((await callTool('run_javascript', { code: 'return 6 * 7' })).text, /42/);
            assert.match(
                (await callTool('run_typescript', { code: 'return 5 as number' })).text,
                /\n5/,
            );
            assert.match((await callTool('create_types')).text, /demoWrite/);
            assert.equal(
                (await callTool('describe_actions', { names: ['demo.echo'] })).json.length,
                1,
            );
            const { executionId } = (await callTool('run', { script: 'return demoWrite()' })).json
                .paused;
            assert.equal(
                (await callTool('resume', { executionId, approve: true })).json.value,
                'done',
            );
            assert.deepEqual([...unused], []);
        });

        test('gets progress while a call runs', async () => {
            const sandpit = await server.connect('a', { revision });
            const onprogress = ({ message }) => message.includes('waiting') && fetch(barrier.url);
            const code = `console.log('waiting'); ${barrier.waitStatement} console.log('met')`;
            const reply = await sandpit.getSandbox(sandbox.id).run(code, {}, { onprogress });
            assert.equal(reply.assertOk().stdout, 'waiting\nmet\n');
        });

        test('cancels a call, which kills its processes', async () => {
            const sandpit = await server.connect('a', { revision });
            const [tag, controller] = [makeUniqueName('cancel'), new AbortController()];
            const call = sandpit
                .getSandbox(sandbox.id)
                .exec(makeSleepCommand(tag), { timeoutMs: 600_000 }, { signal: controller.signal });
            await waitUntil('the command has started', () => isRunning(tag));
            controller.abort();
            await assert.rejects(call);
            await waitUntil('the command has exited', async () => !(await isRunning(tag)));
        });

        test('is prompted for an approval', async () => {
            const clientOptions = { capabilities: { elicitation: {} } };
            const sandpit = await server.connect('a', { revision, clientOptions });
            const answers = [true, false];
            sandpit.client.setRequestHandler(
                revision === 'legacy' ? ElicitRequestSchema : 'elicitation/create',
                () => ({ action: 'accept', content: { approve: answers.shift() } }),
            );
            const script = 'return [await demoWrite(), await demoWrite().catch(() => "no")]';
            assert.deepEqual((await sandpit.call('run', { script })).json.value, ['done', 'no']);
        });
    });
}

describe('a legacy session', () => {
    const formatMessage = (fields) => JSON.stringify({ jsonrpc: '2.0', ...fields });
    const ping = formatMessage({ id: 1, method: 'ping' });
    async function openSession(protocolVersion = '2025-11-25') {
        const body = formatMessage({ id: 0, method: 'initialize', params: { protocolVersion } });
        const { headers } = await server.post('a', { body });
        return { 'mcp-session-id': headers.get('mcp-session-id') };
    }
    const formatExecRequest = (id, command) =>
        formatMessage({
            id,
            method: 'tools/call',
            params: {
                name: 'sandbox_exec',
                arguments: { container_id: sandbox.id, commands: [command], timeoutMs: 600_000 },
            },
        });

    test('is required, is private to its token, and ends with DELETE', async () => {
        const headers = await openSession();
        const getStatus = async (token, init) =>
            (await server.post(token, { body: ping, ...init })).status;
        assert.equal(await getStatus('a', { headers }), 200);
        assert.equal(await getStatus('a'), 400);
        assert.equal(await getStatus('b', { headers }), 404);
        assert.equal(await getStatus('a', { headers: { 'mcp-session-id': 'made-up' } }), 404);
        assert.equal(
            await getStatus('a', { headers: { ...headers, 'mcp-protocol-version': '1' } }),
            400,
        );
        assert.equal((await server.fetch('a', '/mcp', { headers })).status, 405);
        assert.equal((await server.fetch('a', '/mcp', { method: 'DELETE', headers })).status, 200);
        assert.equal(await getStatus('a', { headers }), 404);
    });

    test("survives a disconnect, and ignores another session's cancellation", async () => {
        const [headers, other] = [await openSession(), await openSession()];
        const [tag, controller] = [makeUniqueName('legacy'), new AbortController()];
        const call = server.post('a', {
            headers,
            body: formatExecRequest(7, makeSleepCommand(tag)),
            signal: controller.signal,
        });
        await waitUntil('the command has started', () => isRunning(tag));
        controller.abort();
        await call.then((response) => response.text()).catch(() => {});

        const body = formatMessage({ method: 'notifications/cancelled', params: { requestId: 7 } });
        assert.equal((await server.post('a', { headers: other, body })).status, 202);
        assert.ok(await isRunning(tag));
        await server.post('a', { headers, body });
        await waitUntil('the command has exited', async () => !(await isRunning(tag)));
    });

    test('accepts a batch only in revision 2025-03-26', async () => {
        const body = `[${ping},${formatExecRequest(2, 'echo two')}]`;
        const replies = await (
            await server.post('a', { headers: await openSession('2025-03-26'), body })
        ).json();
        assert.deepEqual(replies.map(({ id }) => id).sort(), [1, 2]);
        assert.equal((await server.post('a', { headers: await openSession(), body })).status, 400);
    });
});

test('an invalid modern request gets the specified HTTP status and error code', async () => {
    const getStatusAndCode = async ({ headers, body }, changes) => {
        const response = await server.post('a', { headers: { ...headers, ...changes }, body });
        const [{ error }] = await readMessages(response);
        return [response.status, error?.code];
    };
    const list = buildModernRequest('tools/list');
    const prompt = buildModernRequest('prompts/get', {
        name: 'run-node-js-script',
        arguments: { prompt: '' },
    });
    const wrapped = `=?base64?${btoa('run-node-js-script')}?=`;
    const withoutMeta = {
        ...list,
        body: JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/list' }),
    };
    const future = { ...list, body: list.body.replace('2026-07-28', '2099-01-01') };

    assert.deepEqual(await getStatusAndCode(list), [200, undefined]);
    assert.deepEqual(await getStatusAndCode(prompt, { 'mcp-name': wrapped }), [200, undefined]);
    assert.deepEqual(await getStatusAndCode(prompt, { 'mcp-name': 'another' }), [400, -32020]);
    assert.deepEqual(await getStatusAndCode(list, { 'mcp-method': 'tools/call' }), [400, -32020]);
    const encodedMethod = `=?base64?${btoa('tools/list')}?=`;
    assert.deepEqual(await getStatusAndCode(list, { 'mcp-method': encodedMethod }), [400, -32020]);
    assert.deepEqual(await getStatusAndCode(future), [400, -32020]);
    assert.deepEqual(
        await getStatusAndCode(future, { 'mcp-protocol-version': '2099-01-01' }),
        [400, -32022],
    );
    assert.deepEqual(await getStatusAndCode(withoutMeta), [400, -32602]);
    assert.deepEqual(await getStatusAndCode(buildModernRequest('ping')), [404, -32601]);
});

test('the log records the token and tool, and contains no code, output or secret', async () => {
    const secret = makeUniqueName('secret');
    await sandbox.run(`console.log('${secret}')`, { files: [{ path: 'f', content: secret }] });
    await sandbox.exec(`echo ${secret}; false`);
    await owner.call('run', { script: `return demoEcho({ x: '${secret}' })`, data: { secret } });

    // Rejections in earlier tests may have reached this second's log rate limit.
    const refused = await waitUntil('a rejection is logged', async () => {
        await server.fetch('nobody', '/metrics');
        return server.log.find(({ event, status }) => event === 'refused' && status === 401);
    });
    assert.equal(refused.client, '127.0.0.1');
    const [run, exec, script] = server.log.filter(({ event }) => event === 'call').slice(-3);
    assert.deepEqual(
        [run.token, run.tool, run.sandbox, run.outcome],
        ['a', 'run_js', sandbox.id, 'ok'],
    );
    assert.match(run.code.sha256, /^[0-9a-f]{64}$/);
    assert.equal(exec.outcome, 'failed');
    assert.deepEqual(script.called, ['demo.echo']);
    for (const sensitive of [secret, getTokenSecret('a'), getTokenSecret('nobody')])
        assert.ok(!server.stderr.includes(sensitive));
});

test('/metrics counts calls, and uses no client input as a label', async () => {
    const series = 'sandpit_calls_total{tool="sandbox_exec",outcome="ok"}';
    const before = await server.getMetrics('b');
    await sandbox.getOutput('true');
    await assert.rejects(owner.call('made"up'));
    const after = await server.getMetrics('b');
    assert.equal(after[series], before[series] + 1);
    assert.equal(after['sandpit_calls_total{tool="unknown",outcome="failed"}'], 1);
    assert.ok(after.process_resident_memory_bytes > 0);
    for (const [name, value] of Object.entries(after)) {
        assert.match(name, /^[a-z_]+(\{[a-z]+="[\w.+]+"(,[a-z]+="[\w.+]+")*\})?$/);
        assert.ok(value >= 0);
    }
});
