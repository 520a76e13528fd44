// Compares HTTP through an exposed port with `docker run -p`. That needs a bridge, so the baseline
// has a private engine, and its client joins that engine's network namespace.

import { once } from 'node:events';
import net from 'node:net';
import { join } from 'node:path';

import { execFileAsync } from '../harness/docker.js';
import { defer, images, runDocker, startManager, waitUntil } from '../harness/index.js';
import { startPrivateEngine } from '../harness/private-engine.js';
import { measureAtInterval, withScope } from './lib/measure.js';
import { requireAtLeast, requireMaxOverhead } from './lib/table.js';

const PORT = 3000;

/** GET /N responds with N megabytes. */
const SERVER = `
    import { createServer } from 'node:http';
    import { Readable } from 'node:stream';
    const megabyte = Buffer.alloc(1e6);
    createServer(({ url }, response) => {
        const count = Number(url.slice(1));
        if (count === 0) response.end('ok');
        else Readable.from(Array(count).fill(megabyte)).pipe(response);
    }).listen(${PORT}, () => console.log('listening'));
`;

async function runHttpLoad(url, ...wrapper) {
    const program = join(import.meta.dirname, 'lib/http-load.js');
    const [command, ...args] = [...wrapper, process.execPath, program, url];
    return JSON.parse((await execFileAsync(command, args)).stdout);
}

async function measurePublishedPort(scope) {
    const engine = await startPrivateEngine(scope);
    const runOnEngine = (...args) => runDocker('-H', engine.host, ...args);
    // The same limits as a sandbox, so that only the ingress path differs.
    const options = ['--init', '--cpus=1', '--memory=512m', `--publish=127.0.0.1:${PORT}:${PORT}`];
    const command = ['node', '--input-type=module', '--eval', SERVER];
    const id = await runOnEngine('run', '-d', ...options, images.node, ...command);
    await waitUntil('the server listens', () => runOnEngine('logs', id));

    const sudo = process.getuid() === 0 ? [] : ['sudo', '--preserve-env=SAMPLES'];
    return runHttpLoad(
        `http://127.0.0.1:${PORT}`,
        ...sudo,
        'nsenter',
        '--net',
        `--target=${engine.getPid()}`,
    );
}

export default async function (bench) {
    const baselineSamples = await withScope(measurePublishedPort);
    const sandbox = await (await startManager(bench)).createSandbox();
    const { url } = (await sandbox.run(SERVER, { listenOnPort: PORT })).assertOk();
    const sandpitSamples = await runHttpLoad(url);

    const reportSamples = (label, key, options) =>
        bench.report(label, {
            sandpit: sandpitSamples[key],
            baseline: baselineSamples[key],
            ...options,
        });
    reportSamples('a request on an open connection', 'request', {
        target: requireMaxOverhead(0.5),
    });
    reportSamples('a request on a new connection', 'connection');
    reportSamples('download', 'download', { unit: 'MB/s', target: requireAtLeast(100) });
    reportSamples('200 connections: open, and a request on each', 'opening');
    reportSamples('200 connections: another request on each', 'burst');

    const callEcho = (n) => sandbox.getOutput(`echo ${n}`);
    const baseline = await measureAtInterval(15, callEcho);
    const stalled = net.connect(new URL(url).port, '127.0.0.1');
    defer(bench, () => stalled.destroy());
    stalled.write('GET /1000 HTTP/1.1\r\nHost: sandbox\r\n\r\n');
    await once(stalled, 'readable');
    bench.report('sandbox_exec during a stalled download, against none', {
        baseline,
        sandpit: await measureAtInterval(15, callEcho),
    });
}
