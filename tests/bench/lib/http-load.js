// Measures an HTTP server, and prints the samples as JSON. It is a separate program so that it can
// run inside a network namespace.

import { once } from 'node:events';
import http from 'node:http';
import { finished } from 'node:stream/promises';

import { collectSamples, measureDuration, measureSequentialCalls } from './measure.js';

const CONNECTIONS = 200;
const MEGABYTES = 200;
const url = process.argv[2];

async function sendRequest(path, agent) {
    const [response] = await once(http.get(url + path, { agent }), 'response');
    await finished(response.resume());
}

const agent = new http.Agent({ keepAlive: true });
const sendPing = () => sendRequest('/0', agent);
const sendBurst = () => Promise.all(Array.from({ length: CONNECTIONS }, sendPing));

await measureSequentialCalls(2000, sendPing);
const samples = {
    request: await measureSequentialCalls(2000, sendPing),
    connection: await measureSequentialCalls(300, () => sendRequest('/0', false)),
    download: await collectSamples(
        5,
        async () =>
            (MEGABYTES * 1000) / (await measureDuration(() => sendRequest(`/${MEGABYTES}`))),
    ),
    opening: [await measureDuration(sendBurst)],
    burst: await measureSequentialCalls(20, sendBurst),
};
agent.destroy();
console.log(JSON.stringify(samples));
