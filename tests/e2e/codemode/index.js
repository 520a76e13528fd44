// Shared by the code mode suites: upstream server entries, and a manager that runs scripts.

import assert from 'node:assert/strict';

import { createUser, fileScope, startManager, waitUntil } from '../../harness/index.js';

export {
    makeFaultyEntry,
    makeOfficialEntry,
    makeStdioEntry,
    startHttpUpstream,
} from './servers.js';

/** One user for each test file, so that the workers' packages are installed once. */
export const user = createUser(fileScope);

/**
 * Returns the structured result of `reply`, and asserts that the text and `isError` agree with it.
 */
export function getRunResult(reply) {
    const result = reply.result.structuredContent;
    assert.ok(result, reply.text);
    if (!reply.json.truncated) assert.deepEqual(reply.json, result);
    assert.equal(reply.isError, !result.success);
    return result;
}

/** Returns the declarations once every server has started. A single call waits only 5 s. */
export const waitForDeclarations = (client) =>
    waitUntil('every server has started', async () => {
        const { text } = (await client.call('create_types')).assertOk();
        return !/still starting/.test(text) && text;
    });

export async function startCodeMode(scope, config, options) {
    const manager = await startManager(scope, { user, config, ...options });
    const runScript = async (source, data, callOptions) =>
        getRunResult(await manager.call('run', { script: source, data }, callOptions));

    return Object.assign(manager, {
        runScript,
        resume: async ({ paused: { executionId } }, approve) =>
            getRunResult(await manager.call('resume', { executionId, approve })),
        getDeclarations: () => waitForDeclarations(manager),
        describeActions: async (names) =>
            (await manager.call('describe_actions', { names })).assertOk().json,

        /** Asserts that the script completes without pausing, and returns its value. */
        async evaluate(source, data) {
            const result = await runScript(source, data);
            assert.ok(result.success && !result.paused, JSON.stringify(result).slice(0, 4000));
            return result.value;
        },

        /** Returns the rejection message of the promise `expression`, or 'resolved'. */
        getRejection(expression) {
            return this.evaluate(
                `return await ${expression}.then(() => 'resolved', (e) => e.message)`,
            );
        },

        /**
         * Asserts that the type check fails, and returns the diagnostics as `line:column message`.
         */
        async getDiagnostics(source) {
            const { error, calls, logs } = await runScript(source);
            assert.equal(error?.name, 'ScriptCompileError', JSON.stringify(error));
            assert.deepEqual({ calls, logs }, { calls: [], logs: [] });
            return error.diagnostics.map(
                ({ line, column, message }) => `${line}:${column} ${message}`,
            );
        },
    });
}
