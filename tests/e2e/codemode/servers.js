// Entries for "mcpServers".

import { createRequire } from 'node:module';
import { join } from 'node:path';

import { serveHttp } from '../../harness/index.js';
import { createHttpHandler } from './sdk-server.js';

const { resolve } = createRequire(import.meta.url);
const makeNodeEntry = (...args) => ({ command: process.execPath, args });

export const makeStdioEntry = (toolset, revision = 'legacy', ...rest) =>
    makeNodeEntry(join(import.meta.dirname, 'sdk-server.js'), revision, toolset, ...rest);

export const makeFaultyEntry = (...args) =>
    makeNodeEntry(join(import.meta.dirname, 'faulty-server.js'), ...args);

export const makeOfficialEntry = (name, ...args) =>
    makeNodeEntry(resolve(`@modelcontextprotocol/server-${name}/dist/index.js`), ...args);

export async function startHttpUpstream(scope, toolset, revision) {
    const handler = await createHttpHandler(revision, toolset);
    return { ...(await serveHttp(scope, handler)), clearSessions: handler.clearSessions };
}
