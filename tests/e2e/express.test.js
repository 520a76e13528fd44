// A complete workflow: build a small Express project, test it, serve it, and reopen it from another
// manager.

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';

import WebSocket from 'ws';

import { createUser, makeUniqueName, reserveFreePort, startManager } from '../harness/index.js';

const APP = `
import express from 'express';
export const app = express();
app.get('/sum', ({ query }, response) => response.json({ sum: query.a + query.b }));
`;

const SUITE = `
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { app } from './app.js';

test('adds numbers', async (t) => {
    const server = app.listen(0);
    t.after(() => server.close());
    await once(server, 'listening');
    const response = await fetch('http://127.0.0.1:' + server.address().port + '/sum?a=1&b=2');
    assert.deepEqual(await response.json(), { sum: 3 });
});
`;

const makeServerScript = (port, greeting) => `
import { WebSocketServer } from 'ws';
import { app } from './app.js';
new WebSocketServer({ server: app.listen(${port}) }).on('connection', (socket) => {
    socket.on('message', (name) => socket.send('${greeting}, ' + name));
});
`;

const makeWriteCommand = (path, text) => `cat > ${path} <<'END'\n${text}\nEND`;

async function assertServes(url, greeting) {
    const response = await fetch(`${url}/sum?a=20&b=22`, { headers: { connection: 'close' } });
    assert.deepEqual(await response.json(), { sum: 42 });

    const socket = new WebSocket(url.replace('http', 'ws'));
    await once(socket, 'open');
    socket.send('Ada');
    const [message] = await once(socket, 'message');
    socket.terminate();
    assert.equal(String(message), `${greeting}, Ada`);
}

test('an Express project is built, tested, served and reopened', async (t) => {
    const user = createUser(t);
    const name = makeUniqueName('shop');
    const listenOnPort = await reserveFreePort();

    const firstManager = await startManager(t, { user, revision: 'legacy' });
    let sandbox = await firstManager.createSandbox({ name });
    await sandbox.getOutput(['npm init -y', 'npm pkg set type=module scripts.test="node --test"']);
    await sandbox.getOutput('npm install express@5 ws@8');
    await sandbox.getOutput([
        makeWriteCommand('app.js', APP),
        makeWriteCommand('app.test.js', SUITE),
    ]);

    assert.match(
        (await sandbox.exec('npm test')).assertFailed().texts[0],
        /adds numbers[^]*fail 1/,
    );
    await sandbox.getOutput(`sed -i 's/query.a + query.b/+query.a + +query.b/' app.js`);
    assert.match(await sandbox.getOutput('npm test'), /pass 1/);

    for (const greeting of ['Hello', 'Welcome']) {
        const reply = await sandbox.run(makeServerScript(listenOnPort, greeting), { listenOnPort });
        await assertServes(reply.assertOk().url, greeting);
    }
    await firstManager.close();

    const secondManager = await startManager(t, { user, revision: 'modern' });
    sandbox = secondManager.getSandbox(name);
    assert.match(await sandbox.getOutput('npm test'), /pass 1/);
    const commands = [
        makeWriteCommand('server.js', makeServerScript(listenOnPort, 'Again')),
        'npm start',
    ];
    await assertServes((await sandbox.exec(commands, { listenOnPort })).assertOk().url, 'Again');
    (await sandbox.stop()).assertOk();
});
