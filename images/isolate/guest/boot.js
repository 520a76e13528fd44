// The first code in an isolate. It provides `require` to the guest modules, but not to scripts.
//
// Guest modules share their realm with the script, so a script can break them, which affects only
// its own run. No code outside the isolate trusts them.
'use strict';

/** @typedef {(module: {exports: any}, require: (path: string) => any) => void} Factory */

/**
 * @param {Record<string, Factory>} factories the eagerly loaded modules
 * @param {(name: string, ...args: unknown[]) => any} bridge
 * @param {(name: string) => Factory} loadFactory loads any other module
 * @param {string} profile
 * @param {string} settings JSON
 * @returns {(entry: string, ...args: unknown[]) => unknown} calls an entry point of main.js
 */
module.exports = (factories, bridge, loadFactory, profile, settings) => {
    /** @type {Record<string, {exports: any}>} */
    const modules = Object.create(null);

    /** @param {string} path */
    function requireGuestModule(path) {
        if (!modules[path]) {
            const name = path.slice('./'.length);
            const module = { exports: {} };
            (factories[name] ?? loadFactory(name))(module, requireGuestModule);
            modules[path] = module;
        }
        return modules[path].exports;
    }

    requireGuestModule('./host').connectHost(bridge, JSON.parse(settings));
    requireGuestModule('./globals').installGlobals();
    const entryPoints = requireGuestModule('./main')(requireGuestModule(`./${profile}`));
    return (entry, ...args) => entryPoints[entry](...args);
};
