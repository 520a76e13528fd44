// `sandpit run DIR`: npm workspaces, and the files that are excluded.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import { createCli, createTempTree } from '../harness/cli.js';
import { fileScope, serveHttp } from '../harness/index.js';
import { createRegistryHandler } from '../harness/npm-registry.js';

const releases = ['1.0.0', '1.1.0', '1.2.0', '2.0.0', '2.1.0'].map((version) => ({
    name: 'pad',
    version,
}));
const registry = await serveHttp(fileScope, createRegistryHandler(fileScope, releases));
const cli = createCli(fileScope, { npm_config_registry: `${registry.url}/` });

const root = { workspaces: ['packages/*', '!packages/old'], dependencies: { '@app/a': '*' } };
const members = {
    'packages/a': {
        name: '@app/a',
        version: '1.0.0',
        dependencies: { pad: '^1.0.0', b: '^1.0.0' },
    },
    'packages/b': { name: 'b', version: '1.0.0', dependencies: { pad: '~1.1.0' } },
    'packages/c': { name: 'c', version: '1.0.0', dependencies: { pad: '^2.0.0' } },
};
const monorepo = {
    'package.json': root,
    'index.js': `console.log(['@app/a', 'b', 'c'].map((name) => require(name)).join())`,
    'packages/old/package.json': { name: 'old', dependencies: { absent: '1.0.0' } },
};
for (const [path, manifest] of Object.entries(members)) {
    monorepo[`${path}/package.json`] = manifest;
    monorepo[`${path}/index.js`] = `module.exports = require('pad')`;
}

test('workspace members share compatible versions, and keep conflicting versions', async (t) => {
    const output = await cli.getOutput(['run', createTempTree(t, monorepo)]);
    assert.equal(output, 'pad@1.1.0,pad@1.1.0,pad@2.1.0');
});

test('workspace members get the versions in the lockfile', async (t) => {
    const links = Object.entries(members).map(([path, { name }]) => [
        `node_modules/${name}`,
        { resolved: path, link: true },
    ]);
    const packages = {
        '': root,
        ...members,
        ...Object.fromEntries(links),
        'node_modules/pad': { version: '1.0.0' },
        'packages/b/node_modules/pad': { version: '1.1.0' },
        'packages/c/node_modules/pad': { version: '2.0.0' },
    };
    const files = { ...monorepo, 'package-lock.json': { lockfileVersion: 3, packages } };
    const output = await cli.getOutput(['run', createTempTree(t, files)]);
    assert.equal(output, 'pad@1.0.0,pad@1.1.0,pad@2.0.0');
});

test("`up` links the members, so that npm can run a member's script", async (t) => {
    const directory = createTempTree(t, {
        'package.json': { workspaces: { packages: ['./apps/**'] } },
        'apps/x/web/package.json': { name: 'web', scripts: { start: `node -p "require('lib')"` } },
        'apps/lib/package.json': { name: 'lib' },
        'apps/lib/index.js': 'module.exports = 42',
    });
    const id = await cli.getOutput(['up', directory]);
    assert.equal(await cli.getOutput(['exec', id, '--', 'npm', 'start', '-s', '-w', 'web']), '42');
});

test('only real .env files are excluded, and the notice reaches a pipe', async (t) => {
    const names = ['.env', '.env.production', '.envrc', '.env.example', '.envoy.yaml'];
    const directory = createTempTree(t, {
        ...Object.fromEntries(names.map((name) => [name, ''])),
        'index.js': `console.log(require('fs').readdirSync('.').filter((n) => /^.env/.test(n)).join())`,
    });
    const job = await cli.runCommand(['run', directory]);
    assert.equal(job.assertOk(), '.env.example,.envoy.yaml\n');
    const [, excludedNames] = job.stderr.match(/^sandpit: excluded (.*); .*--include/);
    assert.equal(excludedNames.split(', ').sort().join(), '.env,.env.production,.envrc');
});
