// Runs the CLI, with pipes or on a pseudo-terminal.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import fs from 'node:fs';
import { dirname, join } from 'node:path';

import { execFileAsync } from './docker.js';
import { assertNoSanitizerReport } from './manager.js';
import { createTempDir, defer, makeUniqueName, STEP_TIMEOUT_MS, waitUntil } from './scope.js';
import { binary, createUser } from './user.js';

/** Creates a temporary directory from `{ 'relative/path': content }` and returns its path. */
export function createTempTree(scope, files = {}) {
    const root = createTempDir(scope);
    for (const [path, content] of Object.entries(files)) {
        fs.mkdirSync(dirname(join(root, path)), { recursive: true });
        const isJson = typeof content === 'object' && !Buffer.isBuffer(content);
        fs.writeFileSync(join(root, path), isJson ? JSON.stringify(content) : content);
    }
    return root;
}

/** A child process. `ended` resolves to this object once `status` or `signal` is set. */
class CliProcess {
    #chunks = [];
    #matchedLength = 0;
    stderr = '';

    constructor(program, args, options) {
        this.child = spawn(program, args, {
            timeout: STEP_TIMEOUT_MS,
            killSignal: 'SIGKILL',
            ...options,
        });
        this.child.stdin.on('error', () => {});
        this.child.stdout.on('data', (chunk) => this.#chunks.push(chunk));
        this.child.stderr.setEncoding('latin1').on('data', (text) => (this.stderr += text));
        this.ended = once(this.child, 'close').then(([status, signal]) => {
            assertNoSanitizerReport(this.stderr + this.stdout);
            return Object.assign(this, { status, signal });
        });
    }

    get bytes() {
        return Buffer.concat(this.#chunks);
    }

    get stdout() {
        return this.bytes.toString();
    }

    /** The text visible on a terminal: stdout without erased progress bars. */
    get screen() {
        const lines = this.stdout.split('\n');
        return lines.map((line) => line.split('\r\x1b[K').at(-1)).join('\n');
    }

    sendKeys(keys) {
        this.child.stdin.write(keys);
    }

    /** Waits until stdout matches `pattern` after the previous match, and returns the match. */
    async waitForOutput(pattern) {
        const findMatch = () => this.stdout.slice(this.#matchedLength).match(pattern);
        const match = await waitUntil(`${pattern} is printed`, findMatch).catch((cause) =>
            assert.fail(`${cause.message}, in:\n${this.stdout}${this.stderr}`),
        );
        this.#matchedLength += match.index + match[0].length;
        return match;
    }

    /** Asserts success, and returns stdout. */
    assertOk() {
        assert.equal(this.status, 0, this.stderr + this.stdout);
        return this.stdout;
    }

    /**
     * Asserts exit `status`, and that stderr matches `pattern` and names no MCP tool or argument.
     */
    assertFailed(pattern, status = 125) {
        assert.match(this.stderr, pattern);
        assert.doesNotMatch(this.stderr, /timeoutMs|listenOnPort|`dependencies`|sandbox_[a-z]+/);
        assert.equal(this.status, status);
    }
}

class Cli {
    #knownPids = new Set();

    constructor(scope, user, env) {
        this.scope = scope;
        this.user = user;
        this.runtimeDirectory = join(user.home, 'sandpit');
        const bin = join(user.home, 'bin');
        fs.mkdirSync(bin);
        fs.symlinkSync(binary, join(bin, 'sandpit'));
        const PATH = `${bin}:${user.env.PATH}`;
        this.env = { ...user.env, PATH, TERM: 'xterm', NO_COLOR: undefined, ...env };
    }

    /**
     * Starts the CLI with stdin open. `env` is added, and `program` replaces the Sandpit binary.
     */
    start(args, { env, cwd = this.user.home, program = binary } = {}) {
        const cliProcess = new CliProcess(program, args, { cwd, env: { ...this.env, ...env } });
        defer(this.scope, () => cliProcess.child.kill('SIGKILL'));
        return cliProcess;
    }

    /** Like `start`, but writes `options.input` to stdin and waits for the process to exit. */
    runCommand(args, options) {
        const cliProcess = this.start(args, options);
        cliProcess.child.stdin.end(options?.input);
        return cliProcess.ended;
    }

    /** Asserts that the command succeeds, and returns its trimmed stdout. */
    async getOutput(args, options) {
        return (await this.runCommand(args, options)).assertOk().trim();
    }

    /** Runs `line` in bash, with the binary under test on PATH as `sandpit`. */
    runBash(line, options) {
        return this.runCommand(['--norc', '-c', line], { ...options, program: 'bash' });
    }

    /** Like `runBash`, on a 24x80 pseudo-terminal whose output is the process's stdout. */
    startTerminal(line, options) {
        const ttyNameFile = join(this.user.home, makeUniqueName('tty'));
        const command = `tty > ${ttyNameFile}; stty rows 24 cols 80; ${line}`;
        const env = { SHELL: '/bin/bash', ...options?.env };
        const cliProcess = this.start(['-qefc', command, '/dev/null'], {
            ...options,
            env,
            program: 'script',
        });
        const getDevicePath = () => fs.readFileSync(ttyNameFile, 'utf8').trim();
        cliProcess.resize = (rows, columns) =>
            execFileAsync('stty', ['-F', getDevicePath(), 'rows', `${rows}`, 'cols', `${columns}`]);
        return cliProcess;
    }

    /** Returns the PIDs of this user's managers, identified by the log file on their stdout. */
    listManagerPids() {
        const isManager = (pid) => {
            try {
                return (
                    fs.readlinkSync(`/proc/${pid}/fd/1`) ===
                        join(this.runtimeDirectory, 'manager.log') &&
                    fs.readFileSync(`/proc/${pid}/cmdline`, 'utf8').startsWith('sandpit\0manager')
                );
            } catch {
                return false;
            }
        };
        const pids = fs.readdirSync('/proc').map(Number).filter(Boolean).filter(isManager);
        for (const pid of pids) this.#knownPids.add(pid);
        return pids;
    }

    /** Stops the managers, and asserts that their log has no sanitizer report. */
    async shutdown() {
        for (const pid of new Set([...this.listManagerPids(), ...this.#knownPids]))
            await this.user.findOwner(pid);
        await execFileAsync(binary, ['shutdown'], { env: this.env, timeout: STEP_TIMEOUT_MS });
        const log = join(this.runtimeDirectory, 'manager.log');
        if (fs.existsSync(log)) assertNoSanitizerReport(fs.readFileSync(log, 'utf8'));
    }
}

/** Creates a CLI that lasts until `scope` ends. `env` is added for every command. */
export function createCli(scope, env, user = createUser(scope)) {
    const cli = new Cli(scope, user, env);
    defer(scope, () => cli.shutdown());
    return cli;
}
