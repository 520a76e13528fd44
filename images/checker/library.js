// The declarations available to every script: the ECMAScript library and web.d.ts.
//
// The compiler merges interfaces that span several files again for every check, but those within
// one file only once. The library's files are therefore concatenated.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';

const REFERENCE = /^\/\/\/ <reference .*/gm;
const MODULE = /^export \{\};/m;

/**
 * @param {import('typescript/sync').API} api
 * @returns {[path: string, text: string][]}
 */
export function loadLibrary(api) {
    const webPath = join(import.meta.dirname, 'web.d.ts');
    const program = api.createProgram([webPath], { lib: ['lib.es2025.d.ts'], types: [] });
    const texts = program
        .getSourceFileNames()
        .map((path) => readFileSync(path, 'utf8').replace(REFERENCE, ''));
    program.dispose();

    const globalDeclarations = texts.filter((text) => !MODULE.test(text)).join('\n');
    const modules = texts.filter((text) => MODULE.test(text));
    return [globalDeclarations, ...modules].map((text, i) => [`/library${i}.d.ts`, text]);
}
