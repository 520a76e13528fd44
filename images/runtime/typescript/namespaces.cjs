// Rewrites references to namespace exports as property accesses, before oxc compiles the source.
//
// oxc compiles each namespace block separately, and copies its exports to the namespace object.
// That is wrong in two cases: an exported `let` or `var` does not follow assignments, and a block
// cannot see the exports of the other blocks with the same name. So
//
//     namespace A { export let n = 0; n++; }
//
// becomes
//
//     const $ns0 = { get A() { return A; } }; namespace A { export let n = 0; $ns0.A.n++; }
//
// The alias is needed because the block may shadow `A`. No line is added, so line numbers are kept.
'use strict';

/** @typedef {any} Node an ESTree node from oxc-parser */
/** @typedef {{name: string, exports: Set<string>, children: Map<string, Namespace>}} Namespace */
/** @typedef {Map<string, string>} Qualifiers the namespace expression for each visible export */

/** The TypeScript nodes that can contain expressions. All others are types. */
const VALUE_NODE = /^(?!TS)|^TS(As|Satisfies|NonNull|Instantiation)Expression|^TSTypeAssertion/;
const DECLARATION_NODE = /^TS(Enum|Module|ImportEquals|QualifiedName|ParameterProperty)/;
const FUNCTION_NODE = /^(Arrow)?Function(Declaration|Expression)$/;

/** @param {Node} statement */
function unwrapExport(statement) {
    return (statement.type === 'ExportNamedDeclaration' && statement.declaration) || statement;
}

/**
 * Returns the children of `node` that are neither types, property names nor labels.
 * @param {Node} node
 * @returns {Node[]}
 */
function getValueChildren(node) {
    if (node.type === 'TSQualifiedName') return [node.left];
    return Object.entries(node)
        .filter(([key]) => node.computed || !['key', 'property', 'label'].includes(key))
        .flatMap(([, value]) => value)
        .filter((child) => typeof child?.type === 'string')
        .filter(({ type }) => VALUE_NODE.test(type) || DECLARATION_NODE.test(type));
}

/**
 * Returns the identifiers that a declaration or binding pattern binds to values.
 * @param {Node} node
 * @returns {Node[]}
 */
function getBindings(node) {
    switch (node?.type) {
        case 'Identifier':
            return [node];
        case 'ExportNamedDeclaration':
            return getBindings(node.declaration);
        case 'VariableDeclaration':
        case 'ArrayPattern':
        case 'ObjectPattern':
            return (node.declarations ?? node.elements ?? node.properties).flatMap(getBindings);
        case 'Property':
        case 'RestElement':
        case 'AssignmentPattern':
        case 'TSQualifiedName':
        case 'TSParameterProperty':
            return getBindings(node.value ?? node.argument ?? node.left ?? node.parameter);
        case 'VariableDeclarator':
        case 'FunctionDeclaration':
        case 'ClassDeclaration':
        case 'TSEnumDeclaration':
        case 'TSEnumMember':
        case 'TSModuleDeclaration':
        case 'TSImportEqualsDeclaration':
            return getBindings(node.id);
        default:
            return [];
    }
}

/**
 * Returns the `var` declarations below `node` that belong to the enclosing function.
 * @param {Node} node
 * @returns {Node[]}
 */
function findHoistedVariables(node) {
    if (node.type === 'VariableDeclaration') return node.kind === 'var' ? [node] : [];
    return getValueChildren(node)
        .filter(({ type }) => !FUNCTION_NODE.test(type) && !/^(Class|TSModule)/.test(type))
        .flatMap(findHoistedVariables);
}

/**
 * Returns the declarations and patterns in the scope that `node` opens, if it opens one.
 * @param {Node} node
 * @returns {Node[]}
 */
function getScopeDeclarations(node) {
    if (FUNCTION_NODE.test(node.type)) {
        return [node.id, ...node.params, ...findHoistedVariables(node)];
    }
    switch (node.type) {
        case 'BlockStatement':
            return node.body;
        case 'StaticBlock':
        case 'TSModuleBlock':
            return [...node.body, ...findHoistedVariables(node)];
        case 'SwitchStatement':
            return node.cases.flatMap((/** @type {Node} */ clause) => clause.consequent);
        case 'ForStatement':
        case 'ForInStatement':
        case 'ForOfStatement':
            return [node.init ?? node.left].filter((head) => head?.type === 'VariableDeclaration');
        case 'CatchClause':
        case 'ClassExpression':
            return [node.param ?? node.id];
        case 'TSEnumBody':
            return node.members;
        default:
            return [];
    }
}

/**
 * Merges the namespace blocks in `statements`, recursively, and records their exports.
 * @param {Node[]} statements
 * @param {Namespace | undefined} parent the namespace that contains `statements`
 * @param {Map<Node, Namespace[]>} paths receives each block's namespaces: [A, B] for `namespace
 *   A.B`
 */
function collectNamespaces(statements, parent, paths) {
    const localNamespaces = new Map();
    for (const statement of statements) {
        const declaration = unwrapExport(statement);
        let owner = declaration === statement ? undefined : parent;
        for (const { name } of getBindings(declaration)) owner?.exports.add(name);
        if (declaration.type !== 'TSModuleDeclaration' || declaration.id.type === 'Literal')
            continue;

        const names = [];
        for (let id = declaration.id; id; id = id.left) names.unshift((id.right ?? id).name);
        const path = names.map((name) => {
            const siblings = owner?.children ?? localNamespaces;
            if (!siblings.has(name)) {
                siblings.set(name, { name, exports: new Set(), children: new Map() });
            }
            owner?.exports.add(name);
            return (owner = siblings.get(name));
        });
        paths.set(declaration, path);
        collectNamespaces(declaration.body.body, owner, paths);
    }
}

/**
 * Returns whether `statement` declares variables whose only storage is the namespace object.
 * @param {Node} statement
 */
function isPropertyExport({ type, declaration }) {
    if (type !== 'ExportNamedDeclaration') return false;
    return declaration?.declare || declaration?.kind === 'let' || declaration?.kind === 'var';
}

/**
 * @param {string} source
 * @param {Node} program the syntax tree of `source`
 */
function qualifyNamespaceExports(source, program) {
    /** @type {Map<Node, Namespace[]>} */
    const paths = new Map();
    collectNamespaces(program.body, undefined, paths);

    /** @type {{offset: number, text: string}[]} */
    const insertions = [];
    /** @type {Set<Node>} the identifiers that declare property exports, which oxc initializes */
    const exportBindings = new Set();
    /** @type {Set<number>} the offsets of shorthand properties */
    const shorthandOffsets = new Set();

    /**
     * @param {Node} statement a namespace declaration, with its `export` if it has one
     * @param {Namespace[]} path
     * @param {Qualifiers} outerQualifiers
     */
    function visitNamespace(statement, path, outerQualifiers) {
        const alias = `$ns${statement.start}`;
        const qualifiers = new Map(outerQualifiers);
        let qualifier = alias;
        for (const namespace of path) {
            qualifier += `.${namespace.name}`;
            for (const name of namespace.exports) qualifiers.set(name, qualifier);
        }
        const block = unwrapExport(statement).body;
        for (const binding of block.body.filter(isPropertyExport).flatMap(getBindings)) {
            exportBindings.add(binding);
        }

        const insertionCount = insertions.length;
        visitNode(block, qualifiers);
        if (insertions.length === insertionCount) return;
        const { name } = path[0];
        const text = `const ${alias} = { get ${name}() { return ${name}; } }; `;
        insertions.push({ offset: statement.start, text });
    }

    /**
     * @param {Node} node
     * @param {Qualifiers} qualifiers
     */
    function visitNode(node, qualifiers) {
        const declaration = unwrapExport(node);
        if (declaration.declare) return;
        const path = paths.get(declaration);
        if (path) return visitNamespace(node, path, qualifiers);
        if (qualifiers.size === 0 && node.type !== 'TSModuleBlock') return;

        if (node.shorthand) shorthandOffsets.add(node.start);
        if (node.type === 'Identifier' && qualifiers.has(node.name) && !exportBindings.has(node)) {
            const key = shorthandOffsets.has(node.start) ? `${node.name}: ` : '';
            insertions.push({ offset: node.start, text: `${key}${qualifiers.get(node.name)}.` });
        }

        const shadowing = getScopeDeclarations(node)
            .flatMap(getBindings)
            .filter((binding) => qualifiers.has(binding.name) && !exportBindings.has(binding));
        const innerQualifiers = shadowing.length > 0 ? new Map(qualifiers) : qualifiers;
        for (const { name } of shadowing) innerQualifiers.delete(name);
        for (const child of getValueChildren(node)) visitNode(child, innerQualifiers);
    }

    for (const statement of program.body) visitNode(statement, new Map());

    insertions.sort((a, b) => a.offset - b.offset);
    const parts = insertions.map(
        ({ offset, text }, index) => source.slice(insertions[index - 1]?.offset, offset) + text,
    );
    return parts.join('') + source.slice(insertions.at(-1)?.offset);
}

module.exports = { qualifyNamespaceExports };
