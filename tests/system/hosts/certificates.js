import { mkdirSync } from 'node:fs';
import { join } from 'node:path';

import { execFileAsync } from '../../harness/docker.js';
import { createTempDir } from '../../harness/index.js';

const REQUEST_ARGS = 'req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256'.split(
    ' ',
);

/**
 * Creates a CA. Returns two directories in Docker's layout: `server`, for 127.0.0.1, and `client`.
 */
export async function createCertificates(scope) {
    const cwd = createTempDir(scope);
    const createCertificate = (name, ...extraArgs) =>
        execFileAsync('openssl', [...REQUEST_ARGS, '-subj', `/CN=${name}`, ...extraArgs], { cwd });
    await createCertificate('ca', '-keyout', 'ca.key', '-out', 'ca.pem');

    const directories = {};
    for (const side of ['server', 'client']) {
        mkdirSync((directories[side] = join(cwd, side)));
        await createCertificate(
            side,
            ...`-CA ca.pem -CAkey ca.key -keyout ${side}/key.pem -out ${side}/cert.pem`.split(' '),
            ...['-addext', 'basicConstraints=CA:FALSE', '-addext', `extendedKeyUsage=${side}Auth`],
            ...['-addext', 'subjectAltName=IP:127.0.0.1'],
        );
        await execFileAsync('cp', ['ca.pem', side], { cwd });
    }
    return directories;
}
