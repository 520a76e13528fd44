// A snippet that exceeds a limit fails with an error that names it, and affects no other call.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { ADVANCE_SECONDS, createClock, watchProgress } from '../harness/clock.js';
import {
    createUser,
    fileScope,
    images,
    runDocker,
    serveHttp,
    startBarrier,
    startManager,
    waitUntil,
} from '../harness/index.js';
import { createIsolateTools } from '../harness/isolate.js';
import { startIsolateBarrier } from '../harness/servers.js';

const user = createUser(fileScope);
// On a busy machine, the timeout must not expire before the limit under test is reached.
const env = { SANDPIT_ALLOW: 'host.docker.internal:*', SANDPIT_ISOLATE_TIMEOUT: '100s' };
const sandpit = await startManager(fileScope, { user, env });
const { runJs, runTs } = createIsolateTools(sandpit);

const assertWorks = async (run = runJs) => assert.equal((await run('return 6 * 7')).result, '42');
await assertWorks();

/**
 * Returns a `runJs` with a long timeout, for calls that wait for each other while workers start.
 */
async function startLongTimeoutRunner(t) {
    const options = { user, env: { ...env, SANDPIT_ISOLATE_TIMEOUT: '5m' } };
    const tools = createIsolateTools(await startManager(t, options));
    return (code) => tools.runJs(code, { timeout: 300_000 });
}

describe('timeout', () => {
    test('infinite loops time out, and keep their output', async (t) => {
        const server = await serveHttp(t, (request, response) => response.end());
        const clock = await createClock(t);
        const manager = await startManager(t, {
            user,
            env: { ...env, ...clock.env, SANDPIT_ISOLATE_TIMEOUT: `${ADVANCE_SECONDS}s` },
        });
        const run = createIsolateTools(manager).runJs;
        const begin = 'console.log("begun");';
        const loops = [
            `${begin} for (;;);`,
            `${begin} for (;;) await 0`,
            `await fetch("${server.sandboxUrl}"); ${begin} for (;;);`,
            `return { get then() { ${begin} for (;;); } }`,
        ];
        const progressWatchers = loops.map(() => watchProgress('begun'));
        const calls = Promise.all(loops.map((loop, i) => run(loop, progressWatchers[i].options)));
        await Promise.race([Promise.all(progressWatchers.map(({ seen }) => seen)), calls]);
        await clock.advance(manager);
        for (const { stdout, error } of await calls) {
            assert.equal(stdout, 'begun');
            assert.match(error, /timed out.* limit of 20 s.*SANDPIT_ISOLATE_TIMEOUT/);
        }
        await assertWorks(run);
    });

    test('a promise that can never settle is reported before the timeout', async () => {
        for (const code of ['await Promise.race([])', 'return new Promise(() => {})']) {
            const { stdout, error } = await runJs(`console.log("begun"); ${code}`);
            assert.equal(stdout, 'begun');
            assert.match(error, /never settle.* limit of 100 s/);
        }
    });

    test('cancelling a call stops its script', async (t) => {
        const started = await startBarrier(t, 2);
        const manager = await startManager(t, { user, env });
        const run = createIsolateTools(manager).runJs;
        const controller = new AbortController();
        const call = run(`${started.waitStatement} for (;;);`, { signal: controller.signal });
        await fetch(started.url);
        const busy = await manager.listContainers('worker');

        controller.abort();
        await assert.rejects(call);
        await waitUntil("the worker's container is removed", async () => {
            const names = (await manager.listContainers()).map(({ name }) => name);
            return busy.some(({ name }) => !names.includes(name));
        });
        await assertWorks(run);
    });
});

describe('memory', () => {
    test('most of the 512 MB can be used', async () => {
        const code = `const kept = Array.from({ length: 400 }, () => Array(2 ** 17).fill(0.5));
            return kept.length`;
        assert.equal((await runJs(code)).result, '400');
    });

    test('a Map that exceeds the limit fails only its own run', async (t) => {
        const run = await startLongTimeoutRunner(t);
        const [started, finished] = [
            await startIsolateBarrier(t, 2),
            await startIsolateBarrier(t, 2),
        ];
        const otherRun = run(
            `${started.makeWaitStatement()} ${finished.makeWaitStatement()} return 6 * 7`,
        );
        const { stdout, error } = await run(`${started.makeWaitStatement()} console.log("begun");
            const map = new Map(); for (let i = 0; ; i++) map.set(i, Array(1e5).fill(i))`);
        await finished.arrive();
        assert.equal(stdout, 'begun');
        assert.match(error, /out of memory.*512 MB/);
        assert.equal((await otherRun).result, '42');
    });

    for (const [name, code] of Object.entries({
        'an allocation that is fatal to V8': '"x".repeat(2e8).split("")',
        'a buffer larger than the heap': 'new Uint8Array(1e9)',
        'memory that V8 does not count': `const kept = [];
            for (let i = 0; i < 16; i++)
                kept.push(new Uint8Array(new ArrayBuffer(2 ** 28, { maxByteLength: 2 ** 28 })).fill(1))`,
    })) {
        test(name, async () => {
            const { stdout, error } = await runJs(`console.log("begun"); ${code}`);
            assert.equal(stdout, 'begun');
            assert.match(error, /512 MB/);
            await assertWorks();
        });
    }
});

describe('the stack', () => {
    test('overflow is a RangeError, even inside a built-in', async () => {
        for (const statement of ['', 'new URL("http://a");', 'console.count;']) {
            const { error } = await runJs(`function f() { ${statement} f() } f()`);
            assert.match(error, /^RangeError: Maximum call stack size exceeded/);
            assert.doesNotMatch(error, /isolate|sandpit/);
        }
    });

    test('code nested too deeply for the parser is an error', async () => {
        const nested = `return ${'('.repeat(200_000)}1${')'.repeat(200_000)}`;
        for (const run of [runJs, runTs])
            assert.match((await run(nested)).error, /nested too deeply/);
        await assertWorks();
    });
});

describe('output', () => {
    test('long output keeps its head and tail, and states its size', async () => {
        const reply = await runJs(`for (let i = 0; i < 20000; i++) console.log("line", i);
            console.error("<" + "é".repeat(1e6) + ">"); return "[" + "r".repeat(1e6) + "]"`);
        assert.match(reply.stdout, /^line 0\n[^]*208890 bytes[^]*\nline 19999$/);
        assert.match(reply.stderr, /^<é+\n.*\né+>$/);
        assert.match(reply.result, /^\[r+\n.*\nr+\]$/);
        assert.ok(reply.text.length < 100_000);

        const readFullOutput = (section) => sandpit.readResource(section.match(/file:\S+/)[0]);
        assert.equal((await readFullOutput(reply.stdout)).length, 208890);
        assert.equal(`${await readFullOutput(reply.result)}`, `[${'r'.repeat(1e6)}]`);
    });

    test('a long error message is truncated', async () => {
        const reply = await runJs('throw new Error("e".repeat(1e6))');
        assert.match(reply.error, /^Error: e+\n.*\ne+\n {4}at snippet/);
    });

    test('excessive output terminates the run, and the error names the limit', async () => {
        for (const [flood, limit] of [
            ['for (;;) console.log("x".repeat(1e5))', /limit of 32 MiB/],
            ['console.log("x".repeat(4e7))', /limit of 32 MiB/],
            ['return "x".repeat(4e7)', /limit of 32 MiB/],
            ['for (;;) console.log()', /limit of 250000 console calls/],
        ]) {
            const { stdout, error } = await runJs(`console.log("begun"); ${flood}`);
            assert.match(stdout, /^begun/);
            assert.match(error, limit);
        }
        await assertWorks();
    });
});

describe('workers', () => {
    test('48 concurrent calls each get their own result', async () => {
        const numbers = Array.from({ length: 48 }, (_, n) => n);
        const replies = await Promise.all(
            numbers.map((n) => runTs(`console.log(${n}); return ${n}`)),
        );
        assert.deepEqual(
            replies.map(({ stdout, result }) => [stdout, result]),
            numbers.map((n) => [`${n}`, `${n}`]),
        );
    });

    test('waiting calls do not block other calls', async (t) => {
        const run = await startLongTimeoutRunner(t);
        const barrier = await startIsolateBarrier(t, 5);
        const replies = await Promise.all(
            [1, 2, 3, 4, 5].map(() => run(`${barrier.makeWaitStatement()} return 1`)),
        );
        assert.deepEqual(new Set(replies.map(({ result }) => result)), new Set(['1']));
    });

    test('calls beyond the worker limit are queued', async (t) => {
        const manager = await startManager(t, { user, env: { SANDPIT_ISOLATE_WORKERS: '1' } });
        const run = createIsolateTools(manager).runJs;
        const busy = 'for (const end = Date.now() + 100; Date.now() < end; ); return 1';
        const replies = await Promise.all([run(busy), run(busy), run(busy)]);
        assert.deepEqual(new Set(replies.map(({ result }) => result)), new Set(['1']));
        assert.equal((await manager.listContainers('worker')).length, 1);
    });

    test('a lost worker is replaced, whether idle or busy', async (t) => {
        const manager = await startManager(t, {
            user,
            env: { ...env, SANDPIT_ISOLATE_WORKERS: '1' },
        });
        const run = createIsolateTools(manager).runJs;
        async function removeWorker() {
            const [{ name }] = await manager.listContainers('worker');
            await runDocker('rm', '-f', name);
        }

        await assertWorks(run);
        await removeWorker();
        await assertWorks(run);

        const started = await startBarrier(t, 2);
        const call = run(`console.log("begun"); ${started.waitStatement} for (;;);`);
        await fetch(started.url);
        await removeWorker();
        const { stdout, error } = await call;
        assert.equal(stdout, 'begun');
        assert.match(error, /worker/);
        assert.equal(started.requests.length, 2, 'the script was run again');
        await assertWorks(run);
    });

    test('an image whose Node is too old is reported with the setting', async (t) => {
        const manager = await startManager(t, {
            user,
            env: { SANDPIT_ISOLATE_IMAGE: images.node18 },
        });
        (await manager.call('run_javascript', { code: '' })).assertFailed(
            /SANDPIT_ISOLATE_IMAGE/,
            /Node 26 or later/,
        );
    });
});
