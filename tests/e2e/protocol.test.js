// MCP over stdio, through the official clients.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import {
    clients,
    containerExists,
    fileScope,
    startBarrier,
    startManager,
    waitUntil,
    waitForContainerRemoval,
} from '../harness/index.js';

const TOOLS = {
    run_js_ephemeral: {
        required: ['code'],
        optional: 'dependencies image files outputFiles timeoutMs',
    },
    sandbox_initialize: { required: [], optional: 'image port name' },
    run_js: {
        required: ['code', 'container_id'],
        optional: 'dependencies listenOnPort files outputFiles timeoutMs',
    },
    sandbox_exec: { required: ['commands', 'container_id'], optional: 'listenOnPort timeoutMs' },
    sandbox_stop: { required: ['container_id'] },
    sandbox_list: { required: [], readOnly: true },
    get_dependency_types: { required: ['dependencies'], optional: 'path offset', readOnly: true },
    search_npm_packages: { required: ['searchTerm'], optional: 'qualifiers', readOnly: true },
};

const env = { SANDPIT_ALLOW: 'host.docker.internal:*' };
const managers = {};
for (const revision of Object.keys(clients))
    managers[revision] = await startManager(fileScope, { revision, env });

for (const [revision, sandpit] of Object.entries(managers)) {
    test(`${revision}: every tool has its arguments, a description and correct annotations`, async () => {
        const { tools } = await sandpit.client.listTools();
        const byName = Object.fromEntries(tools.map((tool) => [tool.name, tool]));

        for (const [name, { required, optional, readOnly = false }] of Object.entries(TOOLS)) {
            assert.ok(byName[name]?.description, name);
            const { inputSchema, annotations, outputSchema } = byName[name];
            assert.deepEqual((inputSchema.required ?? []).toSorted(), required, name);
            for (const argument of [...required, ...(optional?.split(' ') ?? [])]) {
                assert.ok(inputSchema.properties[argument], `${name} takes ${argument}`);
            }
            assert.equal(annotations.readOnlyHint ?? false, readOnly, name);
            assert.equal(outputSchema, undefined, name);
        }
        assert.notEqual(byName.sandbox_stop.annotations.destructiveHint, false);
        assert.equal(byName.sandbox_initialize.annotations.destructiveHint, false);
    });

    test(`${revision}: the prompt wraps the user's request`, async () => {
        const name = 'run-node-js-script';
        const { prompts } = await sandpit.client.listPrompts();
        const [argument] = prompts.find((prompt) => prompt.name === name).arguments;
        assert.equal(argument.name, 'prompt');

        const request = { name, arguments: { prompt: 'draw a 🐚' } };
        const { messages } = await sandpit.client.getPrompt(request);
        assert.ok(messages.some(({ content }) => content.text.includes('draw a 🐚')));
        await assert.rejects(sandpit.client.getPrompt({ name }), { code: -32602 });
    });

    test(`${revision}: a saved file is listed as a resource, and an unknown one is an error`, async () => {
        const reply = await sandpit.run(`(await import('fs')).writeFileSync('note.txt', 'kept')`);
        const { uri } = reply.assertOk().getFile('note.txt');
        const { resources } = await sandpit.client.listResources();
        assert.ok(resources.some((resource) => resource.uri === uri));
        await assert.rejects(sandpit.readResource(`${uri}.missing`), {
            code: revision === 'legacy' ? -32002 : -32602,
        });
    });

    test(`${revision}: an unknown tool is a protocol error`, async () => {
        await assert.rejects(sandpit.call('run_cobol'), { code: -32602 });
    });

    test(`${revision}: calls run concurrently, and each gets its own result`, async (t) => {
        const { waitStatement } = await startBarrier(t, 3);
        const calls = [0, 1, 2].map((n) => sandpit.run(`${waitStatement} console.log(${n})`));
        assert.deepEqual(
            (await Promise.all(calls)).map((reply) => reply.assertOk().json),
            [0, 1, 2],
        );
    });

    test(`${revision}: output arrives as progress while the script runs`, async (t) => {
        const barrier = await startBarrier(t, 2);
        const updates = [];
        const onprogress = (update) => updates.push(update);
        const hasReported = (text) => updates.some(({ message }) => message?.includes(text));

        const code = `console.log('first'); ${barrier.waitStatement} console.log('second'); ${barrier.waitStatement}`;
        const call = sandpit.run(code, {}, { onprogress });
        for (const line of ['first', 'second']) {
            await waitUntil(`"${line}" is reported`, () => hasReported(line));
            await fetch(barrier.url);
        }

        assert.equal((await call).assertOk().stdout, 'first\nsecond\n');
        assert.ok(
            updates.every(({ progress }, i) => i === 0 || progress > updates[i - 1].progress),
        );
    });

    test(`${revision}: cancelling a run removes its container`, async () => {
        const controller = new AbortController();
        let name;
        const call = sandpit.run(
            `console.log((await import('os')).hostname(), 'spins'); setInterval(() => {}, 1000)`,
            { timeoutMs: 100_000 },
            {
                signal: controller.signal,
                onprogress: ({ message }) => (name ??= message?.match(/(\S+) spins/)?.[1]),
            },
        );
        await waitUntil('the script runs', () => name);
        assert.ok(await containerExists(name));

        controller.abort();
        await assert.rejects(call);
        await waitForContainerRemoval(name);
        assert.equal((await sandpit.run('console.log(1)')).assertOk().json, 1);
    });
}
