// The profile of run_javascript and run_typescript.
'use strict';

/**
 * @param {Buffer} setup JSON: the limits that `fetch` checks before it sends a request
 * @returns {import('../run').Profile}
 */
module.exports = (setup) => ({ guest: 'snippet', settings: JSON.parse(setup.toString()) });
