// An isolated Sandpit user: no settings, no saved results and an empty dependency store.

import { mkdirSync, renameSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';

import { engineHost, listContainersByLabel, runDocker } from './docker.js';
import { createTempDir, defer, waitUntil } from './scope.js';

export const binary = resolve(
    process.env.SANDPIT_BIN ?? join(import.meta.dirname, '../../build/sandpit'),
);

const SETTING_PATTERN =
    /^(SANDPIT_(?!(ISOLATE_)?IMAGE$)|SANDBOX_|FILES_DIR|RUN_SCRIPT_|NODE_CONTAINER_)/;
const inheritedEnv = Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !SETTING_PATTERN.test(name)),
);

class User {
    /** The value of the `sandpit.owner` label, set by `findOwner`. */
    owner;
    /** The labels of a server's tokens, one for each, set by `findAllOwners`. */
    #owners = new Set();
    #createdAtMs = Date.now();
    /** The first error of an owner lookup. `removeResources` throws it after the managers exit. */
    #lookupError;

    constructor(home) {
        this.home = home;
        this.env = {
            ...inheritedEnv,
            DOCKER_HOST: engineHost,
            DOCKER_CONTEXT: undefined,
            XDG_CACHE_HOME: join(home, 'cache'),
            XDG_CONFIG_HOME: join(home, 'config'),
            XDG_RUNTIME_DIR: home,
            XDG_STATE_HOME: join(home, 'state'),
        };
    }

    /** Writes the settings file, from an object or verbatim from a string. */
    writeConfig(settings) {
        const directory = join(this.env.XDG_CONFIG_HOME, 'sandpit');
        const text = typeof settings === 'string' ? settings : JSON.stringify(settings);
        mkdirSync(directory, { recursive: true });
        // Replace the file atomically, because another manager of this user may be reading it.
        writeFileSync(join(directory, 'config.tmp'), text);
        renameSync(join(directory, 'config.tmp'), join(directory, 'config.json'));
    }

    async #listPastOwners(pid) {
        const period = [`--since=${this.#createdAtMs / 1000}`, `--until=${Date.now() / 1000}`];
        const format = '--format={{index .Actor.Attributes "sandpit.owner"}}';
        const filter = `--filter=label=sandpit.pid=${pid}`;
        return (await runDocker('events', ...period, filter, format)).split('\n');
    }

    async #listCurrentOwners(pid) {
        return (await listContainersByLabel(`sandpit.pid=${pid}`)).map(({ owner }) => owner);
    }

    /** Sets `owner` from the current or recently removed containers of the manager `pid`. */
    async findOwner(pid) {
        try {
            this.owner ||= (await this.#listCurrentOwners(pid)).find(Boolean);
            this.owner ||= (await this.#listPastOwners(pid)).find(Boolean);
        } catch (error) {
            this.#lookupError ??= error;
        }
    }

    async findAllOwners(pid) {
        try {
            const lists = await Promise.all([
                this.#listCurrentOwners(pid),
                this.#listPastOwners(pid),
            ]);
            for (const owner of lists.flat()) this.#owners.add(owner);
        } catch (error) {
            this.#lookupError ??= error;
        }
    }

    /** Removes the named sandboxes and the volumes, which outlive every manager. */
    async removeResources() {
        for (const owner of this.#owners.add(this.owner))
            if (owner) await this.#removeOwnerResources(owner);
        if (this.#lookupError) throw this.#lookupError;
    }

    async #removeOwnerResources(owner) {
        const label = `sandpit.owner=${owner}`;
        await waitUntil("the user's containers and volumes are removed", async () => {
            // Removal fails while the engine is already removing the container.
            const tryDocker = (...args) => runDocker(...args).catch(() => {});
            const containers = (await listContainersByLabel(label)).map(({ name }) => name);
            if (containers.length > 0) await tryDocker('rm', '-fv', ...containers);
            const volumes = await runDocker('volume', 'ls', '-qf', `label=${label}`);
            if (volumes) await tryDocker('volume', 'rm', ...volumes.split('\n'));
            return containers.length === 0 && !volumes;
        });
    }
}

export function createUser(scope) {
    const user = new User(createTempDir(scope));
    defer(scope, () => user.removeResources());
    return user;
}
