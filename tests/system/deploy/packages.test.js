// Each installation method must run the main job outside the repository.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { basename, join, relative } from 'node:path';
import { before, describe, test } from 'node:test';

import { engineHost, execFileAsync } from '../../harness/docker.js';
import {
    binary,
    createTempDir,
    createUser,
    defer,
    fileScope,
    images,
    inspectContainer,
    makeUniqueName,
    reserveFreePort,
    runDocker,
    startManager,
    waitUntil,
} from '../../harness/index.js';
import { connectHttp } from '../../harness/serve.js';
import { repositoryRoot, runMainJob } from './smoke.js';

const getOutput = async (command, ...args) => (await execFileAsync(command, args)).stdout.trim();
const version = (await getOutput(binary, '--version')).split(' ')[1];
const architecture = await getOutput('dpkg', '--print-architecture');
const deb = join(repositoryRoot, `build/sandpit_${version}_${architecture}.deb`);
const tarball = join(repositoryRoot, `build/sandpit-mcp-${version}.tgz`);
const socket = engineHost.replace('unix://', '');

/** The settings that a container needs to use this machine's engine and npm registry. */
const caBundle = process.env.NODE_EXTRA_CA_CERTS;
const settings = [
    `SANDPIT_IMAGE=${images.node}`,
    `npm_config_registry=${await getOutput('npm', 'config', 'get', 'registry')}`,
    ...(caBundle ? ['NODE_EXTRA_CA_CERTS=/ca-bundle.pem'] : []),
];

/**
 * Starts a container that simulates a new machine, with `files` copied to its root. Returns its
 * name.
 */
async function startContainer(scope, image, files) {
    const name = makeUniqueName('sandpit-machine');
    await runDocker(
        ...['run', '--detach', '--init', '--name', name, '--network', 'host'],
        ...['-v', `${socket}:/var/run/docker.sock`],
        ...(caBundle ? ['-v', `${caBundle}:/ca-bundle.pem:ro`] : []),
        ...[image, 'sleep', '3000'],
    );
    defer(scope, () => runDocker('rm', '--force', name));
    for (const path of files) await runDocker('cp', path, `${name}:/`);
    return name;
}

/**
 * Sets `user.owner` from a sandbox's label. The harness finds it by the manager's pid, which
 * differs inside a container.
 */
async function recordOwner(user, caller) {
    const { id } = await caller.createSandbox();
    user.owner = (await inspectContainer(id)).Config.Labels['sandpit.owner'];
}

test('make install and make uninstall', async (t) => {
    const root = join(createTempDir(t), 'staging area');
    const runMake = (goal) =>
        getOutput('make', '-C', repositoryRoot, goal, `DESTDIR=${root}`, 'PREFIX=/opt/s');
    const listInstalledFiles = () =>
        readdirSync(root, { recursive: true, withFileTypes: true })
            .filter((entry) => entry.isFile())
            .map((entry) => relative(join(root, 'opt/s'), join(entry.parentPath, entry.name)));

    await runMake('install');
    const expectedPrefixes = {
        'share/bash-completion/completions/sandpit': '_sandpit_words',
        'share/fish/vendor_completions.d/sandpit.fish': 'complete -c sandpit',
        'share/man/man1/sandpit.1': '.TH SANDPIT',
        'share/zsh/site-functions/_sandpit': '#compdef sandpit',
    };
    assert.deepEqual(listInstalledFiles().sort(), [
        'bin/sandpit',
        ...Object.keys(expectedPrefixes),
    ]);
    for (const [path, expectedPrefix] of Object.entries(expectedPrefixes))
        assert.ok(readFileSync(join(root, 'opt/s', path), 'utf8').startsWith(expectedPrefix), path);

    const sandpit = await startManager(t, { command: join(root, 'opt/s/bin/sandpit'), cwd: '/' });
    await runMainJob(sandpit);
    await sandpit.close();
    await runMake('uninstall');
    assert.deepEqual(listInstalledFiles(), []);
});

test('a clone', async (t) => {
    const clone = join(createTempDir(t), 'sandpit');
    await getOutput('git', 'clone', '--quiet', `file://${repositoryRoot}`, clone);
    await getOutput('make', '--silent', '-C', clone, `--jobs=${availableParallelism()}`);
    await runMainJob(await startManager(t, { command: join(clone, 'build/sandpit'), cwd: '/' }));
});

const prefix = createTempDir(fileScope);

describe('the npm package', () => {
    const launcher = join(prefix, 'bin/sandpit');
    before(() => getOutput('npm', 'install', '--global', '--offline', '--prefix', prefix, tarball));

    test('runs by npx, on a machine without its libraries', async (t) => {
        const user = createUser(t);
        const name = await startContainer(t, images.node, [binary, tarball]);
        await assert.rejects(runDocker('exec', name, '/sandpit'), /shared libraries/);

        const npx = [
            'exec',
            '-i',
            name,
            'env',
            ...settings,
            'npx',
            '-y',
            `file:/${basename(tarball)}`,
        ];
        assert.equal(await runDocker(...npx, '--version'), `sandpit ${version}`);
        const sandpit = await startManager(t, { command: ['docker', ...npx], user });
        await recordOwner(user, sandpit);
        await runMainJob(sandpit);
    });

    test('execs the binary, with no wrapper process', async (t) => {
        const user = createUser(t);
        const sandpit = await startManager(t, { command: launcher, user, cwd: '/' });
        await runMainJob(sandpit);
        assert.match(await getOutput('readlink', `/proc/${sandpit.pid}/exe`), /libexec\/sandpit$/);

        const options = { env: user.env, cwd: '/', input: randomBytes(300_000) };
        defer(t, () => execFileAsync(launcher, ['shutdown'], options));
        const echo = ['run', '-e', 'process.stdin.pipe(process.stdout)'];
        assert.ok(execFileSync(launcher, echo, options).equals(options.input));
    });

    for (const [program, script, found] of [
        ['uname', 'echo Darwin arm64', 'Darwin arm64'],
        ['getconf', 'echo glibc 2.17', 'glibc 2.17'],
        ['getconf', 'exit 1', 'another C library'],
    ]) {
        test(`reports the requirements on ${found}`, async (t) => {
            const directory = createTempDir(t);
            writeFileSync(join(directory, program), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
            const env = { PATH: `${directory}:${process.env.PATH}` };
            const stderr = new RegExp(
                `needs Linux \\w+ with glibc 2\\.\\d+.* has ${found}.* image`,
            );
            await assert.rejects(execFileAsync(launcher, ['mcp'], { env }), {
                code: 125,
                stdout: '',
                stderr,
            });
        });
    }
});

const unitPath = join(repositoryRoot, 'images/packages/debian/sandpit.service');
const unit = readFileSync(unitPath, 'utf8');
const getUnitValues = (key) =>
    [...unit.matchAll(new RegExp(`^${key}=(.*)$`, 'gm'))].flatMap(([, values]) =>
        values.split(' '),
    );

/** Returns the system calls in a systemd syscall group, recursively. */
async function listSystemCalls(group) {
    const listing = await getOutput('systemd-analyze', 'syscall-filter', group);
    const names = [...listing.matchAll(/^ +([@\w-]+)$/gm)].map(([, name]) => name);
    const nested = names.map((name) => (name.startsWith('@') ? listSystemCalls(name) : name));
    return (await Promise.all(nested)).flat();
}

describe('the Debian package', () => {
    // The package has no copyright file, because the project has no licence.
    test('passes lintian', async () => {
        const suppressFlag = '--suppress-tags=no-copyright-file';
        await getOutput('lintian', '--fail-on=error,warning', suppressFlag, deb);
    });

    test('has a unit that systemd accepts, and rates as hardened', async (t) => {
        const copy = join(createTempDir(t), 'sandpit.service');
        writeFileSync(copy, unit.replace('/usr/bin/sandpit', binary));
        assert.equal(
            (await execFileAsync('systemd-analyze', ['verify', '--man=no', copy])).stderr,
            '',
        );
        await getOutput('systemd-analyze', 'security', '--offline=true', '--threshold=20', copy);
    });

    // A container has no systemd, so the test applies the unit's directives itself.
    test("installs on a new machine, and serves as the unit's user", async (t) => {
        const [user, port] = [createUser(t), await reserveFreePort()];
        const name = await startContainer(t, images.noNode, [deb]);
        const runShell = (script) => runDocker('exec', name, 'bash', '-ec', script);
        await runShell(
            'apt-get update && apt-get install -y --no-install-recommends /*.deb strace',
        );
        await runShell('test ! -e /etc/systemd/system/multi-user.target.wants/sandpit.service');

        const [[account], [group]] = [getUnitValues('User'), getUnitValues('SupplementaryGroups')];
        await runShell(`groupadd --non-unique --gid ${statSync(socket).gid} ${group}
            install -d -m 700 -o ${account} -g ${account} \
                /var/lib/${getUnitValues('StateDirectory')} /var/cache/${getUnitValues('CacheDirectory')}
            printf '%s\n' ${settings.join(' ')} FILES_DIR=/var/lib/sandpit/files \
                SANDPIT_LISTEN=127.0.0.1:${port} SANDPIT_SERVICES_LISTEN=127.0.0.1:0 \
                >>/etc/default/sandpit`);
        const token = await runShell(
            'SANDPIT_CONFIG=/etc/sandpit/config.json sandpit token laptop',
        );
        const service = runShell(`export HOME=~${account} ${getUnitValues('Environment').join(' ')}
            set -a; . ${getUnitValues('EnvironmentFile')[0].slice(1)}
            setpriv --reuid ${account} --regid ${account} --groups ${group} \
                --no-new-privs --bounding-set -all \
                strace --follow-forks --summary-only --summary-columns name --output /tmp/calls \
                sh -c 'echo $$ >/tmp/pid; exec ${getUnitValues('ExecStart').join(' ')}'`);

        const url = `http://127.0.0.1:${port}`;
        const isUp = () => fetch(`${url}/healthz`).catch(() => false);
        await Promise.race([service, waitUntil('the server listens', isUp)]);
        const laptop = await connectHttp(t, `${url}/mcp`, token);
        await recordOwner(user, laptop);
        await runMainJob(laptop);
        (
            await laptop.run(`import fs from 'node:fs'; fs.writeFileSync('files/note', '');`)
        ).assertOk();
        await runShell('kill "$(</tmp/pid)"');
        await service;

        const permitted = await listSystemCalls(getUnitValues('SystemCallFilter')[0]);
        const usedCalls = (await runShell('cat /tmp/calls')).match(/^(?!syscall$|total$)\w+$/gm);
        assert.ok(usedCalls.includes('connect'));
        assert.deepEqual(
            usedCalls.filter((call) => !permitted.includes(call)),
            [],
        );
        const written = await runShell(`find / -xdev -user ${account} -not -path '/tmp/*'`);
        for (const path of written.split('\n')) assert.match(path, /^\/var\/(lib|cache)\/sandpit/);

        await runShell(`apt-get purge -y sandpit
            test ! -e /etc/sandpit -a ! -e /var/cache/sandpit
            test -e /var/lib/sandpit/files/laptop/note`);
    });
});
