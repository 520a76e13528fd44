// The baseline: the steps of node-code-sandbox-mcp, run through the Docker CLI.

import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { execFileAsync } from '../../harness/docker.js';
import { createTempDir, images, runDocker } from '../../harness/index.js';
import { toDependencies } from '../../harness/manager.js';
import { withScope } from './measure.js';

const registry = (await execFileAsync('npm', ['config', 'get', 'registry'])).stdout.trim();
const INSTALL = 'npm install --omit=dev --prefer-offline --no-audit --loglevel=error';

export function createSandbox(...options) {
    const settings = [
        '--network=host',
        '--workdir=/workspace',
        `--env=npm_config_registry=${registry}`,
    ];
    return runDocker('run', '-d', ...settings, ...options, images.node, 'tail', '-f', '/dev/null');
}

export const execCommand = (id, command) => runDocker('exec', id, 'sh', '-c', command);

export const stopSandbox = (id) => runDocker('rm', '-f', id);

export function runScript(id, code, { dependencies = [] } = {}) {
    return withScope(async (scope) => {
        const dir = createTempDir(scope);
        const ranges = toDependencies(dependencies).map(({ name, version }) => [
            name,
            version ?? '*',
        ]);
        const manifest = { type: 'module', dependencies: Object.fromEntries(ranges) };
        writeFileSync(join(dir, 'index.js'), code);
        writeFileSync(join(dir, 'package.json'), JSON.stringify(manifest));

        await runDocker('cp', `${dir}/.`, `${id}:/workspace`);
        if (dependencies.length > 0) await execCommand(id, INSTALL);
        return runDocker('exec', id, 'node', 'index.js');
    });
}

/** Returns the script's output, and the files that it saved under ./files, in base64. */
export function runEphemeral(code, args) {
    return withScope(async (scope) => {
        const files = join(createTempDir(scope), 'files');
        mkdirSync(files);
        const id = await createSandbox(`--volume=${files}:/workspace/files`);
        const stdout = await runScript(id, code, args).finally(() => stopSandbox(id));
        const saved = readdirSync(files).map((name) => readFileSync(join(files, name), 'base64'));
        return { stdout, saved };
    });
}
