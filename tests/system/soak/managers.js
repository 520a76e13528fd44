// The managers under load, each with its clients.

import assert from 'node:assert/strict';

import { createTempDir, createUser, startManager, startServer } from '../../harness/index.js';
import { config } from './workloads.js';

/**
 * Disables the compile cache, which the host's npm would write to TMPDIR when the manager queries
 * its registry.
 */
const createTmpEnv = (scope) => ({ TMPDIR: createTempDir(scope), NODE_DISABLE_COMPILE_CACHE: '1' });

async function startStdioManager(scope) {
    const [user, env] = [createUser(scope), createTmpEnv(scope)];
    const client = await startManager(scope, { user, config, env });
    const close = () => client.close();
    return { name: 'stdio', pid: client.pid, user, env, clients: [client], stores: 1, close };
}

async function startHttpManager(scope) {
    const revisions = { a: 'legacy', b: 'modern', c: 'modern' };
    const env = createTmpEnv(scope);
    const server = await startServer(scope, { tokens: Object.keys(revisions), config, env });
    const connecting = Object.entries(revisions).map(([token, revision]) =>
        server.connect(token, { revision }),
    );
    return {
        name: 'serve',
        pid: server.pid,
        user: server.user,
        env,
        clients: await Promise.all(connecting),
        stores: connecting.length + 1, // The workers' packages are in the server's own store.
        countFibers: async () => (await server.getMetrics('a')).sandpit_fibers,
        close: async () => assert.equal(await server.close(), 0),
    };
}

export const startManagers = async (scope) => [
    await startStdioManager(scope),
    await startHttpManager(scope),
];
