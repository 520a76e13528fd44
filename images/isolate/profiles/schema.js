// Rewrites a tool's schema, of any draft or in OpenAPI's dialect, as a well-formed 2020-12 schema.
//
// The result accepts everything that the server might. A keyword is copied only if its meaning is
// certain, and the server checks the rest. Values under `const` and `enum` are copied as data.
'use strict';

const querystring = require('node:querystring');

const TYPES = ['array', 'boolean', 'integer', 'null', 'number', 'object', 'string'];
const DATA_KEYWORDS = new Set(['const', 'default', 'enum', 'example', 'examples']);
const MAP_KEYWORDS = new Set(['$defs', 'definitions', 'properties']);
const BOUND_KEYWORDS = [
    ...['minimum', 'maximum', 'minLength', 'maxLength', 'minItems', 'maxItems'],
    ...['minProperties', 'maxProperties', 'minContains'],
];
const SUBSCHEMA_KEYWORDS = ['additionalProperties', 'propertyNames', 'contains'];

/** @typedef {Record<string, any>} Schema */

/**
 * @param {unknown} value
 * @returns {value is Schema}
 */
function isObject(value) {
    return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** @param {unknown} value */
function getEntries(value) {
    return isObject(value) ? Object.entries(value) : [];
}

/** @param {unknown} value */
function isNonEmptyArray(value) {
    return Array.isArray(value) && value.length > 0;
}

/** @param {unknown} value */
function getJsonType(value) {
    return value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value;
}

/**
 * Returns `pattern` in a form that compiles with the `u` flag, or undefined if it is written in
 * another syntax. That flag rejects two common forms: an unnecessary escape, as in `\-`, and a dash
 * after a class, as in `[\w-.]`.
 * @param {unknown} pattern
 */
function normalizePattern(pattern) {
    if (typeof pattern !== 'string' || /^\/\^.*\/[a-z]*$/.test(pattern)) return undefined;
    const escaped = pattern.replace(
        /\\([^a-z0-9])|(\\[dsw])-/giu,
        (_, character = '-', before = '') =>
            `${before}\\u{${character.codePointAt(0).toString(16)}}`,
    );
    return [pattern, escaped].find((candidate) => {
        try {
            return new RegExp(candidate, 'u');
        } catch {
            return false;
        }
    });
}

/**
 * Returns the value at the JSON pointer `fragment` in `document`, or undefined.
 * @param {any} document
 * @param {string} fragment
 */
function resolvePointer(document, fragment) {
    let value = document;
    for (const segment of querystring.unescape(fragment).split('/').slice(1)) {
        const key = segment.replaceAll('~1', '/').replaceAll('~0', '~');
        value = Object.hasOwn(value ?? {}, key) ? value[key] : undefined;
    }
    return value;
}

class Normalizer {
    #root;
    #hasRoundedNumbers;
    #refOverridesSiblings;
    /** @type {Map<string, Schema>} by `$id`, or by "#" and an anchor */
    #identified = new Map();
    /** @type {Map<object, Schema>} the nearest enclosing schema with an `$id` */
    #resources = new Map();
    /** @type {Map<unknown, number>} each `$ref` target's key in the result's `$defs` */
    #definitionKeys = new Map();
    /** @type {Schema[]} the schemas in the result that have an `unevaluated*` keyword */
    #unevaluatedSchemas = [];
    #hasDroppedSubschema = false;
    /** Increases whenever the result may accept more than the original. */
    #relaxationCount = 0;

    /**
     * @param {Schema} root
     * @param {boolean} hasRoundedNumbers
     */
    constructor(root, hasRoundedNumbers) {
        this.#root = root;
        this.#hasRoundedNumbers = hasRoundedNumbers;
        this.#refOverridesSiblings = String(root.$schema).includes('/draft-0');
        this.#indexIdentifiers(root, root);
    }

    normalizeDocument() {
        this.#addDefinition(this.#root);
        /** @type {Schema} */
        const $defs = {};
        // The iterator also visits targets that are added during iteration.
        for (const [target, key] of this.#definitionKeys) $defs[key] = this.#normalize(target);

        // A dropped subschema might have evaluated any property or item.
        for (const schema of this.#hasDroppedSubschema ? this.#unevaluatedSchemas : []) {
            delete schema.unevaluatedProperties;
            delete schema.unevaluatedItems;
        }
        return { $ref: '#/$defs/0', $defs };
    }

    /**
     * @param {any} node
     * @param {Schema} resource
     */
    #indexIdentifiers(node, resource) {
        if (typeof node !== 'object' || node === null) return;
        const id = node.$id ?? node.id;
        if (typeof id === 'string') {
            this.#identified.set(id.replace(/#$/, ''), node);
            if (!id.startsWith('#')) resource = node;
        }
        if (typeof node.$anchor === 'string') this.#identified.set(`#${node.$anchor}`, node);
        this.#resources.set(node, resource);

        for (const [keyword, value] of Object.entries(node)) {
            if (DATA_KEYWORDS.has(keyword)) continue;
            const children = MAP_KEYWORDS.has(keyword) ? Object.values(value ?? {}) : [value];
            for (const child of children) this.#indexIdentifiers(child, resource);
        }
    }

    /** @param {Schema} schema has a `$ref` */
    #resolveRef(schema) {
        const [uri, fragment = ''] = schema.$ref.split('#');
        if (fragment !== '' && !fragment.startsWith('/'))
            return this.#identified.get(`#${fragment}`);
        if (uri !== '') return resolvePointer(this.#identified.get(uri), fragment);
        return (
            resolvePointer(this.#resources.get(schema), fragment) ??
            resolvePointer(this.#root, fragment)
        );
    }

    /** @param {unknown} target */
    #addDefinition(target) {
        return `#/$defs/${this.#definitionKeys.getOrInsert(target, this.#definitionKeys.size)}`;
    }

    #recordDroppedSubschema() {
        this.#hasDroppedSubschema = true;
        this.#relaxationCount++;
    }

    /**
     * @param {unknown} schema
     * @returns {Schema | boolean}
     */
    #normalize(schema) {
        if (!isObject(schema)) return schema !== false;

        /** @type {Schema} */
        const result = {};
        const hasRef = typeof schema.$ref === 'string';
        if (hasRef) this.#copyRef(schema, result);
        if (!hasRef || !this.#refOverridesSiblings) {
            this.#copyTypeAndValues(schema, result);
            this.#copyBounds(schema, result);
            this.#copyObjectKeywords(schema, result);
            this.#copyArrayKeywords(schema, result);
            this.#copyApplicators(schema, result);
        }

        const isNullable =
            schema.nullable === true ||
            schema['x-nullable'] === true ||
            schema.default === null ||
            (Array.isArray(schema.type) && schema.type.includes('null'));
        if (!isNullable) return result;
        this.#relaxationCount++;
        return { if: { type: 'null' }, else: result };
    }

    /**
     * For `not` and `if`, where a subschema that accepts more makes the whole accept less. Returns
     * undefined unless the normalized schema is equivalent to `schema`.
     * @param {unknown} schema
     */
    #normalizeExactSchema(schema) {
        if (!isObject(schema) && typeof schema !== 'boolean') return undefined;
        const countBefore = this.#relaxationCount;
        const result = this.#normalize(schema);
        return this.#relaxationCount === countBefore ? result : undefined;
    }

    /**
     * @param {Schema} schema
     * @param {Schema} result
     */
    #copyRef(schema, result) {
        const target = this.#resolveRef(schema);
        if (target === undefined) return this.#recordDroppedSubschema();
        result.$ref = this.#addDefinition(target);
        this.#relaxationCount++; // The target is normalized later.
    }

    /**
     * @param {Schema} schema
     * @param {Schema} result
     */
    #copyTypeAndValues(schema, result) {
        const types = [schema.type ?? []].flat();
        const hasType = types.length > 0 && types.every((type) => TYPES.includes(type));
        const hasEnum = isNonEmptyArray(schema.enum);
        /** @param {unknown} value */
        const matchesType = (value) =>
            types.some((type) => getJsonType(value) === type.replace('integer', 'number'));
        const isContradictory = hasType && hasEnum && !schema.enum.some(matchesType);

        if (hasType && !isContradictory) result.type = schema.type;
        if (hasEnum && !isContradictory) result.enum = schema.enum;
        if ('const' in schema) result.const = schema.const;
        const pattern = normalizePattern(schema.pattern);
        if (pattern !== undefined) result.pattern = pattern;
        this.#countDroppedKeywords(schema, result, ['type', 'enum', 'pattern', 'format']);
    }

    /**
     * @param {Schema} schema
     * @param {Schema} result
     */
    #copyBounds(schema, result) {
        for (const keyword of BOUND_KEYWORDS) {
            if (typeof schema[keyword] === 'number') result[keyword] = schema[keyword];
        }
        // Rounding can make distinct integers equal, which only these keywords would reject.
        if (!this.#hasRoundedNumbers) {
            // Draft 4 and OpenAPI 3.0 have a boolean here, which modifies the inclusive bound.
            for (const [keyword, inclusiveBound] of [
                ['exclusiveMinimum', schema.minimum],
                ['exclusiveMaximum', schema.maximum],
            ]) {
                const bound = schema[keyword] === true ? inclusiveBound : schema[keyword];
                if (typeof bound === 'number') result[keyword] = bound;
            }
            if (typeof schema.multipleOf === 'number' && schema.multipleOf > 0)
                result.multipleOf = schema.multipleOf;
            if (schema.uniqueItems === true) result.uniqueItems = true;
        }
        this.#countDroppedKeywords(schema, result, [
            ...BOUND_KEYWORDS,
            ...['exclusiveMinimum', 'exclusiveMaximum', 'multipleOf', 'uniqueItems'],
        ]);
    }

    /**
     * @param {Schema} schema
     * @param {Schema} result
     * @param {string[]} keywords
     */
    #countDroppedKeywords(schema, result, keywords) {
        if (keywords.some((keyword) => keyword in schema && !(keyword in result)))
            this.#relaxationCount++;
    }

    /** @param {[string, unknown][]} entries */
    #normalizeEntries(entries) {
        return Object.fromEntries(entries.map(([key, value]) => [key, this.#normalize(value)]));
    }

    /**
     * @param {Schema} schema
     * @param {Schema} result
     */
    #copyObjectKeywords(schema, result) {
        if (isObject(schema.properties))
            result.properties = this.#normalizeEntries(getEntries(schema.properties));
        for (const keyword of SUBSCHEMA_KEYWORDS) {
            if (isObject(schema[keyword]) || schema[keyword] === false)
                result[keyword] = this.#normalize(schema[keyword]);
        }

        if (Array.isArray(schema.required)) {
            // The server supplies a property that has a default, or that OpenAPI marks read-only.
            result.required = schema.required.filter((name) => {
                const property = schema.properties?.[name];
                return (
                    typeof name === 'string' &&
                    property?.default === undefined &&
                    property?.readOnly !== true
                );
            });
            if (result.required.length < schema.required.length) this.#relaxationCount++;
        }

        for (const [key, subschema] of getEntries(schema.patternProperties)) {
            const pattern = normalizePattern(key);
            if (pattern === undefined) {
                this.#recordDroppedSubschema();
                delete result.additionalProperties;
            } else {
                (result.patternProperties ??= Object.create(null))[pattern] =
                    this.#normalize(subschema);
            }
        }

        const dependencies = ['dependencies', 'dependentRequired', 'dependentSchemas'].flatMap(
            (keyword) => getEntries(schema[keyword]),
        );
        if (dependencies.length > 0) {
            result.dependentSchemas = this.#normalizeEntries(
                dependencies.map(([key, value]) => [
                    key,
                    Array.isArray(value) ? { required: value } : value,
                ]),
            );
        }
    }

    /**
     * @param {Schema} schema
     * @param {Schema} result
     */
    #copyArrayKeywords(schema, result) {
        const [prefix, rest] = Array.isArray(schema.items)
            ? [schema.items, schema.additionalItems]
            : [schema.prefixItems, schema.items];
        if (Array.isArray(prefix)) result.prefixItems = prefix.map((item) => this.#normalize(item));
        if (rest !== undefined) result.items = this.#normalize(rest);
        this.#countDroppedKeywords(schema, result, ['maxContains']);
    }

    /**
     * @param {Schema} schema
     * @param {Schema} result
     */
    #copyApplicators(schema, result) {
        /** @param {unknown} list */
        const normalizeList = (list) =>
            Array.isArray(list) ? list.map((item) => this.#normalize(item)) : [];

        // Alternatives under `oneOf` often overlap, or differ only in what the server checks.
        const alternatives = [schema.anyOf, schema.oneOf].filter(isNonEmptyArray);
        const parts = [
            ...normalizeList(schema.allOf),
            ...alternatives.map((list) => ({ anyOf: normalizeList(list) })),
        ];
        if (parts.length > 0) result.allOf = parts;

        const negated = this.#normalizeExactSchema(schema.not);
        if (negated !== undefined) result.not = negated;

        const condition = this.#normalizeExactSchema(schema.if);
        if (condition !== undefined) {
            const [then, otherwise] = normalizeList([schema.then, schema.else]);
            Object.assign(result, { if: condition, then, else: otherwise });
        }
        this.#countDroppedKeywords(schema, result, ['oneOf', 'not']);
        if (['if', '$dynamicRef', '$recursiveRef'].some((key) => key in schema && !(key in result)))
            this.#recordDroppedSubschema();

        for (const keyword of ['unevaluatedProperties', 'unevaluatedItems']) {
            if (!(keyword in schema)) continue;
            result[keyword] = this.#normalize(schema[keyword]);
            this.#unevaluatedSchemas.push(result);
            this.#relaxationCount++;
        }
    }
}

/**
 * @param {Schema} document
 * @param {boolean} hasRoundedNumbers whether the instances have integers that JSON.parse rounded
 */
function normalizeSchema(document, hasRoundedNumbers) {
    return new Normalizer(document, hasRoundedNumbers).normalizeDocument();
}

module.exports = { normalizeSchema };
