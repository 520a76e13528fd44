// A simulated host: a private engine in its own network namespace. Its only outbound connection is
// to the npm registry, which the test relays.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import http from 'node:http';
import net from 'node:net';
import { join } from 'node:path';

import { execFileAsync } from '../../harness/docker.js';
import { defer, images, runDocker } from '../../harness/index.js';
import { copyImageTo, startPrivateEngine } from '../../harness/private-engine.js';

export const MANAGER_IMAGE = 'sandpit-manager:test';

/**
 * The same on every host. It is not a loopback address, so that the host's containers can connect
 * too.
 */
const REGISTRY = { address: '10.213.1.1', port: 4873 };
const upstream = (await execFileAsync('npm', ['config', 'get', 'registry'])).stdout.trim();

async function relayToRegistry(request, response) {
    const url = upstream.replace(/\/$/, '') + request.url;
    const upstreamResponse = await fetch(url, { headers: { accept: request.headers.accept } });
    response.writeHead(upstreamResponse.status).end(await upstreamResponse.bytes());
}

export async function startSimulatedHost(scope) {
    const engine = await startPrivateEngine(scope);
    await copyImageTo(engine.host, MANAGER_IMAGE);
    const nsenterArgs = ['--net', `--target=${engine.getPid()}`];
    const runIp = (command) =>
        execFileAsync('nsenter', [...nsenterArgs, 'ip', ...command.split(' ')]);
    await runIp(`address add ${REGISTRY.address} dev lo`);

    const script = join(import.meta.dirname, 'netns-helper.js');
    const helper = spawn('nsenter', [...nsenterArgs, process.execPath, script], {
        stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
    });
    defer(scope, () => helper.kill());

    helper.send(REGISTRY.port);
    const [, listener] = await once(helper, 'message');
    const registry = http.createServer(relayToRegistry).listen(listener);
    defer(scope, () => registry.close().closeAllConnections());

    return {
        ...engine,
        runIp,
        socket: engine.host.replace('unix://', ''),
        runDocker: (...args) => runDocker('-H', engine.host, ...args),
        /** The environment that a manager on this host needs. */
        settings: {
            SANDPIT_IMAGE: images.node,
            npm_config_registry: `http://${REGISTRY.address}:${REGISTRY.port}`,
        },
        /** Returns a URL that forwards to `url` on this host's loopback. */
        async forwardUrl(url) {
            const outerServer = net.createServer();
            await once(outerServer.listen(0, '127.0.0.1'), 'listening');
            const hostname = url.startsWith('https:') ? 'localhost' : '127.0.0.1';
            const host = `${hostname}:${outerServer.address().port}`;
            helper.send(Number(new URL(url).port), outerServer);
            await once(helper, 'message');
            outerServer.close();
            return Object.assign(new URL(url), { host }).href;
        },
    };
}
