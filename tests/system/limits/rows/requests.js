import assert from 'node:assert/strict';
import { truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { createCli } from '../../../harness/cli.js';
import { startBlockingServer } from '../../../harness/blocking-server.js';
import { createTempDir, waitUntil } from '../../../harness/index.js';
import { deferToSuite, defineQuickCheck, defineSlowCheck, makeArray } from '../table.js';

/**
 * Returns a ping with `payload` among its parameters. The rest of the message has 6 values and
 * depth 2.
 */
const makePing = (id, payload) =>
    `{"jsonrpc":"2.0","id":${id},"method":"ping","params":{"y":0,"x":${payload}}}`;

/**
 * Asserts that `exceeding` is rejected with `reason`, and that `within` gets a reply afterwards.
 */
async function assertParses(fixture, { within, exceeding, reason }) {
    const session = await fixture.startRawSession({ SANDPIT_POOL_SIZE: '0' });
    session.send(makePing(100, exceeding));
    session.send(makePing(101, within));
    assert.deepEqual((await session.waitForResponse(101)).result, {});
    const { error } = await waitUntil('the message is rejected', () =>
        session.messages.find((m) => m.error),
    );
    assert.match(error.message, reason);
}

const makePackages = (count) => makeArray(count, (n) => ({ name: `p${n}` }));

/** Checks that `tool` rejects the arguments `makeArguments(limit + 1)`. */
const defineRejectionCheck = (tool, makeArguments, reason) =>
    defineQuickCheck(async (limit, { defaultManager }) => {
        (await defaultManager.call(tool, makeArguments(limit + 1))).assertFailed(
            reason ?? RegExp(`\\b${limit}\\b`),
        );
    });

const defineRunRejectionCheck = (makeArguments, reason) =>
    defineRejectionCheck('run_js_ephemeral', (n) => ({ code: '', ...makeArguments(n) }), reason);

export default {
    'A message': defineSlowCheck((limit, fixture) => {
        const makeString = (bytes) => `"${'x'.repeat(bytes - makePing(100, '""').length)}"`;
        return assertParses(fixture, {
            within: makeString(limit),
            exceeding: makeString(limit + 1),
            reason: /128 MiB/,
        });
    }),
    // These objects would take 900 MB.
    'Values in one JSON text, from anywhere': defineQuickCheck((limit, fixture) =>
        assertParses(fixture, {
            within: `[${'true,'.repeat(limit - 8)}true]`,
            exceeding: `[${'{},'.repeat(limit - 7)}{}]`,
            reason: RegExp(`${limit} JSON values`),
        }),
    ),
    'Nesting in JSON': defineQuickCheck((limit, fixture) => {
        const makeNestedArray = (depth) => '['.repeat(depth - 2) + ']'.repeat(depth - 2);
        return assertParses(fixture, {
            within: makeNestedArray(limit),
            exceeding: makeNestedArray(limit + 1),
            reason: /depth/,
        });
    }),
    "A request's id": deferToSuite('e2e/serve-input', 'id length are limited'),
    'Open requests of a session': defineQuickCheck(async (limit, fixture) => {
        const registry = await startBlockingServer(fixture.t);
        const session = await fixture.startRawSession({
            npm_config_registry: registry.url,
            SANDPIT_POOL_SIZE: '0',
        });
        const params = { name: 'search_npm_packages', arguments: { searchTerm: 'x' } };
        makeArray(limit + 1, (n) => session.send({ id: `${n}`, method: 'tools/call', params }));
        assert.match(
            (await session.waitForResponse(`${limit}`)).error.message,
            RegExp(`${limit} requests`),
        );
        assert.equal(session.messages.filter(({ error }) => error).length, 1);
    }),
    'Entries in `files`, `commands` or `names`': defineQuickCheck(
        async (limit, { defaultManager }) => {
            const reason = RegExp(`more than ${limit} entries`);
            const files = makeArray(limit + 1, (n) => ({ path: `${n}`, content: '' }));
            const entries = makeArray(limit + 1, () => 'demo.echo');
            (await defaultManager.run('', { files })).assertFailed(reason);
            (await defaultManager.getSandbox('any').exec(entries)).assertFailed(reason);
            (await defaultManager.call('describe_actions', { names: entries })).assertFailed(
                reason,
            );
            await defaultManager.getDeclarations();
            assert.equal((await defaultManager.describeActions(entries.slice(1))).length, 1);
        },
    ),
    "A file's path": defineRunRejectionCheck(
        (n) => ({ files: [{ path: 'a/'.repeat(n / 2).padEnd(n, 'a'), content: '' }] }),
        /too long/,
    ),
    Dependencies: defineRunRejectionCheck((n) => ({ dependencies: makePackages(n) })),
    "A package's name": defineRunRejectionCheck(
        (n) => ({ dependencies: [{ name: 'p'.repeat(n) }] }),
        /not an npm/,
    ),
    'A version range': defineRunRejectionCheck(
        (n) => ({ dependencies: [{ name: 'p', version: '1'.repeat(n) }] }),
        /too long/,
    ),
    "An image's name": defineRunRejectionCheck(
        (n) => ({ image: 'I'.repeat(n) }),
        /not an image name/,
    ),
    "A sandbox's name": defineRejectionCheck('sandbox_initialize', (n) => ({
        name: 'n'.repeat(n),
    })),
    '`timeoutMs`': defineRunRejectionCheck((timeoutMs) => ({ timeoutMs })),
    'A search of npm': defineRejectionCheck('search_npm_packages', (n) => ({
        searchTerm: 's'.repeat(n),
    })),
    'Packages in `get_dependency_types`': defineRejectionCheck('get_dependency_types', (n) => ({
        dependencies: makePackages(n),
    })),
    'A script given to a command': defineSlowCheck(async (limit, { t }) => {
        const script = join(createTempDir(t), 'huge.js');
        writeFileSync(script, '');
        truncateSync(script, limit + 1);
        (await createCli(t).runCommand(['run', script])).assertFailed(/limit of 128 MiB/);
    }),
};
