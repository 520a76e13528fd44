// The helpers that most suites need. A typical suite:
//
//     const sandpit = await startManager(fileScope);
//
//     test('a script prints to stdout', async () => {
//         const reply = await sandpit.run('console.log(1 + 1)');
//         assert.equal(reply.assertOk().stdout, '2\n');
//     });
//
// A function that needs cleanup takes a scope as its first argument: a test's `t`, or `fileScope`.
// The engine may be shared, so a test inspects only containers that have its own labels.

export {
    containerExists,
    images,
    inspectContainer,
    runDocker,
    waitForContainerRemoval,
} from './docker.js';
export { clients, startManager } from './manager.js';
export { startRawSession } from './raw.js';
export { createTempDir, defer, fileScope, makeUniqueName, waitUntil } from './scope.js';
export { startServer } from './serve.js';
export { reserveFreePort, serveHttp, startBarrier, startListening } from './servers.js';
export { binary, createUser } from './user.js';
