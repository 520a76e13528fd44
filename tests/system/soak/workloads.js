// The workloads of the soak test. Each takes a client and a serial number, and compares the reply
// with an independently computed value. `count` is the number of calls in 30 minutes.

import assert from 'node:assert/strict';
import { createHash, randomBytes, randomInt } from 'node:crypto';

import { makeStdioEntry } from '../../e2e/codemode/servers.js';
import { createIsolateTools } from '../../harness/isolate.js';
import { getResourceBytes } from '../../harness/reply.js';

export const config = {
    mcpServers: { math: makeStdioEntry('math'), github: makeStdioEntry('github') },
};

const hashSha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');
const makeNonce = () => randomBytes(8).toString('hex');

/** Returns a random expression and its expected value as text. */
function makeChallenge() {
    const [seed, rounds] = [randomInt(1, 1e6), randomInt(1, 200)];
    let value = seed;
    for (let i = 0; i < rounds; i++) value = (value * 48271) % 2147483647;
    const code = `Array(${rounds}).fill(0).reduce((x) => (x * 48271) % 2147483647, ${seed})`;
    return { code, answer: `${value}` };
}

export async function runScript(runner) {
    const { code, answer: expected } = makeChallenge();
    assert.equal((await runner.run(`console.log(${code})`)).assertOk().stdout, `${expected}\n`);
}

export async function runSnippet(client, serial) {
    const { runJs, runTs } = createIsolateTools(client);
    const [{ code, answer: expected }, nonce] = [makeChallenge(), makeNonce()];
    const [run, type] = serial % 7 ? [runJs, ''] : [runTs, ': number'];
    const reply = await run(`console.log(globalThis.mark ??= '${nonce}');
        const value${type} = ${code}; return value`);
    assert.deepEqual([reply.error, reply.stdout, reply.result], [undefined, nonce, expected]);
}

async function runFailingScript(client) {
    const [nonce, status] = [makeNonce(), randomInt(2, 100)];
    const reply = await client.run(`console.log('${nonce}'); process.exit(${status})`);
    assert.deepEqual(
        [reply.assertFailed().stdout, reply.telemetry.exitCode],
        [`${nonce}\n`, status],
    );
}

async function runWithFiles(client) {
    const bytes = randomBytes(randomInt(1, 500_000));
    const code = `import fs from 'node:fs';
        fs.writeFileSync('files/out.bin', fs.readFileSync('in.bin').reverse());`;
    const input = { path: 'in.bin', content: bytes.toString('base64'), encoding: 'base64' };
    const reply = (await client.run(code, { files: [input] })).assertOk();

    assert.deepEqual(reply.changes, { 'out.bin': 'created' });
    const [file, expected] = [reply.getFile('out.bin'), hashSha256(bytes.reverse())];
    assert.equal(hashSha256(await client.readResource(file.uri)), expected);
    if (file.type !== 'resource_link') assert.equal(hashSha256(getResourceBytes(file)), expected);
}

/** Early calls install a new set, and later ones link it. */
async function runWithDependencies(client, serial) {
    const versions = [`2.1.${serial % 3}`, `${3 + (serial % 5)}.0.0`];
    const code = `const require = (await import('node:module')).createRequire(import.meta.url);
        const version = (name) => require(name + '/package.json').version;
        console.log(JSON.stringify([version('ms'), version('is-number'), require('ms')('${serial}s')]));`;
    const dependencies = [`ms@${versions[0]}`, `is-number@${versions[1]}`];
    const reply = await client.run(code, { dependencies });
    assert.deepEqual(reply.assertOk().json, [...versions, serial * 1000]);
}

/** Runs in the client's long-lived sandbox. */
async function runCommand({ sandbox }, serial) {
    if (serial % 3 === 0) return runScript(sandbox);
    const nonce = makeNonce();
    const commands = [`printf ${nonce} > ${nonce}`, `sha256sum < ${nonce}`, `rm ${nonce}`];
    assert.equal(await sandbox.getOutput(commands), `${hashSha256(nonce)}  -`);
}

async function runService(client, serial) {
    const nonce = makeNonce();
    const sandbox = await client.createSandbox(serial % 3 ? {} : { name: `soak-${nonce}` });
    await sandbox.getOutput(`printf ${nonce} > mark`);
    const code = `import { readFileSync } from 'node:fs';
        (await import('node:http'))
            .createServer((request, response) => response.end(readFileSync('mark') + request.url))
            .listen(3000);`;
    const [url] = (await sandbox.run(code, { listenOnPort: 3000 }))
        .assertOk()
        .stdout.match(/http:\S*[\w-]/);
    for (let i = 0; i < 10; i++) {
        const response = await fetch(`${url}/${i}`, { headers: { connection: 'close' } });
        assert.equal(await response.text(), `${nonce}/${i}`);
    }
    (await sandbox.stop()).assertOk();
}

const getResult = async (call) => (await call).assertOk().result.structuredContent;

async function runToolCalls(client) {
    const data = { a: randomInt(1e4), b: randomInt(1e4) };
    const source = `const { sum } = await mathAdd({ a: data.a, b: data.b });
        return (await mathAdd({ a: sum, b: ${data.a} })).sum`;
    const { value, calls } = await getResult(client.call('run', { script: source, data }));
    assert.deepEqual([value, calls.length], [2 * data.a + data.b, 2]);
}

async function runApproval(client, serial) {
    const [args, approve] = [{ owner: 'soak', repo: 'soak', title: makeNonce() }, serial % 3 > 0];
    const source = `return tools.github.issues.create(${JSON.stringify(args)}).catch((e) => e.name)`;
    const { paused } = await getResult(client.call('run', { script: source }));
    assert.deepEqual(paused.args, args);
    const { executionId } = paused;
    const { value, calls } = await getResult(client.call('resume', { executionId, approve }));
    assert.deepEqual([value, calls.length], approve ? [args, 1] : ['ApprovalDeniedError', 0]);
}

const makeEndlessScript = (nonce) => `console.log('${nonce}'); setInterval(() => {}, 1000)`;

async function runUntilTimeout(client, serial) {
    const nonce = makeNonce();
    const reply = await (serial % 3 ? client : client.sandbox).run(makeEndlessScript(nonce), {
        timeoutMs: 3000,
    });
    assert.equal(reply.assertFailed(/ETIMEDOUT/).stdout, `${nonce}\n`);
}

/** Cancels a call at a random time. The final leak check detects incomplete cleanup. */
async function cancelCall(startCall) {
    const signal = AbortSignal.timeout(randomInt(1, 300));
    await assert.rejects(startCall({ signal }), () => signal.aborted);
}

const cancelScript = (client, serial) =>
    cancelCall((options) =>
        (serial % 3 ? client : client.sandbox).run(makeEndlessScript(''), {}, options),
    );

const cancelSnippet = (client) =>
    cancelCall((options) => client.call('run_javascript', { code: 'for (;;);' }, options));

export const workloads = [
    { name: 'container: script', count: 3800, run: runScript },
    { name: 'container: failure', count: 200, run: runFailingScript },
    { name: 'container: files', count: 500, run: runWithFiles },
    { name: 'container: dependencies', count: 500, run: runWithDependencies },
    { name: 'container: time limit', count: 100, run: runUntilTimeout },
    { name: 'container: cancelled', count: 100, run: cancelScript },
    { name: 'sandbox: command or script', count: 1500, run: runCommand },
    { name: 'sandbox: service, start to stop', count: 100, run: runService },
    { name: 'isolate: snippet', count: 100_000, run: runSnippet },
    // Cancellation replaces the worker, which would hide a leak, so only one client runs this.
    { name: 'isolate: cancelled', count: 60, run: cancelSnippet, lastClientOnly: true },
    { name: 'code mode: tool calls', count: 1500, run: runToolCalls },
    { name: 'code mode: approval', count: 500, run: runApproval },
];
