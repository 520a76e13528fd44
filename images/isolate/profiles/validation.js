// Validates a tool's arguments against its JSON Schema. The validator interprets schemas, so a
// tool's first call compiles nothing, and no text from a server is evaluated as code.
'use strict';

const { Validator } = require('@cfworker/json-schema');
const { normalizeSchema } = require('./schema');

const MAX_VIOLATIONS = 5;

/** Matches wherever JSON may have an integer that JSON.parse rounds. */
const LONG_INTEGER = /[:,[]\s*-?\d{16}/;

/** An error for one of these keywords only reports that a subschema failed. */
const APPLICATOR_KEYWORDS = new Set([
    '$ref',
    'allOf',
    'false',
    'if',
    'items',
    'prefixItems',
    'properties',
]);

/**
 * @param {Record<string, any>} schema
 * @returns {(json: string) => string | undefined} returns the violations in the arguments `json`
 */
function createValidator(schema) {
    /** @type {Map<boolean, Validator>} by whether the arguments have rounded numbers */
    const validators = new Map();

    /** @param {string} json */
    function findErrors(json) {
        const input = JSON.parse(json);
        try {
            const validator = validators.getOrInsertComputed(
                LONG_INTEGER.test(json),
                (hasRoundedNumbers) => new Validator(normalizeSchema(schema, hasRoundedNumbers)),
            );
            return validator.validate(input).errors;
        } catch (error) {
            // A circular $ref overflows the stack. Only the server knows what it means by one.
            if (error instanceof RangeError) return [];
            throw error;
        }
    }

    return (json) => {
        const errors = findErrors(json);
        if (errors.length === 0) return undefined;
        const causes = errors.filter(({ keyword }) => !APPLICATOR_KEYWORDS.has(keyword));
        return (causes.length > 0 ? causes : errors.filter(({ keyword }) => keyword !== '$ref'))
            .slice(0, MAX_VIOLATIONS)
            .map(({ instanceLocation, error }) => `input${instanceLocation.slice(1)}: ${error}`)
            .join(' ');
    };
}

module.exports = { createValidator };
