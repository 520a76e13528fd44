// Queries the engine through the Docker CLI, which shares no code with Sandpit.

import { execFile } from 'node:child_process';
import { promisify } from 'node:util';

import { waitUntil } from './scope.js';

export const execFileAsync = promisify(execFile);

export const images = {
    node: process.env.SANDPIT_IMAGE ?? 'node:lts-slim',
    node18: process.env.SANDPIT_TEST_NODE18_IMAGE ?? 'node:18-slim',
    noNode: process.env.SANDPIT_TEST_NO_NODE_IMAGE ?? 'debian:bookworm-slim',
};

export async function runDocker(...args) {
    const { stdout } = await execFileAsync('docker', args, { maxBuffer: 64 << 20 });
    return stdout.trim();
}

export const engineHost = await runDocker('context', 'inspect', '-f', '{{.Endpoints.docker.Host}}');

export const inspectContainer = async (name) => JSON.parse(await runDocker('inspect', name))[0];

export const containerExists = async (name) =>
    (await runDocker('ps', '-aq', '-f', `name=^${name}$`)) !== '';

export const waitForContainerRemoval = (name) =>
    waitUntil(`container ${name} is removed`, async () => !(await containerExists(name)));

/** Lists the running and stopped containers that have `label`, as `{ name, role, owner }`. */
export async function listContainersByLabel(label, host = engineHost) {
    const format = '{{.ID}} {{.Names}} {{.Label "sandpit.role"}} {{.Label "sandpit.owner"}}';
    const filter = `--filter=label=${label}`;
    const table = await runDocker('-H', host, 'ps', '-a', filter, '--format', format);
    const rows = table.split('\n').map((row) => row.split(' '));
    // After a kill and a restart, Docker 20.10 may still list a removed container, without a name.
    return rows.filter(([, name]) => name).map(([, name, role, owner]) => ({ name, role, owner }));
}
