// Checks scripts with the native TypeScript compiler, which stays running between checks.
//
// A script is checked as a module. There is no wrapper that it could escape or that shifts
// positions. The diagnostic for a top-level `return` is ignored.

import { createFileSystem, createFileSystemLayer } from 'typescript/fs';
import { API, flattenDiagnosticMessage } from 'typescript/sync';
import unwrap from '../isolate/unwrap.js';
import { loadLibrary } from './library.js';
import { findForbiddenSyntax, mayContainForbiddenSyntax } from './forbidden-syntax.js';

/**
 * @typedef {{line: number, column: number, message: string}} Diagnostic 1-based, in UTF-16 units
 * @typedef {{position: number, message: string}} RawDiagnostic
 */

const SCRIPT = '/script.ts';
const TOOLS = '/tools.d.ts';
const MAX_DIAGNOSTICS = 50;
const MAX_MESSAGE_LENGTH = 2000;

const RETURN_OUTSIDE_FUNCTION = 1108;

// `data` has type `any`, and `data.items.map((x) => x.id)` must pass. Turning off noImplicitAny
// instead would also let `tools.inv["no-such-tool"]` pass.
const MISSING_ANNOTATION = [7005, 7006, 7008, 7010, 7011, 7018, 7019, 7022, 7023, 7024, 7031, 7034];

const IGNORED_CODES = new Set([RETURN_OUTSIDE_FUNCTION, ...MISSING_ANNOTATION]);

// Checks are short and sequential, so waking more threads costs more than it saves. A small heap
// reuses its pages, which is faster than faulting in new ones.
process.env.GOMAXPROCS = '1';
process.env.GOGC = '50';

const api = new API({ cwd: '/' });
const library = loadLibrary(api);
const { options: compilerOptions } = api.parseJsonConfigFileContent(
    {
        files: [SCRIPT],
        compilerOptions: {
            strict: true,
            useUnknownInCatchVariables: false,
            target: 'esnext',
            module: 'esnext',
            moduleDetection: 'force',
            noLib: true,
            types: [],
            noEmit: true,
            noResolve: true,
            skipLibCheck: true,
        },
    },
    { configDirectory: '/' },
);

/**
 * @param {string} script
 * @param {RawDiagnostic} diagnostic
 * @returns {Diagnostic}
 */
function locateDiagnostic(script, { position, message }) {
    const lines = script.slice(0, position).split(/\r\n|[\n\r\u2028\u2029]/);
    return {
        line: lines.length,
        column: (lines.at(-1) ?? '').length + 1,
        message: message.slice(0, MAX_MESSAGE_LENGTH).toWellFormed(),
    };
}

/**
 * @param {readonly import('typescript/sync').Diagnostic[]} diagnostics
 * @returns {RawDiagnostic[]}
 */
function filterDiagnostics(diagnostics) {
    return diagnostics
        .filter(({ code }) => !IGNORED_CODES.has(code))
        .map((diagnostic) => ({
            position: diagnostic.pos,
            message: flattenDiagnosticMessage(diagnostic, '\n'),
        }));
}

/**
 * Returns the diagnostics of the first failing phase, as those of later phases mostly follow from
 * them.
 * @param {import('typescript/sync').Program} program
 * @param {string} script
 * @returns {RawDiagnostic[]}
 */
function collectDiagnostics(program, script) {
    const syntaxErrors = filterDiagnostics(program.getSyntacticDiagnostics(SCRIPT));
    const position = unwrap.findMarkdown(script, syntaxErrors.length === 0);
    if (position >= 0) return [{ position, message: `${unwrap.MARKDOWN_ADVICE}.` }];
    if (syntaxErrors.length > 0) return syntaxErrors;

    if (mayContainForbiddenSyntax(script)) {
        const file = program.getSourceFile(SCRIPT);
        if (!file) throw new Error('the compiler has no source file for the script');
        const violations = findForbiddenSyntax(file);
        if (violations.length > 0) return violations;
    }
    return filterDiagnostics(program.getSemanticDiagnostics(SCRIPT));
}

/** One set of declarations, parsed once. The compiler can read only these and the library. */
export class Project {
    #baseSnapshot;
    #programId;

    /** @param {string} declarations */
    constructor(declarations) {
        /** @type {typeof library} */
        const files = [...library, [TOOLS, declarations], [SCRIPT, '']];
        this.#baseSnapshot = api.createSnapshot({
            fileSystem: createFileSystem(files),
            createPrograms: [{ rootFiles: files.map(([path]) => path), compilerOptions }],
        });
        this.#programId = this.#baseSnapshot.operation.createdPrograms[0].id;
    }

    /**
     * @param {string} script
     * @param {(diagnostics: Diagnostic[]) => void} onDiagnostics called before the blocking cleanup
     */
    checkScript(script, onDiagnostics) {
        const snapshot = this.#baseSnapshot.update({
            fileSystem: createFileSystemLayer([[SCRIPT, script]]),
            ensurePrograms: [this.#programId],
        });
        try {
            const program = snapshot.getProgram(this.#programId);
            if (!program) throw new Error('the compiler snapshot has no program');
            const diagnostics = collectDiagnostics(program, script).sort(
                (a, b) => a.position - b.position,
            );
            onDiagnostics(
                diagnostics
                    .slice(0, MAX_DIAGNOSTICS)
                    .map((diagnostic) => locateDiagnostic(script, diagnostic)),
            );
        } finally {
            snapshot.dispose();
        }
    }

    dispose() {
        this.#baseSnapshot.dispose();
    }
}
