// The official MCP conformance scenarios for clients. The omitted scenarios need OAuth, interactive
// form input or extensions.

import assert from 'node:assert/strict';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { describe, test } from 'node:test';

import { makeStdioEntry, startCodeMode, user } from './codemode/index.js';
import { execFileAsync } from '../harness/docker.js';
import { binary, createTempDir, fileScope } from '../harness/index.js';
import { STEP_TIMEOUT_MS } from '../harness/scope.js';

const conformance = createRequire(import.meta.url).resolve(
    '@modelcontextprotocol/conformance/dist/index.js',
);
const client = `${process.execPath} ${join(import.meta.dirname, 'codemode/conformance-client.js')}`;

const scenarios = {
    '2025-11-25': ['initialize', 'tools_call', 'sse-retry'],
    '2026-07-28': [
        'tools_call',
        'request-metadata',
        'sep-2322-client-request-state',
        'http-standard-headers',
        'http-custom-headers',
        'http-invalid-tool-headers',
        'json-schema-ref-no-deref',
        'json-schema-2020-12-preservation',
    ],
};

// Install the workers' packages once, outside any scenario's timeout.
const warmUpManager = await startCodeMode(fileScope, {
    mcpServers: { math: makeStdioEntry('math') },
});
await warmUpManager.evaluate('');
await warmUpManager.close();

for (const [version, names] of Object.entries(scenarios)) {
    describe(version, { concurrency: 2 }, () => {
        for (const name of names) {
            test(name, async (t) => {
                const cwd = createTempDir(t);
                const env = {
                    ...user.env,
                    SANDPIT_BIN: binary,
                    SANDPIT_CONFIG: join(cwd, 'config'),
                };
                const args = ['--command', client, '--scenario', name, '--spec-version', version];
                args.push('--timeout', `${STEP_TIMEOUT_MS}`);
                const { stderr } = await execFileAsync(
                    process.execPath,
                    [conformance, 'client', ...args],
                    { cwd, env },
                );
                assert.match(stderr, /Passed: ([1-9]\d*)\/\1, 0 failed, 0 warnings/);
                assert.doesNotMatch(stderr, /exited with code [^0]/i);
            });
        }
    });
}
