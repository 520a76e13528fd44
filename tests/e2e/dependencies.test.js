// The dependency store, using the user's configured npm registry.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { createCli, createTempTree } from '../harness/cli.js';
import { fileScope, startManager } from '../harness/index.js';
import { startNpmRegistry } from '../harness/npm-registry.js';

const sandpit = await startManager(fileScope);

const makeVersionScript = (name) => `
    import { createRequire } from 'node:module';
    console.log(createRequire(import.meta.url)('${name}/package.json').version);
`;

test('each run gets the requested version, and the install reports no changed files', async () => {
    for (const [version, expected] of [
        ['2.0.0', '2.0.0'],
        ['>2.0.0 <2.1.3', '2.1.2'],
    ]) {
        const reply = await sandpit.run(makeVersionScript('ms'), {
            dependencies: [`ms@${version}`],
        });
        assert.equal(reply.assertOk().stdout.trim(), expected);
        assert.deepEqual(reply.changes, {});
        assert.equal(typeof reply.telemetry.installTimeMs, 'number');
        assert.doesNotMatch(reply.telemetry.installOutput, /no dependencies/);
    }
    (await sandpit.run(`import 'ms'`)).assertFailed(/dependencies/);
});

test('the version is optional, and the name may be scoped', async (t) => {
    const releases = ['1.0.0', '2.0.0'].map((version) => ({ name: '@acme/kit', version }));
    const manager = await startManager(t, { env: (await startNpmRegistry(t, releases)).env });
    const code = `import kit from '@acme/kit'; console.log(kit)`;
    const reply = await manager.run(code, { dependencies: ['@acme/kit'] });
    assert.equal(reply.assertOk().stdout, '@acme/kit@2.0.0\n');
});

test('an unknown version is reported, and the script does not run', async () => {
    const reply = await sandpit.run(`console.log('ran')`, { dependencies: ['ms@999.0.0'] });
    assert.ok(!reply.assertFailed(/ms@999\.0\.0/, /version/i).stdout);
});

test("a sandbox's dependencies accumulate, and the user's files are preserved", async () => {
    const sandbox = await sandpit.createSandbox();
    const manifest = '{"name":"mine","type":"commonjs","scripts":{"hi":"echo hi"}}';
    const files = [
        { path: 'package.json', content: manifest },
        { path: 'index.js', content: '// mine' },
    ];
    (await sandbox.run(`import 'ms'`, { dependencies: ['ms@2.0.0'], files })).assertOk();
    const listing = await sandbox.getOutput('ls -A');

    (await sandbox.run(`import 'ms'; import 'semver'`, { dependencies: ['semver@7'] })).assertOk();
    (await sandbox.run(`import 'ms'; import 'semver'`)).assertOk();
    assert.equal(await sandbox.getOutput(`node -p "require('ms')('2s')"`), '2000');
    assert.equal(await sandbox.getOutput('cat package.json index.js'), `${manifest}// mine`);
    assert.equal(await sandbox.getOutput('ls -A'), listing);

    const upgraded = await sandbox.run(makeVersionScript('ms'), { dependencies: ['ms@2.1.3'] });
    assert.equal(upgraded.assertOk().stdout, '2.1.3\n');
});

test('npm install in a sandbox adds to its dependencies', async () => {
    const sandbox = await sandpit.createSandbox();
    (await sandbox.run(`import 'ms'`, { dependencies: ['ms@2.0.0'] })).assertOk();
    await sandbox.getOutput('npm install is-number@7');
    const reply = await sandbox.run(`import 'ms'; import 'is-number'`);
    assert.deepEqual(reply.assertOk().changes, {});

    const installOutsideWorkspace = [
        'mkdir /tmp/bare',
        'cd /tmp/bare',
        'npm install is-number@7 >&2',
    ];
    assert.equal(
        await sandbox.getOutput([...installOutsideWorkspace, `node -p 'require("is-number")(1)'`]),
        'true',
    );
});

test('concurrent runs in one sandbox each get their dependencies', async () => {
    const sandbox = await sandpit.createSandbox();
    const specs = { ms: 'ms@2.0.0', semver: 'semver@7' };
    const calls = Object.entries(specs).map(([name, spec]) =>
        sandbox.run(`import '${name}'`, { dependencies: [spec] }),
    );
    for (const reply of await Promise.all(calls)) reply.assertOk();
    (await sandbox.run(`import 'ms'; import 'semver'`)).assertOk();
});

/** Runs `sandpit up` on a project with `manifest` and `files`, and opens its sandbox over MCP. */
async function startProjectSandbox(t, manifest, files) {
    const releases = ['pad', 'kit', 'new'].flatMap((name) =>
        ['1.0.0', '1.1.0'].map((version) => ({ name, version })),
    );
    const { env } = await startNpmRegistry(t, releases);
    const cli = createCli(t, env);
    const directory = createTempTree(t, { 'package.json': manifest, ...files });
    const id = await cli.getOutput(['up', '--name', 'project', directory]);
    return {
        cli,
        directory,
        sandbox: (await startManager(t, { user: cli.user, env })).getSandbox(id),
    };
}

test("adding a dependency keeps the other versions in a project's lockfile", async (t) => {
    const manifest = { dependencies: { pad: '^1.0.0', kit: '^1.0.0' } };
    const lockedVersion = { version: '1.0.0' };
    const packages = {
        '': manifest,
        'node_modules/pad': lockedVersion,
        'node_modules/kit': lockedVersion,
    };
    const { sandbox } = await startProjectSandbox(t, manifest, {
        'package-lock.json': { lockfileVersion: 3, packages },
    });
    async function runWithDependency(spec) {
        const code = `import pad from 'pad'; import kit from 'kit'; console.log(pad, kit)`;
        return (await sandbox.run(code, { dependencies: [spec] })).assertOk();
    }

    for (const reply of [await runWithDependency('pad@^1.0.0'), await runWithDependency('pad')]) {
        assert.equal(reply.stdout, 'pad@1.0.0 kit@1.0.0\n');
        assert.match(reply.telemetry.installOutput, /Already/);
    }
    assert.equal((await runWithDependency('new')).stdout, 'pad@1.0.0 kit@1.0.0\n');
    assert.equal(await sandbox.getOutput(`node -p "require('new')"`), 'new@1.1.0');
    assert.equal((await runWithDependency('kit@1.1.0')).stdout, 'pad@1.0.0 kit@1.1.0\n');
});

test("a dependency overrides a project's optional dependency", async (t) => {
    const manifest = { optionalDependencies: { pad: '1.0.0' } };
    const { cli, directory, sandbox } = await startProjectSandbox(t, manifest);
    const code = `import pad from 'pad'; console.log(pad)`;
    assert.equal(
        (await sandbox.run(code, { dependencies: ['pad@1.1.0'] })).assertOk().stdout,
        'pad@1.1.0\n',
    );

    writeFileSync(join(directory, 'index.mjs'), code);
    assert.equal(await cli.getOutput(['run', '--dep', 'pad@1.1.0', directory]), 'pad@1.1.0');
});
