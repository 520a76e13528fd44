import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';

import { startServer, waitUntil } from '../../../harness/index.js';
import { buildModernRequest, getTokenSecret } from '../../../harness/serve.js';
import { formatRequestHead, openRawConnection } from '../../../harness/wire.js';
import {
    assertTakesAtLeast,
    deferToSuite,
    defineQuickCheck,
    defineSlowCheck,
    defineTimeoutCheck,
    makeArray,
    MiB,
} from '../table.js';

const deferToInputSuite = (title) => deferToSuite('e2e/serve-input', title);
const NO_POOL = { SANDPIT_POOL_SIZE: '0' };

const formatPostHead = ({ headers, body }, length = body.length) =>
    formatRequestHead('POST /mcp', {
        authorization: `Bearer ${getTokenSecret('a')}`,
        'content-type': 'application/json',
        'content-length': length,
        ...headers,
    });

export default {
    "A request's headers": deferToInputSuite('with oversized headers'),
    'Lines of headers': deferToInputSuite('with too many headers'),
    'Time for the headers': deferToInputSuite('whose headers stall'),
    'Inactivity in a request body': deferToInputSuite('whose body stalls'),
    'A reply that is not read': defineTimeoutCheck(async (limit, fixture) => {
        const server = await fixture.startServer();
        const code = `import fs from 'node:fs'; fs.writeFileSync('f', Buffer.alloc(${4 * MiB}))`;
        const readRequest = buildModernRequest('resources/read', {
            uri: (await server.a.run(code)).assertOk().getFile('f').uri,
        });
        const socket = (await openRawConnection(fixture.t, server.url)).pause();
        const baselineCount = await server.readGauge('requests');
        const countOpenRequests = async () => (await server.readGauge('requests')) - baselineCount;
        await assertTakesAtLeast(limit, async () => {
            socket.write((formatPostHead(readRequest) + readRequest.body).repeat(20));
            await waitUntil('a reply is blocked', countOpenRequests);
            while (await countOpenRequests()) await sleep(500);
        });
        await socket.resume().ended;
        assert.ok(socket.received.length < 20 * 4 * MiB);
    }),
    'An idle connection': defineTimeoutCheck(async (limit, fixture) => {
        const socket = await openRawConnection(fixture.t, (await fixture.startServer(NO_POOL)).url);
        await assertTakesAtLeast(limit, () => {
            socket.write(formatRequestHead('GET /healthz', {}));
            return socket.ended;
        });
        assert.match(socket.received, /^HTTP\/1.1 200/);
    }),
    Connections: deferToInputSuite('nor unauthenticated clients the connections'),
    'Open requests': deferToInputSuite('cannot exhaust the requests'),
    'Messages in a batch': deferToInputSuite('batch size'),
    'Values in a message': deferToInputSuite('too many JSON values'),
    'Buffered messages, with 128 bytes for each value': defineSlowCheck(async (limit, fixture) => {
        const server = await fixture.startServer(NO_POOL);
        const discover = buildModernRequest('server/discover');
        const sockets = await Promise.all(
            makeArray(5, () => openRawConnection(fixture.t, server.url)),
        );
        const unfinished = Buffer.alloc(limit / 8, ' ');
        for (const socket of sockets) {
            socket.write(formatPostHead(discover, unfinished.length + 1));
            socket.write(unfinished);
        }
        await waitUntil('one request is rejected', () =>
            sockets.some(({ received }) => /^HTTP\/1.1 429/.test(received)),
        );
        assert.equal((await server.post('b', discover)).status, 200);
    }),
    'Ended legacy sessions of a token': deferToSuite('e2e/eviction', 'the oldest ended session'),
    "A token's name": defineQuickCheck((limit, { t }) =>
        assert.rejects(
            startServer(t, { tokens: ['n'.repeat(limit + 1)] }),
            RegExp(`up to ${limit} letters`),
        ),
    ),
    'Inactivity of a node': deferToSuite('e2e/serve-nodes', 'a lost node fails only its own'),
    'Log lines about rejections, each second': defineQuickCheck(async (limit, fixture) => {
        const server = await fixture.startServer(NO_POOL);
        await waitUntil('some log lines are omitted', async () => {
            await Promise.all(
                makeArray(3 * limit, () => server.fetch('unknown-token', '/metrics')),
            );
            return server.log.some(({ leftOut }) => leftOut > 0);
        });
    }),
    'Log that is not being read': defineSlowCheck(async (limit, fixture) => {
        const server = await fixture.startServer(NO_POOL);
        const dependencies = makeArray(50, (n) => ({ name: `${n}`.padEnd(300, '!') }));
        const sendCall = () => server.a.call('get_dependency_types', { dependencies });
        await sendCall();
        await server.waitForLog({ tool: 'get_dependency_types' });
        const count = (2 * limit) / JSON.stringify(server.log.at(-1)).length;

        server.child.stderr.pause();
        for (let n = 0; n < count; n += 50) await Promise.all(makeArray(50, sendCall));
        server.child.stderr.resume();
        await waitUntil('the omitted lines are counted', async () => {
            await sendCall();
            return server.log.some(({ leftOut }) => leftOut > 0);
        });
    }),
};
