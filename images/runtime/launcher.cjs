// The main module of a prestarted Node process. It preloads what scripts commonly need, and blocks
// until the manager sends a launch request. The entry file then starts as under `node FILE`, so
// exit codes, stack traces and `require.main` are Node's own. This directory must run on Node 18.
//
// The control socket carries lines (the other side is src/sandbox/node_launcher.c):
//
//     launcher: Node's version
//     manager:  a LaunchRequest as JSON
//     launcher: "typescript"                 only if the script needs the transformer
//     manager:  {} or {"error": MESSAGE}     after it has linked the transformer, or failed to
//     launcher: "started"
//
// `launcher.cjs now` skips the warm-up, because a caller is already waiting. `launcher.cjs npm`
// preloads npm, and runs it in place of the entry file.
'use strict';

const fs = require('node:fs');
const Module = require('node:module');

const { planLaunch } = require('./language.cjs');

const CONTROL_FD = 9;

const mode = process.argv[2];
const npm = mode === 'npm' ? require('./npm.cjs') : undefined;

/**
 * @typedef {object} LaunchRequest
 * @property {string} entry
 * @property {import('./language.cjs').EntryKind} kind
 * @property {string[]} args
 * @property {string[]} env NAME=value
 */

/**
 * Sends `line` to the manager, and returns its parsed reply. Exits if the manager disconnects.
 * @param {string} line
 */
function exchangeMessage(line) {
    fs.writeSync(CONTROL_FD, `${line}\n`);
    const chunks = [];
    for (;;) {
        const chunk = Buffer.allocUnsafe(16384);
        const length = fs.readSync(CONTROL_FD, chunk);
        if (length === 0) process.exit(0);
        chunks.push(chunk.subarray(0, length));
        if (chunk[length - 1] === 0x0a) return JSON.parse(Buffer.concat(chunks).toString());
    }
}

async function warmUpModules() {
    const { Console } = require('node:console');
    const { Writable } = require('node:stream');
    await import('./warm-up.mjs');
    process.stdout.write('');
    process.stderr.write('');
    const nullStream = new Writable({ write: (_chunk, _encoding, done) => done() });
    new Console(nullStream).log('%s', 'text', 1, [{ key: new Map() }]);
    // V8 compiles a regular expression to machine code on its second use.
    for (let i = 0; i < 2; i++) planLaunch(require.resolve('./warm-up.mjs'), 'snippet');
}

function launchScript() {
    /** @type {LaunchRequest} */
    const { entry, kind, args, env } = exchangeMessage(process.versions.node);
    const { needsTransformer, prepareEntry } = npm
        ? { needsTransformer: false, prepareEntry: npm.resolveEntryFile }
        : planLaunch(entry, kind);
    const installError = needsTransformer ? exchangeMessage('typescript').error : undefined;
    fs.writeSync(CONTROL_FD, 'started\n');
    fs.closeSync(CONTROL_FD);

    for (const variable of env) {
        const separatorIndex = variable.indexOf('=');
        process.env[variable.slice(0, separatorIndex)] = variable.slice(separatorIndex + 1);
    }
    process.argv.splice(1, Infinity, entry, ...args);
    delete process.mainModule;
    process.nextTick(Module.runMain, prepareEntry(installError));
}

if (mode === 'now') setImmediate(launchScript);
else void warmUpModules().then(() => setImmediate(launchScript));
