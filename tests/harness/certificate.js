import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { execFileAsync } from './docker.js';
import { createTempDir } from './scope.js';

/** Returns `key` and `cert` for an HTTPS server, and the `path` for NODE_EXTRA_CA_CERTS. */
export async function createSelfSignedCertificate(scope, hostname) {
    const dir = createTempDir(scope);
    const [keyPath, path] = [join(dir, 'key.pem'), join(dir, 'cert.pem')];
    await execFileAsync('openssl', [
        ...'req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256'.split(' '),
        ...['-subj', `/CN=${hostname}`, '-addext', `subjectAltName=DNS:${hostname}`],
        ...['-keyout', keyPath, '-out', path],
    ]);
    return { key: readFileSync(keyPath), cert: readFileSync(path), path };
}
