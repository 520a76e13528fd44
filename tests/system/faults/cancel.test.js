// Each kind of call is cancelled at its first wait, then at its second, and so on until it
// completes (cancel-injector.c). After each cancellation, the manager must hold no more resources
// than before.

import assert from 'node:assert/strict';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { describe, test } from 'node:test';
import { isDeepStrictEqual } from 'node:util';

import { makeStdioEntry, startCodeMode, user } from '../../e2e/codemode/index.js';
import { createCli, createTempTree } from '../../harness/cli.js';
import { listContainersByLabel } from '../../harness/docker.js';
import { startEngineProxy } from '../../harness/engine-proxy.js';
import {
    binary,
    createTempDir,
    fileScope,
    runDocker,
    serveHttp,
    startManager,
    waitUntil,
} from '../../harness/index.js';
import { createRegistryHandler } from '../../harness/npm-registry.js';
import { listDescendants, listDescriptors } from '../../harness/process.js';

const config = { mcpServers: { demo: makeStdioEntry('demo') } };

/**
 * Every server here closes its connections, because libcurl's connection cache would distort the
 * descriptor count.
 */
const disableKeepAlive = (request, response) => void response.setHeader('connection', 'close');
const startHttpServer = (handler) =>
    serveHttp(fileScope, (...exchange) => disableKeepAlive(...exchange) ?? handler(...exchange));

const answerServer = await startHttpServer((request, response) => response.end('42'));

/** One version for each install, so that every install publishes a new set. */
const releases = Array.from({ length: 300 }, (_, patch) => ({
    name: 'answer',
    version: `1.0.${patch}`,
    files: { 'index.js': 'module.exports = 42' },
}));
const registry = await startHttpServer(createRegistryHandler(fileScope, releases));

const files = [{ path: 'in.txt', content: 'x'.repeat(600_000) }];
const code = `import fs from 'node:fs';
    fs.copyFileSync('in.txt', 'files/out.txt');
    console.log(await (await fetch('${answerServer.sandboxUrl}')).text());`;
const SERVER_CODE = `(await import('node:net')).createServer().listen(3000, () => console.log(42))`;
const makeDependencies = (version) => [{ name: 'answer', version }];
const PACKAGE_CODE = `import answer from 'answer'; console.log(answer)`;

const addSandboxArgument = (args, name) => async (manager) => ({
    container_id: (await manager.createSandbox({ name })).id,
    ...args,
});

let serial = 0;

/**
 * By test name: the tool, a function that returns its arguments, and a pattern for its uncancelled
 * reply.
 */
const calls = {
    'a run with files': ['run_js_ephemeral', () => ({ code, files }), /\b42\b/],
    'a run that installs': [
        'run_js_ephemeral',
        () => ({ code: PACKAGE_CODE, dependencies: makeDependencies(`1.0.${serial++}`) }),
        /\b42\b/,
    ],
    'a new sandbox': ['sandbox_initialize', () => ({ port: 3000 }), /sandpit-/],
    'a new named sandbox': ['sandbox_initialize', () => ({ name: 'cancelled' }), /sandpit-/],
    'a run in a sandbox': ['run_js', addSandboxArgument({ code, files }), /\b42\b/],
    'a run in a named sandbox, with a package': [
        'run_js',
        addSandboxArgument({ code: PACKAGE_CODE, dependencies: makeDependencies('1') }, 'packaged'),
        /\b42\b/,
    ],
    'a service': [
        'run_js',
        addSandboxArgument({ code: SERVER_CODE, listenOnPort: 3000 }),
        /Server started/,
    ],
    commands: ['sandbox_exec', addSandboxArgument({ commands: ['true', 'echo 42'] }), /\b42\b/],
    'a list': ['sandbox_list', (manager) => manager.createSandbox().then(() => ({})), /sandpit-/],
    'a stop': ['sandbox_stop', addSandboxArgument({}), /removed/],
    'a stop of a named sandbox': ['sandbox_stop', addSandboxArgument({}, 'stopped'), /removed/],
    'a type declarations query': [
        'get_dependency_types',
        () => ({ dependencies: makeDependencies('1') }),
        /hasTypes/,
    ],
    'an isolate run': [
        'run_javascript',
        () => ({
            code: `console.log(1); return (await fetch('${answerServer.sandboxUrl}')).text()`,
        }),
        /\b42\b/,
    ],
    'a script that calls tools': [
        'run',
        () => ({ script: 'await demoEcho(); return demoAdd({ a: 40, b: 2 })' }),
        /\b42\b/,
    ],
    'a resumed script': [
        'resume',
        async (manager) => {
            const { paused } = (await manager.call('run', { script: 'return demoWrite()' })).json;
            return { executionId: paused.executionId, approve: true };
        },
        /done/,
    ],
};

/** The contents of the commands' working directory. */
const project = {
    'app/index.mjs': code,
    'app/in.txt': files[0].content,
    'server.mjs': SERVER_CODE,
};

const withSandbox = (getArguments) => async (runSandpit) => getArguments(await runSandpit('up'));

/**
 * By test name: a function that returns the arguments, a pattern for the uncancelled output, and
 * optional stdin.
 */
const commands = {
    'run, with a directory and --out': [() => ['run', '--out', 'out', 'app'], /^42$/m],
    'run, with stdin and a port': [
        () => ['run', '-p', '3000', '-e', 'process.stdin.pipe(process.stdout)'],
        /^42$/,
        '42',
    ],
    'run, with an install': [
        () => ['run', '--dep', `answer@1.0.${serial++}`, '-e', PACKAGE_CODE],
        /^42$/m,
    ],
    'up, with a service': [() => ['up', '-p', '3000', 'server.mjs'], /sandpit-/],
    'up, with a name and a package': [
        () => ['up', '--name', 'cancelled', '--dep', 'answer@1'],
        /sandpit-/,
    ],
    exec: [withSandbox((id) => ['exec', id, '--', 'tee', 'files/out.txt']), /^42$/, '42'],
    'cp, into a sandbox': [withSandbox((id) => ['cp', 'app', `${id}:files`]), /^$/],
    'cp, from stdin': [
        withSandbox((id) => ['cp', '-', `${id}:`]),
        /^$/,
        Buffer.alloc(1024), // a tar without entries
    ],
    'cp, out of a sandbox': [
        withSandbox((id) => ['cp', `${id}:/.sandpit/checker`, `${serial++}`]),
        /^$/,
    ],
    'cp, to stdout': [withSandbox((id) => ['cp', `${id}:/etc/passwd`, '-']), /root:/],
    eval: [
        () => [
            'eval',
            '-e',
            `console.log(1); return (await fetch('${answerServer.sandboxUrl}')).text()`,
        ],
        /^42$/m,
    ],
};

const injectorBinary = join(dirname(binary), 'sandpit-cancel-injector');

async function createSettings(t, needsWorkers) {
    const proxy = await startEngineProxy(t, { intercept: disableKeepAlive });
    return {
        DOCKER_HOST: proxy.host,
        FILES_DIR: createTempDir(t),
        SANDPIT_FILES_MODE: 'copy',
        SANDPIT_ALLOW: answerServer.allow,
        SANDPIT_POOL_SIZE: '0',
        SANDPIT_ISOLATE_WORKERS: '1',
        ...(!needsWorkers && { npm_config_registry: `${registry.url}/` }),
    };
}

async function countResources(pid, owner, countFibers) {
    const containers = await listContainersByLabel(`sandpit.pid=${pid}`);
    const label = `label=sandpit.owner=${owner}`;
    const workers = containers.filter(({ role }) => role === 'worker').length;
    return {
        workers,
        containers: containers.length - workers,
        volumes: (await runDocker('volume', 'ls', '-qf', label)).split('\n').length,
        descriptors: listDescriptors(pid).length,
        fibers: await countFibers(),
        processes: listDescendants(pid).length,
    };
}

/**
 * `attempt(wait)` returns whether the call reached that wait. `count()` returns the resource
 * counts.
 */
async function cancelAtEachWait(t, attemptCall, getCounts) {
    await attemptCall(Number.MAX_SAFE_INTEGER);
    let before;
    await waitUntil('the resource counts are stable', async () => {
        const previous = before;
        before = await getCounts();
        return before.containers === 0 && isDeepStrictEqual(before, previous);
    });

    let wait = 1;
    for (; await attemptCall(wait); wait++) {
        let current;
        const isClean = () => Object.keys(current).every((key) => current[key] <= before[key]);
        await waitUntil(
            'all resources are released',
            async () => ((current = await getCounts()), isClean()),
        ).catch(() =>
            assert.fail(`after wait ${wait}: ${JSON.stringify({ before, now: current })}`),
        );
    }
    assert.ok(wait > 1, 'the call never waited');
    t.diagnostic(`cancelled at ${wait - 1} waits`);
}

async function cancelTool(t, tool, getArguments, expected) {
    const needsWorkers = ['run_javascript', 'run', 'resume'].includes(tool);
    const manager = await startManager(t, {
        command: injectorBinary,
        ...(needsWorkers && { user }),
        env: await createSettings(t, needsWorkers),
    });

    async function attemptCall(cancelAtWait) {
        const args = { ...(await getArguments(manager)), cancelAtWait };
        const reply = await manager.call(tool, args);
        if (!reply.result.cancelled) assert.match(reply.assertOk().text, expected);
        const remaining = (await manager.call('sandbox_list')).assertOk().json;
        if (reply.result.cancelled && tool === 'sandbox_initialize')
            assert.deepEqual(remaining, []);
        for (const { id } of remaining) (await manager.getSandbox(id).stop()).assertOk();
        await manager.user.findOwner(manager.pid);
        return reply.result.cancelled;
    }

    const countFibers = async () => (await manager.call('fibers')).result.fibers;
    await cancelAtEachWait(t, attemptCall, () =>
        countResources(manager.pid, manager.user.owner, countFibers),
    );
}

async function cancelCommand(t, name, getArguments, expected, input) {
    const cli = createCli(t, await createSettings(t, name === 'eval'));
    const options = { program: injectorBinary, cwd: createTempTree(t, project) };
    const runSandpit = (...args) => cli.getOutput(args, options);
    const resolvePath = (base) => join(options.cwd, base);
    const consumeFile = (base) => {
        const value = JSON.parse(readFileSync(resolvePath(base)));
        rmSync(resolvePath(base));
        return value;
    };
    await runSandpit('ls');
    const [pid] = cli.listManagerPids();

    async function attemptCall(wait) {
        const args = await getArguments(runSandpit);
        writeFileSync(resolvePath('cancel-at-wait'), `${wait}`);
        const job = await cli.runCommand(args, { ...options, input });
        consumeFile('cancel-at-wait');
        const cancelled = consumeFile('cancelled');
        if (!cancelled) assert.match(job.assertOk(), expected);

        const remaining = JSON.parse(await runSandpit('ls', '--json')).map(({ id }) => id);
        if (args[0] === 'run' || args[0] === 'up') {
            const printed = remaining.filter((id) => job.stdout.includes(id));
            assert.deepEqual(
                remaining,
                printed,
                `after wait ${wait}, a sandbox remains whose id was not printed`,
            );
        }
        if (remaining.length > 0) await runSandpit('stop', ...remaining);
        await cli.user.findOwner(pid);
        return cancelled;
    }

    const countFibers = async () => (await runSandpit('ls'), consumeFile('fibers'));
    await cancelAtEachWait(t, attemptCall, () => countResources(pid, cli.user.owner, countFibers));
    assert.deepEqual(cli.listManagerPids(), [pid]);
}

test("the workers' packages are installed", async (t) => {
    assert.equal(await (await startCodeMode(t, config)).evaluate('return 1'), 1);
});

describe('cancelled at each wait', { concurrency: 3, timeout: Infinity }, () => {
    for (const [name, call] of Object.entries(calls)) {
        test(name, (t) => cancelTool(t, ...call));
    }
    for (const [name, command] of Object.entries(commands)) {
        test(`sandpit ${name}`, (t) => cancelCommand(t, name, ...command));
    }
});
