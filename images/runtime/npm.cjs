// Preloads npm before an install. Loading and compiling npm is about half the time of a small
// install.
'use strict';

const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const Module = require('node:module');
const os = require('node:os');
const path = require('node:path');

/** Relative to npm's entry file. A release of npm that lacks one of these only starts slower. */
const PRELOADED_MODULES = [
    '../lib/cli/entry.js',
    '../lib/cli/exit-handler.js',
    '../lib/npm.js',
    '../lib/commands/install.js',
    '@npmcli/arborist',
    'pacote/lib/registry.js',
    'make-fetch-happen',
    'tar',
];

// Leave the workspace, where the image may have its own packages.
process.chdir(os.homedir());

const executable = (process.env.PATH ?? '')
    .split(path.delimiter)
    .map((directory) => path.join(directory, 'npm'))
    .find((file) => fs.existsSync(file));
const entryFile = executable && fs.realpathSync(executable);

if (entryFile?.endsWith('.js')) {
    const requireFromNpm = Module.createRequire(entryFile);
    for (const name of PRELOADED_MODULES) {
        try {
            requireFromNpm(name);
        } catch {
            continue;
        }
    }
}

/** Returns npm's entry file. If `npm` is not a JavaScript file, runs it as a child and exits. */
function resolveEntryFile() {
    if (entryFile?.endsWith('.js')) return entryFile;
    process.exit(spawnSync('npm', process.argv.slice(2), { stdio: 'inherit' }).status ?? 127);
}

module.exports = { resolveEntryFile };
