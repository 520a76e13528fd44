// Schemas as servers publish them. Each case is the schema of the property `x`, with values that
// must compile and be sent, and values that validation must reject. `root` adds to the root schema.

const string = { type: 'string' };
const number = { type: 'number' };
const hasKind = { properties: { kind: { const: 'file' } }, required: ['kind'] };
const kindOnly = { type: 'object', properties: { kind: string } };
const pathOnly = { properties: { path: string }, required: ['path'] };
const conditionalValues = {
    valid: [{ kind: 'file', path: 'a' }, { kind: 'url' }],
    invalid: [{ kind: 'file' }, { kind: 'file', path: 1 }],
};

export const schemaCases = {
    formats: {
        schema: {
            properties: Object.fromEntries(
                ['uuid', 'date-time', 'uri', 'email'].map((format) => [
                    format,
                    { ...string, format },
                ]),
            ),
        },
        valid: [{ uuid: '0'.repeat(32), 'date-time': '2027-01-08', uri: 'a b', email: 'me' }],
        invalid: [{ uuid: 1 }],
    },
    formatUnderNot: { schema: { ...string, not: { format: 'uuid' } }, valid: ['a'] },
    formatUnderIf: {
        schema: { ...string, if: { format: 'uuid' }, then: { minLength: 36 } },
        valid: ['a'],
    },
    not: { schema: { ...string, not: { const: 'a' } }, valid: ['b'], invalid: ['a'] },
    overlappingOneOf: {
        schema: {
            oneOf: [
                { ...string, format: 'date' },
                { ...string, format: 'uuid' },
            ],
        },
        valid: ['2027-01-08'],
        invalid: [1],
    },
    booleanExclusiveBounds: {
        schema: { minimum: 0, exclusiveMinimum: true, maximum: 5, exclusiveMaximum: false },
        valid: [1, 0.5, 5],
        invalid: [0, 6],
    },
    numericExclusiveBoundInDraft4: {
        root: { $schema: 'http://json-schema.org/draft-04/schema#' },
        schema: { exclusiveMinimum: 0 },
        valid: [1],
        invalid: [0],
    },
    nullable: {
        schema: { ...string, nullable: true, enum: ['a'] },
        valid: ['a', null],
        invalid: ['b'],
    },
    nullableRef: {
        root: { components: { schemas: { Pet: kindOnly } } },
        schema: { nullable: true, allOf: [{ $ref: '#/components/schemas/Pet' }] },
        valid: [null, { kind: 'a' }],
        invalid: [{ kind: 1 }],
    },
    nullInTypeButNotInEnum: { schema: { type: ['string', 'null'], enum: ['a'] }, valid: [null] },
    nullDefault: { schema: { ...string, default: null }, valid: [null, 'a'], invalid: [1] },
    requiredButSupplied: {
        schema: {
            properties: { id: { readOnly: true }, limit: { default: 10 }, name: string },
            required: ['id', 'limit', 'name'],
        },
        valid: [{ name: 'a' }],
        invalid: [{}],
    },
    draft3: {
        schema: {
            type: 'object',
            required: true,
            properties: { a: { type: 'any', required: false } },
        },
        valid: [{}, { a: 1 }],
    },
    unknownTypes: {
        schema: {
            properties: { a: { type: 'int' }, b: { type: ['String', 'null'] }, c: { type: [] } },
        },
        valid: [{ a: 1, b: 'b', c: true }],
    },
    malformedKeywords: {
        schema: {
            ...{ maximum: null, minLength: '9', multipleOf: 0, pattern: null, enum: [], not: null },
            ...{ anyOf: [], allOf: {}, items: null, required: 'a', properties: null, $id: 7 },
        },
        valid: [5, 'a', [1], {}],
    },
    propertyThatIsNoSchema: {
        schema: { properties: { a: 'string', b: null } },
        valid: [{ a: 1, b: 2 }],
    },
    enumOfAnotherType: { schema: { type: 'integer', enum: ['1', '2'] }, valid: [1, '1'] },
    foreignPatterns: {
        schema: {
            properties: { a: { pattern: '/^a$/i' }, b: { pattern: '\\Ab\\z' } },
            patternProperties: { '(?P<n>c)': number },
            additionalProperties: false,
        },
        valid: [{ a: 'a', b: 'b', c: 1 }],
    },
    mixedDialectsAndRepeatedIds: {
        root: { $schema: 'https://json-schema.org/draft/2020-12/schema' },
        schema: {
            $schema: 'http://json-schema.org/draft-07/schema#',
            properties: { a: { $id: 'same', ...number }, b: { $id: 'same', ...string } },
        },
        valid: [{ a: 1, b: 'b' }],
        invalid: [{ a: 'a' }],
    },
    circularRef: { schema: { $ref: '#/properties/x' }, valid: [1] },
    refWithSiblings: {
        root: { $defs: { n: number }, default: { items: [] } },
        schema: { $ref: '#/$defs/n', maximum: 10 },
        valid: [10],
        invalid: [999, 'a'],
    },
    refWithSiblingsInDraft7: {
        root: { $schema: 'http://json-schema.org/draft-07/schema#', definitions: { n: number } },
        schema: { $ref: '#/definitions/n', maximum: 10 },
        valid: [999],
        invalid: ['a'],
    },
    keywordsAsData: {
        schema: {
            enum: [
                { $ref: 'nowhere', pattern: '(' },
                { format: 'uuid', nullable: true },
            ],
        },
        valid: [
            { $ref: 'nowhere', pattern: '(' },
            { format: 'uuid', nullable: true },
        ],
        invalid: [{}],
    },
    keywordsAsPropertyNames: {
        schema: { properties: { default: number, format: number, enum: number, $ref: number } },
        valid: [{ default: 1, format: 1, enum: 1, $ref: 1 }],
        invalid: [{ default: 'a' }, { format: 'a' }, { enum: 'a' }, { $ref: 'a' }],
    },
    ifThen: { schema: { ...kindOnly, if: hasKind, then: pathOnly }, ...conditionalValues },
    ifThenInAllOf: {
        root: { $defs: { pathOnly } },
        schema: { ...kindOnly, allOf: [{ if: hasKind, then: { $ref: '#/$defs/pathOnly' } }] },
        ...conditionalValues,
    },
    elseExtendsProperty: {
        schema: {
            properties: { options: kindOnly },
            if: false,
            else: { properties: { options: pathOnly } },
        },
        valid: [{ options: { kind: 'a', path: 'a' } }],
        invalid: [{ options: { kind: 'a' } }],
    },
    dependencies: {
        schema: { ...kindOnly, dependencies: { kind: pathOnly, a: ['b'] } },
        valid: [
            { kind: 'a', path: 'a' },
            { a: 1, b: 2 },
        ],
        invalid: [{ kind: 'a' }, { a: 1 }],
    },
    unevaluatedProperties: {
        schema: { ...kindOnly, unevaluatedProperties: number },
        valid: [{ kind: 'a', size: 1 }],
        invalid: [{ size: 'a' }],
    },
    unevaluatedBesideExternalRef: {
        schema: { $ref: 'https://schemas.invalid/a', unevaluatedProperties: false },
        valid: [{ a: 1 }],
    },
};
