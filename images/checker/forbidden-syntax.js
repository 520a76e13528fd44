// Finds syntax that would disable the type check, or change the declarations that it uses.

import { SyntaxKind } from 'typescript/ast';

/**
 * @typedef {import('typescript/ast').Node} Node
 * @typedef {import('./compiler.js').RawDiagnostic} RawDiagnostic
 */

const DIRECTIVE = /@ts-(?:ignore|expect-error|nocheck)|\/\/\/\s*<\s*(?:reference|amd-)/gi;
const KEYWORD = /\b(?:import|export|declare)\b|<!--/;

const NO_IMPORT =
    'A script cannot import: call tools instead, or use run_js_ephemeral for packages.';
const NO_EXPORT = "A script cannot export: use 'return' to return a value.";
const NO_DECLARE =
    "A script cannot use 'declare': only the declarations that create_types returns exist.";
const NO_HTML_COMMENT = "JavaScript parses '<!--' as a comment: put a space after the '<'.";

const LITERALS = new Set([
    SyntaxKind.StringLiteral,
    SyntaxKind.RegularExpressionLiteral,
    SyntaxKind.NoSubstitutionTemplateLiteral,
    SyntaxKind.TemplateHead,
    SyntaxKind.TemplateMiddle,
    SyntaxKind.TemplateTail,
]);

/**
 * Fetching the syntax tree costs a round trip, so this text scan skips it for most scripts.
 * @param {string} script
 */
export function mayContainForbiddenSyntax(script) {
    return KEYWORD.test(script) || script.search(DIRECTIVE) >= 0;
}

/**
 * @param {Node} node
 * @returns {string | undefined}
 */
function getViolation(node) {
    switch (node.kind) {
        case SyntaxKind.ImportDeclaration:
        case SyntaxKind.ExternalModuleReference:
        case SyntaxKind.ImportType:
        case SyntaxKind.ImportKeyword:
            return NO_IMPORT;
        case SyntaxKind.MetaProperty:
            return node.getText().startsWith('import') ? NO_IMPORT : undefined;
        case SyntaxKind.ExportDeclaration:
        case SyntaxKind.ExportAssignment:
        case SyntaxKind.NamespaceExportDeclaration:
            return NO_EXPORT;
        case SyntaxKind.ExportKeyword: // allowed inside a namespace
            return node.parent.parent.kind === SyntaxKind.SourceFile ? NO_EXPORT : undefined;
        case SyntaxKind.DeclareKeyword: // allowed on a class's field
            return node.parent.kind === SyntaxKind.PropertyDeclaration ? undefined : NO_DECLARE;
        case SyntaxKind.PrefixUnaryExpression: // V8 would run different code than was checked
            return node.getSourceFile().text.startsWith('<!--', node.getStart() - 1)
                ? NO_HTML_COMMENT
                : undefined;
        default:
            return undefined;
    }
}

/**
 * @param {import('typescript/ast').SourceFile} file
 * @returns {RawDiagnostic[]}
 */
export function findForbiddenSyntax(file) {
    /** @type {RawDiagnostic[]} */
    const diagnostics = [];
    const inLiteral = new Uint8Array(file.text.length);

    /** @type {Node[]} */
    const pending = [file];
    for (let node = pending.pop(); node; node = pending.pop()) {
        const message = getViolation(node);
        if (message) diagnostics.push({ position: node.getStart(file), message });
        if (LITERALS.has(node.kind)) inLiteral.fill(1, node.getStart(file), node.end);
        node.forEachChild((child) => void pending.push(child));
    }

    for (const { 0: directive, index } of file.text.matchAll(DIRECTIVE)) {
        if (inLiteral[index]) continue;
        const message = `The type check cannot be altered: remove '${directive}' and fix the errors.`;
        diagnostics.push({ position: index, message });
    }
    return diagnostics;
}
