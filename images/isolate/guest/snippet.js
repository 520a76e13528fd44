// The guest profile of run_javascript and run_typescript: adds fetch, and formats the result as
// text.
'use strict';

const { inspect } = require('./serialize');
const { defineLazyGlobals } = require('./globals');

const UNLIMITED = { depth: null, maxArrayLength: null, maxStringLength: null };

defineLazyGlobals(() => require('./fetch'), ['fetch']);
defineLazyGlobals(() => require('./headers'), ['Headers']);
defineLazyGlobals(() => require('./response'), ['Response']);

/** @type {import('./main').GuestProfile} */
module.exports = {
    formatResult: (value) =>
        value === undefined || (typeof value === 'string' && value !== '')
            ? value
            : inspect(value, UNLIMITED),
};
