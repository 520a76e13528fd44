// A private npm registry, for tests that require a token, count downloads, or need a package with a
// specific install script.

import { execFileSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { createTempDir } from './scope.js';
import { serveHttp } from './servers.js';

function packRelease(scope, { files, ...manifest }) {
    const dir = createTempDir(scope);
    const entries = {
        'package.json': JSON.stringify(manifest),
        'index.js': `module.exports = '${manifest.name}@${manifest.version}';`,
        ...files,
    };
    mkdirSync(join(dir, 'package'));
    for (const [name, text] of Object.entries(entries)) {
        writeFileSync(join(dir, 'package', name), text);
    }
    // Reproducible, so that two registries agree on a release's integrity hash.
    const args = ['-C', dir, '--mtime=@0', '--sort=name', '-cz', 'package'];
    const tarball = execFileSync('tar', args, { maxBuffer: 64 << 20 });
    return { manifest, tarball, path: `/${manifest.name}/-/${manifest.version}.tgz` };
}

function buildPackument(releases, origin) {
    const versions = releases.map(({ manifest, tarball, path }) => ({
        ...manifest,
        hasInstallScript: manifest.scripts && true,
        dist: {
            tarball: origin + path,
            integrity: `sha512-${createHash('sha512').update(tarball).digest('base64')}`,
        },
    }));
    const { name, description, readme, version } = versions.at(-1);
    return {
        name,
        description,
        readme,
        'dist-tags': { latest: version },
        versions: Object.fromEntries(versions.map((manifest) => [manifest.version, manifest])),
    };
}

/**
 * Returns a request handler that serves `packages`: manifests, oldest first, each with optional
 * `files`. A package exports `name@version` unless it has its own index.js.
 *
 * - `token`: the bearer token that every request must have
 * - `search`: false disables the search endpoint
 */
export function createRegistryHandler(scope, packages, { token, search = true } = {}) {
    const releases = packages.map((manifest) =>
        packRelease(scope, { version: '1.0.0', ...manifest }),
    );

    function findResource(url) {
        const path = decodeURIComponent(url.pathname);
        if (path === '/-/v1/search' && search) {
            const [term] = url.searchParams.get('text').split(' ');
            const found = releases.filter(({ manifest }) => manifest.name.includes(term));
            const objects = found.map(({ manifest: { name, version, description } }) => ({
                package: { name, version, description },
            }));
            return { objects, total: objects.length };
        }
        const [, name, tag] = path.match(/^\/((?:@[^/]+\/)?[^/]*)(?:\/(.*))?$/);
        const packageReleases = releases.filter(({ manifest }) => manifest.name === name);
        if (packageReleases.length === 0) return undefined;
        const packument = buildPackument(packageReleases, url.origin);
        if (!tag) return packument;
        const download = packageReleases.find((release) => release.path === path);
        return download?.tarball ?? packument.versions[packument['dist-tags'][tag] ?? tag];
    }

    return (request, response) => {
        const sendJson = (status, body) =>
            response
                .writeHead(status, { 'content-type': 'application/json' })
                .end(JSON.stringify(body));
        if (token && request.headers.authorization !== `Bearer ${token}`) {
            return sendJson(401, { error: 'Unauthorized' });
        }
        const origin = `${request.socket.encrypted ? 'https' : 'http'}://${request.headers.host}`;
        const found = findResource(new URL(request.url, origin));
        if (Buffer.isBuffer(found)) return response.end(found);
        return found ? sendJson(200, found) : sendJson(404, { error: 'Not found' });
    };
}

/** Serves `createRegistryHandler` on loopback. `env` configures a manager to use the registry. */
export async function startNpmRegistry(scope, packages, options) {
    const server = await serveHttp(scope, createRegistryHandler(scope, packages, options));
    return { ...server, env: { npm_config_registry: `${server.url}/` } };
}
