// The code mode profile: resolves a script's tools, and validates their arguments.
//
// Validation runs here, outside the script's realm and on the bytes that are sent, so neither a
// cast nor a patched built-in can bypass it. It needs no round trip to the manager, and a pattern
// that backtracks catastrophically consumes only the time limit of its own run.
'use strict';

const { createValidator } = require('./validation');

/**
 * @typedef {object} Tool
 * @property {string} path
 * @property {string} [function] the name of its global function
 * @property {boolean} pauses whether a call needs approval
 * @property {object} schema
 * @property {ReturnType<typeof createValidator>} [validator] created on the first call
 */

/**
 * Maps the empty string, and each path prefix that ends with a dot, to the segments that can
 * follow.
 * @param {Tool[]} tools
 */
function indexMembers(tools) {
    /** @type {Map<string, Set<string>>} */
    const members = new Map();
    for (const { path } of tools) {
        let prefix = '';
        for (const segment of path.split('.')) {
            members.getOrInsert(prefix, new Set()).add(segment);
            prefix += `${segment}.`;
        }
    }
    return members;
}

/**
 * @param {Buffer} setup JSON: every tool of the caller's role
 * @returns {import('../run').Profile}
 */
module.exports = (setup) => {
    /** @type {Tool[]} */
    const tools = JSON.parse(setup.toString());
    const toolsByPath = new Map(tools.map((tool) => [tool.path, tool]));
    const toolsByFunction = new Map(tools.map((tool) => [tool.function, tool]));
    const members = indexMembers(tools);

    return {
        guest: 'codemode',
        repliesAreText: true,
        services: {
            getFunctionPath: (name) => toolsByFunction.get(name)?.path,
            listMembers: (prefix) => [...(members.get(prefix) ?? [])],
            lookUpPath(path) {
                const tool = toolsByPath.get(path);
                const hasMembers = members.has(`${path}.`);
                if (!tool && !hasMembers) return undefined;
                return { callable: tool !== undefined, pauses: tool?.pauses, hasMembers };
            },
        },
        validateRequest(params, body) {
            const tool = toolsByPath.get(params?.path);
            if (!tool || typeof body !== 'string')
                throw new TypeError('request is not a call of a known tool with a JSON body');
            const violations = (tool.validator ??= createValidator(tool.schema))(body);
            if (violations)
                throw new TypeError(`Invalid arguments for ${tool.path}. ${violations}`);
        },
    };
};
