// The phases of a call in which a fault can be injected. Each takes a fixture, and returns:
//
// - `call()`: makes the call. It resolves on a correct reply, and throws a CallError on an error
// reply. - `reached`: resolves to `{ container, release }` when the first call is blocked in that
// phase. - `check(callCount)`: optional; asserts the side effects of that many calls.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { createTempTree } from '../../harness/cli.js';
import { serveHttp } from '../../harness/index.js';
import { PAYLOAD, PAYLOAD_TEXT } from './fixture.js';

/** An error that the caller received. */
export class CallError extends Error {}

const waitForReply = (call) => call.catch((error) => Promise.reject(new CallError(error.message)));

async function waitForSuccess(call) {
    const reply = await waitForReply(call);
    if (!reply.isError) return reply;
    assert.doesNotMatch(reply.text, /"exitCode": ?0|the package is corrupt/);
    throw new CallError(reply.cause ?? reply.text);
}

const makeSimpleCall = (fixture) => async () =>
    assert.equal((await waitForSuccess(fixture.sandpit.run('console.log(6 * 7)'))).json, 42);

const blockCreate = (fixture) => ({
    reached: fixture.proxy.hold('answer', /containers\/create/),
    call: makeSimpleCall(fixture),
});

const blockStart = (fixture) => ({
    reached: fixture.proxy.hold('fromContainer', /^(?!HTTP)/),
    call: makeSimpleCall(fixture),
});

function blockInstall(fixture) {
    const { promise: reached, resolve } = Promise.withResolvers();
    fixture.registry.interceptDownload = async (response, tarball) => {
        fixture.registry.interceptDownload = undefined;
        response.writeHead(200, { 'content-length': tarball.length });
        response.write(tarball.subarray(0, 1000));
        const [container] = await fixture.listContainers('install');
        resolve({ container, release: () => response.end(tarball.subarray(1000)) });
    };
    return { reached, call: () => waitForSuccess(fixture.loadPayload()) };
}

const blockPublish = (fixture) => ({
    reached: fixture.proxy.hold('toContainer', PAYLOAD.pattern),
    call: () => waitForSuccess(fixture.loadPayload()),
});

/** A server counts each start of the script, and blocks the first. */
const blockRun = (getRunner, role) => async (fixture) => {
    const { promise: reached, resolve } = Promise.withResolvers();
    const recordingServer = await serveHttp(fixture.t, async (request, response) => {
        if (recordingServer.requests.length > 1) return response.end('go');
        const [container] = await fixture.listContainers(role);
        resolve({ container, release: () => response.end('go') });
    });
    const code = `console.log(await (await fetch('${recordingServer.sandboxUrl}')).text())`;
    async function call() {
        const reply = await waitForSuccess(getRunner(fixture).run(code, { timeoutMs: 100_000 }));
        assert.equal(reply.stdout, 'go\n');
    }
    const check = (callCount) =>
        assert.equal(recordingServer.requests.length, callCount, 'each call ran once');
    return { reached, call, check };
};

async function blockCollect(fixture) {
    const recordingServer = await serveHttp(fixture.t, (request, response) => response.end());
    const code = `await fetch('${recordingServer.sandboxUrl}');
        (await import('fs')).writeFileSync('out.txt', '${PAYLOAD.chunk}'.repeat(${PAYLOAD.repeatCount}))`;
    async function call() {
        const reply = await waitForReply(fixture.sandpit.run(code));
        for (const { uri } of reply.files)
            assert.ok(`${await fixture.sandpit.readResource(uri)}` === PAYLOAD_TEXT);
        if (reply.isError) throw new CallError(reply.cause);
        assert.deepEqual(reply.changes, { 'out.txt': 'created' });
    }
    const check = (callCount) =>
        assert.equal(recordingServer.requests.length, callCount, 'each call ran once');
    return { reached: fixture.proxy.hold('fromContainer', PAYLOAD.pattern), call, check };
}

/**
 * Runs `sandpit cp` over an existing file, which must always be either the old or the complete new
 * version.
 */
const blockCopy = (direction) => async (fixture) => {
    const isUpload = direction === 'toContainer';
    const localPath = join(
        createTempTree(fixture.t, { file: isUpload ? PAYLOAD_TEXT : 'old' }),
        'file',
    );
    const fillCommand = `yes ${PAYLOAD.chunk} | tr -d '\\n' | head -c ${PAYLOAD_TEXT.length}`;
    await fixture.named.getOutput(`${isUpload ? 'printf old' : fillCommand} > file`);
    const operands = isUpload ? [localPath, 'persistent:file'] : ['persistent:file', localPath];
    const getFileSize = async () =>
        isUpload
            ? Number(await fixture.named.getOutput('wc -c < file'))
            : readFileSync(localPath).length;

    async function call() {
        const { status, stderr } = await fixture.cli.runCommand(['cp', ...operands]);
        if (status !== 0) throw new CallError(stderr);
        assert.equal(await getFileSize(), PAYLOAD_TEXT.length);
    }
    const blocked = fixture.proxy.hold(direction, PAYLOAD.pattern);
    const reached = blocked.then((hold) => ({ ...hold, container: fixture.namedId, byCli: true }));
    const check = async () =>
        assert.ok(
            [3, PAYLOAD_TEXT.length].includes(await getFileSize()),
            'the file is partly written',
        );
    return { reached, call, check };
};

export const phases = {
    create: blockCreate,
    start: blockStart,
    install: blockInstall,
    publish: blockPublish,
    run: blockRun((fixture) => fixture.sandpit, 'run'),
    'named run': blockRun((fixture) => fixture.named, 'named'),
    collect: blockCollect,
    'copy in': blockCopy('toContainer'),
    'copy out': blockCopy('fromContainer'),
};
