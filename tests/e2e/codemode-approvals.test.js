// Approvals, through `resume` and through elicitation, and roles.

import assert from 'node:assert/strict';
import { existsSync, readFileSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';

import {
    makeOfficialEntry,
    makeStdioEntry,
    startCodeMode,
    startHttpUpstream,
    user,
} from './codemode/index.js';
import { ADVANCE_SECONDS, createClock } from '../harness/clock.js';
import {
    clients,
    createTempDir,
    fileScope,
    makeUniqueName,
    startRawSession,
    waitUntil,
} from '../harness/index.js';

const mcpServers = { demo: makeStdioEntry('demo') };

const sandpit = await startCodeMode(fileScope, {
    mcpServers: { ...mcpServers, github: makeStdioEntry('github'), strict: makeStdioEntry('demo') },
    approval: { always: ['strict.*o*'], never: ['strict.write', 'strict.echo'] },
});

/** Returns the inputs with `tag` that the upstream server has received. */
const getReceivedInputs = async (manager, tag) =>
    (await manager.evaluate('return demoJournal()')).filter((entry) => entry.tag === tag);

describe('a call that needs approval', () => {
    test('pauses the script before it is sent', async () => {
        const args = { owner: 'my-org', repo: 'my-repo', title: 'Fix login bug' };
        const result = await sandpit.runScript(
            `return await tools.github.issues.create(${JSON.stringify(args)})`,
        );
        const { executionId, message, ...paused } = result.paused;
        assert.deepEqual(paused, { toolPath: 'github.issues.create', args });
        assert.match(executionId, /^[0-9a-f]{32}$/);
        assert.match(message, /github\.issues\.create.*Fix login bug/s);
        assert.deepEqual([result.success, result.calls], [true, []]);

        const done = await sandpit.resume(result, true);
        assert.deepEqual(done.value, args);
        assert.deepEqual(done.calls, [{ path: 'github.issues.create', args }]);
    });

    test('resumes at the paused call, and repeats no earlier call', async () => {
        const tag = makeUniqueName('tag');
        const first = await sandpit.runScript(
            `data.random = Math.random(); console.log("before");
            await demoAppend({ tag: data.tag, n: 1 });
            await demoWrite({ tag: data.tag, n: 2 });
            await demoWrite({ tag: data.tag, n: 3 });
            return data.random;`,
            { tag },
        );
        assert.deepEqual(await getReceivedInputs(sandpit, tag), [{ tag, n: 1 }]);
        assert.deepEqual(first.logs, [{ level: 'log', message: 'before' }]);

        const second = await sandpit.resume(first, true);
        assert.deepEqual(second.paused.args, { tag, n: 3 });
        const stale = { executionId: first.paused.executionId, approve: true };
        (await sandpit.call('resume', stale)).assertFailed(/already resumed/);

        const done = await sandpit.resume(second, true);
        assert.equal(done.value, first.data.random);
        assert.deepEqual(done.logs, first.logs);
        assert.deepEqual(
            await getReceivedInputs(sandpit, tag),
            [1, 2, 3].map((n) => ({ tag, n })),
        );
    });

    test('is sent once when two resume calls race', async () => {
        const tag = makeUniqueName('tag');
        const { paused } = await sandpit.runScript('await demoWrite(data)', { tag });
        const args = { executionId: paused.executionId, approve: true };
        const replies = await Promise.all([
            sandpit.call('resume', args),
            sandpit.call('resume', args),
        ]);
        assert.deepEqual(replies.map(({ isError }) => isError).sort(), [false, true]);
        assert.equal((await getReceivedInputs(sandpit, tag)).length, 1);
    });

    test('is rejected inside the script when denied', async () => {
        const caught = await sandpit.runScript('return demoWrite().catch((e) => e.name)');
        const result = await sandpit.resume(caught, false);
        assert.deepEqual([result.value, result.calls], ['ApprovalDeniedError', []]);

        const parallel = await sandpit.runScript('await Promise.all([demoWrite(), demoWrite()])');
        const failed = await sandpit.resume(parallel, false);
        assert.match(failed.error.message, /demo\.write was denied/);
        assert.deepEqual([failed.paused, failed.calls], [undefined, []]);
    });

    test('is prompted in order among parallel calls, and sent with the arguments shown', async () => {
        const tag = makeUniqueName('tag');
        let result = await sandpit.runScript(
            `const input = { tag: data.tag, n: 0 };
            const calls = [1, 2, 3].map((n) => demoWrite(Object.assign(input, { n })));
            input.n = 99;
            return (await Promise.allSettled(calls)).map(({ status }) => status);`,
            { tag },
        );
        for (const [n, approve, expectedSent] of [
            [1, true, [1]],
            [2, false, [1]],
            [3, true, [1, 3]],
        ]) {
            assert.deepEqual(result.paused.args, { tag, n });
            result = await sandpit.resume(result, approve);
            assert.deepEqual(
                (await getReceivedInputs(sandpit, tag)).map((entry) => entry.n),
                expectedSent,
            );
        }
        assert.deepEqual(result.value, ['fulfilled', 'rejected', 'fulfilled']);
    });

    test('is displayed with invisible characters escaped', async () => {
        const result = await sandpit.runScript('await demoWrite(data)', {
            to: 'a\u202eb\x9b\n',
            n: 19.99,
        });
        assert.deepEqual(result.paused.message.split('\n'), [
            'Call demo.write with these arguments?',
            String.raw`  "to": "a\u{202e}b\u{9b}\n"`,
            '  "n": 19.99',
        ]);
        await sandpit.resume(result, false);
    });

    test('is dropped if the script ends without waiting for it', async () => {
        const { value, paused, calls } = await sandpit.runScript('demoWrite(); return 1');
        assert.deepEqual([value, paused, calls], [1, undefined, []]);
    });

    test('is decided by the settings first, where "always" overrides "never"', async () => {
        assert.equal(await sandpit.evaluate('return strictWrite()'), 'done');
        const result = await sandpit.runScript('return strictEcho({ a: 1 })');
        assert.deepEqual((await sandpit.resume(result, true)).value, { a: 1 });
    });
});

describe('paused runs', () => {
    test('block no other run, and are limited in number', async (t) => {
        const manager = await startCodeMode(
            t,
            { mcpServers },
            { env: { SANDPIT_MAX_PAUSED: '2' } },
        );
        const paused = [
            await manager.runScript('await demoWrite()'),
            await manager.runScript('await demoWrite()'),
        ];
        assert.match(await manager.getRejection('demoWrite()'), /2 runs.*SANDPIT_MAX_PAUSED/);
        assert.equal((await manager.resume(paused[0], true)).calls.length, 1);
        assert.ok((await manager.runScript('await demoWrite()')).paused);

        const foreignResume = { executionId: paused[1].paused.executionId, approve: true };
        (await sandpit.call('resume', foreignResume)).assertFailed(/restart/);
    });

    test('do not consume the timeout, unless the script keeps running', async (t) => {
        const clock = await createClock(t);
        const env = { ...clock.env, SANDPIT_ISOLATE_TIMEOUT: `${ADVANCE_SECONDS}s` };
        const { url, requests } = await startHttpUpstream(t, 'demo', 'modern');
        const manager = await startCodeMode(t, { mcpServers: { demo: { url } } }, { env });
        const waiting = await manager.runScript('return demoWrite()');
        // A busy worker flushes its pending calls only together with console output.
        const busy = manager.runScript('demoEcho(); demoWrite(); console.log(); for (;;);');
        await waitUntil('the script has entered its loop', () =>
            requests.some(({ headers }) => headers['mcp-name'] === 'echo'),
        );
        await clock.advance(manager);

        const { error, calls } = await busy;
        assert.deepEqual([error.name, calls], ['TimeoutError', [{ path: 'demo.echo', args: {} }]]);
        assert.equal((await manager.resume(waiting, true)).value, 'done');
    });

    test('are lost when their manager exits, and the next manager sends nothing', async (t) => {
        const config = {
            mcpServers: { demo: { url: (await startHttpUpstream(t, 'demo', 'modern')).url } },
        };
        const first = await startCodeMode(t, config);
        const { executionId } = (await first.runScript('await demoWrite()')).paused;
        await first.kill();

        const second = await startCodeMode(t, config);
        (await second.call('resume', { executionId, approve: true })).assertFailed(/restart/);
        assert.deepEqual(await second.evaluate('return demoJournal()'), []);
    });

    test('expire without sending the call', async (t) => {
        const clock = await createClock(t);
        const env = {
            ...clock.env,
            SANDPIT_APPROVAL_TIMEOUT: `${ADVANCE_SECONDS}s`,
            SANDPIT_MAX_PAUSED: '1',
        };
        const manager = await startCodeMode(t, { mcpServers }, { env });
        const script = 'await demoWrite().catch(() => demoAppend())';
        const { paused } = await manager.runScript(script);
        await clock.advance(manager);
        await waitUntil(
            'the paused-run slot is released',
            async () => (await manager.runScript('await demoWrite()')).paused,
        );
        (
            await manager.call('resume', { executionId: paused.executionId, approve: true })
        ).assertFailed(/expired/);
        assert.deepEqual(await manager.evaluate('return demoJournal()'), []);
    });
});

for (const revision of Object.keys(clients)) {
    describe(`through the ${revision} client`, () => {
        test('scripts drive the official servers', async (t) => {
            const dir = realpathSync(createTempDir(t));
            const servers = {
                fs: makeOfficialEntry('filesystem', dir),
                memory: {
                    ...makeOfficialEntry('memory'),
                    env: { MEMORY_FILE_PATH: join(dir, 'graph') },
                },
                everything: makeOfficialEntry('everything'),
            };
            const manager = await startCodeMode(t, { mcpServers: servers }, { revision });

            const write = await manager.runScript(
                `const sum = await tools.everything["get-sum"]({ a: 2, b: 3 });
                await tools.fs.create_directory({ path: data.dir + "/notes" });
                await tools.fs.write_file({ path: data.dir + "/notes/sum", content: sum });
                const { content } = await fsReadTextFile({ path: data.dir + "/notes/sum" });
                await memoryCreateEntities({
                    entities: [{ name: "sum", entityType: "note", observations: [content] }],
                });
                await memoryDeleteEntities({ entityNames: ["sum"] }).catch(console.warn);
                return (await tools.memory.read_graph()).entities.map((e) => e.observations);`,
                { dir },
            );
            assert.equal(write.paused.toolPath, 'fs.write_file');
            assert.ok(!existsSync(join(dir, 'notes/sum')));

            const remove = await manager.resume(write, true);
            assert.equal(remove.paused.toolPath, 'memory.delete_entities');
            const sum = readFileSync(join(dir, 'notes/sum'), 'utf8');
            assert.match(sum, /2 and 3 is 5/);

            const done = await manager.resume(remove, false);
            assert.deepEqual(done.value, [[sum]]);
            assert.match(done.logs[0].message, /denied/);
            assert.match(
                (await manager.getDiagnostics('fsWriteFile({ path: "a" })'))[0],
                /'content' is missing/,
            );
        });

        test('the user is prompted, and only an explicit approval sends the call', async (t) => {
            const clientOptions = { capabilities: { elicitation: {} } };
            const manager = await startCodeMode(t, { mcpServers }, { revision, clientOptions });
            const answers = [
                { action: 'accept', content: { approve: true } },
                { action: 'accept', content: { approve: false } },
                { action: 'decline' },
                { action: 'cancel' },
                { action: 'accept', content: { approve: true } },
            ];
            const prompts = [];
            const method = revision === 'legacy' ? ElicitRequestSchema : 'elicitation/create';
            manager.client.setRequestHandler(
                method,
                ({ params }) => answers[prompts.push(params) - 1],
            );

            const outcomes = await manager.evaluate(`await demoAppend({ n: 0 });
                return Promise.all([1, 2, 3, 4, 5].map((n) => demoWrite({ n }).catch(() => "no")))`);
            assert.deepEqual(outcomes, ['done', 'no', 'no', 'no', 'done']);
            prompts.forEach(({ message }, i) =>
                assert.match(message, RegExp(`write.*"n": ${i + 1}`, 's')),
            );
            assert.deepEqual(await manager.evaluate('return demoJournal()'), [
                { n: 0 },
                { n: 1 },
                { n: 5 },
            ]);
        });
    });
}

test('cancelling a run cancels its elicitation, and a late approval has no effect', async (t) => {
    user.writeConfig({ mcpServers });
    const raw = startRawSession(t, { user });
    const capabilities = { elicitation: {} };
    await raw.sendRequest('initialize', { protocolVersion: '2025-11-25', capabilities });
    const makeRunParams = (script) => ({ name: 'run', arguments: { script } });
    const waitForMessage = (method) =>
        waitUntil(method, () => raw.messages.find((message) => message.method === method));

    raw.send({
        id: 'run',
        method: 'tools/call',
        params: makeRunParams('await demoWrite().catch(demoAppend)'),
    });
    const { id } = await waitForMessage('elicitation/create');
    raw.send({ method: 'notifications/cancelled', params: { requestId: 'run' } });
    assert.equal((await waitForMessage('notifications/cancelled')).params.requestId, id);

    raw.send({ id, result: { action: 'accept', content: { approve: true } } });
    const { result } = await raw.sendRequest('tools/call', makeRunParams('return demoJournal()'));
    assert.deepEqual(result.structuredContent.value, []);
});

test('the resume tool cannot answer an elicitation that is meant for the user', async (t) => {
    user.writeConfig({ mcpServers });
    const raw = startRawSession(t, { user });
    const callTool = async (name, args, capabilities, extraParams) => {
        const _meta = {
            'io.modelcontextprotocol/protocolVersion': '2026-07-28',
            'io.modelcontextprotocol/clientCapabilities': capabilities,
        };
        return (
            await raw.sendRequest('tools/call', { name, arguments: args, _meta, ...extraParams })
        ).result;
    };
    const callRun = (extraParams) =>
        callTool('run', { script: 'return demoWrite()' }, { elicitation: {} }, extraParams);

    const { resultType, requestState, inputRequests } = await callRun();
    assert.equal(resultType, 'input_required');
    assert.ok((await callTool('resume', { executionId: requestState, approve: true }, {})).isError);
    assert.equal((await callRun({ requestState })).resultType, 'input_required');

    const approval = { action: 'accept', content: { approve: true } };
    const inputResponses = { [Object.keys(inputRequests)[0]]: approval };
    assert.ok((await callRun({ requestState: 'forged', inputResponses })).isError);
    assert.equal((await callRun({ requestState, inputResponses })).structuredContent.value, 'done');
    assert.ok((await callRun({ requestState, inputResponses })).isError);
});

describe('roles', () => {
    const roles = { reader: { tools: ['demo.journal', 'demo.e*'] } };

    test('hide every other tool from types, search, describe and calls', async (t) => {
        const config = {
            mcpServers: { ...mcpServers, secret: { command: 'sandpit-no-such-program' } },
            actions: { save: 'demo.append' },
            roles,
        };
        const manager = await startCodeMode(t, config, { env: { SANDPIT_ROLE: 'reader' } });
        const visible = ['demo.echo', 'demo.journal'];

        assert.doesNotMatch(await manager.getDeclarations(), /append|save|secret/i);
        assert.deepEqual(
            (await manager.describeActions()).map(({ id }) => id),
            visible,
        );
        assert.deepEqual(await manager.describeActions(['save']), []);
        const searchScript =
            'return (await tools.search({ query: "demo append" })).map((hit) => hit.path)';
        assert.deepEqual((await manager.evaluate(searchScript)).sort(), visible);
        assert.match(
            await manager.getRejection('tools.describe.tool({ path: "demo.append" })'),
            /no tool/,
        );
        assert.match((await manager.getDiagnostics('await save()'))[0], /Cannot find name/);

        const cast = await manager.runScript('await (tools.demo as any).append()');
        assert.deepEqual([cast.error.name, cast.warnings], ['TypeError', undefined]);
        assert.deepEqual(await manager.evaluate('return demoJournal()'), []);
    });
});

describe('startup fails', () => {
    for (const [description, config, expected, env] of [
        [
            'an unknown role',
            { roles: { reader: { tools: [] } } },
            /"writer".*reader/,
            { SANDPIT_ROLE: 'writer' },
        ],
        ['a role without tools', { roles: { reader: {} } }, /line 1.*"reader".*"tools"/],
        ['a misspelled approval key', { approval: { allways: [] } }, /"allways".*"always"/],
        ['patterns that are not a list', { approval: { never: 'a.*' } }, /"never".*list/],
        ['an action named by a keyword', { actions: { delete: 'a.b' } }, /"delete"/],
        ['a server with no transport', { mcpServers: { a: {} } }, /"a".*"command".*"url"/],
        [
            'a header value with a newline',
            { mcpServers: { a: { url: 'http://a', headers: { b: 'c\nd' } } } },
            /header "b"/,
        ],
    ]) {
        test(`on ${description}`, async (t) => {
            user.writeConfig(config);
            const raw = startRawSession(t, { user, env });
            assert.notEqual(await raw.exited, 0);
            assert.match(raw.stderr, expected);
        });
    }
});
