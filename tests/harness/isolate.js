// Calls run_javascript and run_typescript, and parses the text block of the result.

import assert from 'node:assert/strict';

const HEADING = /\n\n(stdout|stderr|result|error):\n/;

/** Calls `tool`. Returns `heading`, the names of the `sections` in order, and each by name. */
async function runSnippet(manager, tool, code, options) {
    const reply = await manager.call(tool, { code }, options);
    assert.equal(reply.content.length, 1);

    const [heading, ...rest] = reply.text.split(HEADING);
    const parts = { heading, sections: [], text: reply.text, isError: reply.isError };
    for (let i = 0; i < rest.length; i += 2) {
        parts.sections.push(rest[i]);
        parts[rest[i]] = rest[i + 1];
    }
    assert.equal(parts.isError, 'error' in parts, reply.text.slice(0, 4000));
    return parts;
}

export function createIsolateTools(manager) {
    const runJs = (code, options) => runSnippet(manager, 'run_javascript', code, options);
    const runTs = (code, options) => runSnippet(manager, 'run_typescript', code, options);

    /** Asserts that `code` succeeds, and returns its return value through JSON. */
    async function evaluate(code) {
        const reply = await runJs(`return JSON.stringify(await (async () => { ${code}\n })())`);
        assert.equal(reply.error, undefined);
        return reply.result && JSON.parse(reply.result);
    }

    return { runJs, runTs, evaluate };
}
