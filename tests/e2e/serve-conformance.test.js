// The official MCP conformance scenarios for servers. The omitted scenarios need fixture tools.

import assert from 'node:assert/strict';
import http from 'node:http';
import { createRequire } from 'node:module';
import { describe, test } from 'node:test';

import { execFileAsync } from '../harness/docker.js';
import { createTempDir, fileScope, serveHttp, startServer } from '../harness/index.js';
import { STEP_TIMEOUT_MS } from '../harness/scope.js';
import { getTokenSecret } from '../harness/serve.js';

const conformance = createRequire(import.meta.url).resolve(
    '@modelcontextprotocol/conformance/dist/index.js',
);
const server = await startServer(fileScope, { env: { SANDPIT_POOL_SIZE: '0' } });

// The conformance suite cannot send a token, so this proxy adds one and changes nothing else.
const authProxy = await serveHttp(fileScope, (request, response) => {
    const headers = [...request.rawHeaders, 'Authorization', `Bearer ${getTokenSecret('a')}`];
    const upstream = http.request(
        server.url,
        { method: request.method, headers },
        (upstreamResponse) => {
            response
                .writeHead(upstreamResponse.statusCode, upstreamResponse.rawHeaders)
                .flushHeaders();
            upstreamResponse.on('error', () => response.destroy()).pipe(response);
        },
    );
    request.pipe(upstream).on('error', () => response.destroy());
    response.on('close', () => upstream.destroy());
});

async function runScenario(t, scenario, version) {
    const url = `${authProxy.url}/mcp`;
    const args = ['server', '--url', url, '--scenario', scenario, '--spec-version', version];
    args.push('--timeout', `${STEP_TIMEOUT_MS}`);
    const { stdout } = await execFileAsync(process.execPath, [conformance, ...args], {
        cwd: createTempDir(t),
    }).catch((failure) => failure);
    return stdout;
}

const commonScenarios = [
    'tools-list',
    'resources-list',
    'prompts-list',
    'dns-rebinding-protection',
    'server-sse-multiple-streams',
];
const scenarios = {
    '2025-11-25': ['server-initialize', 'ping', ...commonScenarios],
    '2026-07-28': [
        ...commonScenarios,
        'caching',
        'sep-2164-resource-not-found',
        'input-required-result-unsupported-methods',
        'http-header-validation',
    ],
};

for (const [version, names] of Object.entries(scenarios)) {
    describe(version, { concurrency: 2 }, () => {
        for (const name of names) {
            test(name, async (t) =>
                assert.match(
                    await runScenario(t, name, version),
                    /Passed: ([1-9]\d*)\/\1, 0 failed, 0 warnings/,
                ),
            );
        }
    });
}

test('server-stateless, except for the checks that need fixture tools', async (t) => {
    const report = await runScenario(t, 'server-stateless', '2026-07-28');
    assert.match(report, /Passed: 24\/28/);
});
