import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import {
    existsSync,
    mkdirSync,
    readdirSync,
    readFileSync,
    symlinkSync,
    writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';

import { engineHost, execFileAsync } from '../../harness/docker.js';
import {
    createTempDir,
    createUser,
    defer,
    reserveFreePort,
    startManager,
    waitUntil,
} from '../../harness/index.js';
import { assertConcurrentSandboxes, runCommonSuite } from './common-suite.js';

/** Starts sshd on the loopback with default limits. Returns a PATH whose `ssh` has a key for it. */
async function startSshd(t) {
    const dir = createTempDir(t);
    const port = await reserveFreePort();
    const writeLines = (name, ...lines) =>
        writeFileSync(join(dir, name), `${lines.join('\n')}\n`, { mode: 0o700 });
    for (const key of ['host', 'user'])
        await execFileAsync('ssh-keygen', ['-q', '-t', 'ed25519', '-N', '', '-f', join(dir, key)]);

    writeLines('known', `[127.0.0.1]:${port} ${readFileSync(join(dir, 'host.pub'))}`);
    writeLines('client', `IdentityFile ${dir}/user`, `UserKnownHostsFile ${dir}/known`);
    writeLines('ssh', '#!/bin/sh', `exec /usr/bin/ssh -F ${dir}/client "$@"`);
    writeLines(
        'server',
        `ListenAddress 127.0.0.1:${port}`,
        `HostKey ${dir}/host`,
        `AuthorizedKeysFile ${dir}/user.pub`,
        `SetEnv DOCKER_HOST=${engineHost} HOME=${dir}`,
        ...['PidFile none', 'StrictModes no', 'AuthenticationMethods publickey'],
    );
    mkdirSync('/run/sshd', { recursive: true });
    const sshd = spawn('/usr/sbin/sshd', ['-De', '-f', join(dir, 'server')]);
    defer(t, () => (sshd.kill(), sshd.stderr.destroy()));
    let log = '';
    sshd.stderr.on('data', (chunk) => (log += chunk));
    await waitUntil('sshd listens', () => log.includes('listening'));
    return {
        port,
        env: { DOCKER_HOST: `ssh://root@127.0.0.1:${port}`, PATH: `${dir}:${process.env.PATH}` },
        countLogins: () => log.match(/^Accepted /gm)?.length ?? 0,
    };
}

/** Closes the SSH control connections that `user`'s managers left open, and returns their count. */
async function closeControlConnections(user) {
    const cwd = join(user.env.XDG_STATE_HOME, 'sandpit');
    const sockets = readdirSync(cwd).filter((name) => name.startsWith('ssh-'));
    for (const socket of sockets)
        await execFileAsync('ssh', ['-S', socket, '-O', 'exit', 'any'], { cwd }).catch(() => {});
    return sockets.length;
}

test('ssh://', async (t) => {
    const sshd = await startSshd(t);
    const { env } = sshd;

    function createSshUser(t) {
        const user = createUser(t);
        defer(t, () => closeControlConnections(user));
        return user;
    }
    const startSshManager = (t, overrides, user = createSshUser(t)) =>
        startManager(t, { user, env: { ...env, SANDPIT_POOL_SIZE: '0', ...overrides } });

    await t.test('runs share one login, and recover after it is closed', async (t) => {
        const sandpit = await startSshManager(t);
        for (let i = 0; i < 4; i++) (await sandpit.run('1')).assertOk();
        assert.equal(sshd.countLogins(), 1);
        assert.equal(await closeControlConnections(sandpit.user), 1);
        (await sandpit.run('1')).assertOk();
    });

    await t.test("more sandboxes than sshd's limits on sessions and logins", async (t) => {
        await assertConcurrentSandboxes(await startSshManager(t), 24);
    });

    await runCommonSuite(t, { host: engineHost, env, user: createSshUser(t) });

    await t.test('a socket path is not interpreted by the remote shell', async (t) => {
        const dir = createTempDir(t);
        const path = `${dir}/it's a $(true);.sock`;
        symlinkSync(engineHost.replace('unix://', ''), path);
        const DOCKER_HOST = env.DOCKER_HOST + encodeURI(path);
        (await (await startSshManager(t, { DOCKER_HOST })).run('1')).assertOk();
        const absent = await startSshManager(t, {
            DOCKER_HOST: `${env.DOCKER_HOST}${dir}/absent.sock`,
        });
        (await absent.run('1')).assertFailed(/cannot reach/, /absent\.sock.*absent\.sock/);
    });

    await t.test('no address is passed to ssh as an option', async (t) => {
        const canary = join(createTempDir(t), 'canary');
        const option = encodeURIComponent(`-oProxyCommand=touch ${canary}`);
        for (const destination of [option, `${option}@127.0.0.1`, 'root:secret@127.0.0.1']) {
            const sandpit = await startSshManager(t, {
                DOCKER_HOST: `ssh://${destination}:${sshd.port}`,
            });
            const reply = (await sandpit.run('1')).assertFailed(/ssh:\/\/\[USER@\]HOST/);
            assert.doesNotMatch(reply.text, /secret/);
        }
        assert.ok(!existsSync(canary));
    });

    await t.test("a failed login reports ssh's error message", async (t) => {
        const DOCKER_HOST = `ssh://nobody-here@127.0.0.1:${sshd.port}`;
        (await (await startSshManager(t, { DOCKER_HOST })).run('1')).assertFailed(
            /Permission denied/,
        );
        (await (await startSshManager(t, { PATH: createTempDir(t) })).run('1')).assertFailed(
            /cannot start ssh/,
        );
    });
});
