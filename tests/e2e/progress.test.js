// A call that produces no output still reports progress, so that its client does not time out.

import assert from 'node:assert/strict';
import { describe, test } from 'node:test';

import { fileScope, startBarrier, startManager, startServer } from '../harness/index.js';

const env = { SANDPIT_ALLOW: 'host.docker.internal:*' };
const sandpit = await startManager(fileScope, { env });
const server = await startServer(fileScope, { tokens: ['a'], env });

/** Holds the call that `startCall(barrier, options)` starts until it has sent two heartbeats. */
async function assertSendsHeartbeats(t, startCall) {
    const barrier = await startBarrier(t, 2);
    const values = [];
    const onprogress = ({ progress, message }) => {
        if (/^Still running after \d+ s$/.test(message) && values.push(progress) === 2)
            fetch(barrier.url);
    };
    (await startCall(barrier, { onprogress })).assertOk();
    assert.ok(values[1] > values[0], `the progress values are ${values}`);
}

describe('a silent call sends heartbeats', { concurrency: true }, () => {
    test('over stdio', (t) =>
        assertSendsHeartbeats(t, (barrier, options) =>
            sandpit.run(barrier.waitStatement, {}, options),
        ));

    test('over HTTP', async (t) => {
        const client = await server.connect('a');
        await assertSendsHeartbeats(t, (barrier, options) =>
            client.run(barrier.waitStatement, {}, options),
        );
    });
});
