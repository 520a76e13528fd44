// Workloads with a variable size. Each has a default `size`. `runMcp` runs it through a client and
// checks the result. `getCommand` returns a shell command that must print `size`, and `getSetup` an
// untimed command that runs first.

import assert from 'node:assert/strict';

const assertPrintedSize = (reply, size) => assert.equal(reply.assertOk().json, size);
const assertReturnedSize = (reply, size) =>
    assert.match(reply.assertOk().text, RegExp(`\n${size}$`));
const assertValue = (reply, size) =>
    assert.equal(reply.assertOk().result.structuredContent.value, size);

const makeFileSizeCode = (path) => `console.log((await import('fs')).statSync('${path}').size)`;
const makeFileCountCode = (path) =>
    `console.log((await import('fs')).readdirSync('${path}').length)`;
const makeWriteFileCode = (path, size) =>
    `(await import('fs')).writeFileSync('${path}', Buffer.alloc(${size}))`;
const makeWriteFilesCode = (size) => `
    const fs = await import('fs');
    for (let i = 0; i < ${size}; i++) fs.writeFileSync(i + '.txt', 'no. ' + i)`;
const makeFillCommand = (size) => `head -c ${size} /dev/zero | tr '\\0' x`;
const makeLongScriptCommand = (size, before, after) =>
    `{ printf '${before}"'; ${makeFillCommand(size)}; printf '"${after}'; } >long.js`;
const makeLogCode = (size) => `for (let i = 0; i < ${size}; i++) console.log(i);`;
const makeToolCallsCode = (size) => `
    let sum = 0;
    while (sum < ${size}) ({ sum } = await tools.s.add({ a: sum, b: 1 }));
    return sum`;
const makeToolResultCode = (size) => `return (await tools.s.big({ bytes: ${size} })).length`;

export const WORKLOADS = {
    'bytes of source': {
        size: 1e6,
        runMcp: async (caller, size) =>
            assertPrintedSize(await caller.run(`console.log('${'x'.repeat(size)}'.length)`), size),
        getSetup: (size) => makeLongScriptCommand(size, 'console.log(', '.length)'),
        getCommand: () => 'sandpit run long.js',
    },
    'bytes of output': {
        size: 5e6,
        async runMcp(caller, size) {
            const reply = await caller.run(`process.stdout.write('x'.repeat(${size}))`);
            assert.match(reply.assertOk().stdout, RegExp(`${size}`));
        },
        getCommand: (size) => `sandpit run -e "process.stdout.write('x'.repeat(${size}))" | wc -c`,
    },
    'bytes of a file in': {
        size: 3e6,
        async runMcp(caller, size) {
            const content = Buffer.alloc(size).toString('base64');
            const files = [{ path: 'data', content, encoding: 'base64' }];
            assertPrintedSize(await caller.run(makeFileSizeCode('data'), { files }), size);
        },
        getSetup: (size) =>
            `${makeFillCommand(size)} >data; echo "${makeFileSizeCode('data')}" >index.mjs`,
        getCommand: () => 'sandpit run .',
    },
    'bytes of a file out': {
        size: 10e6,
        async runMcp(caller, size) {
            const { uri } = (await caller.run(makeWriteFileCode('data', size)))
                .assertOk()
                .getFile('data');
            assert.equal((await caller.readResource(uri)).length, size);
        },
        getCommand: (size) =>
            `sandpit run --out . -e "${makeWriteFileCode('data', size)}" && stat -c %s data`,
    },
    'files in': {
        size: 1000,
        async runMcp(caller, size) {
            const files = Array.from({ length: size }, (_, i) => ({
                path: `in/${i}.txt`,
                content: `no. ${i}`,
            }));
            assertPrintedSize(await caller.run(makeFileCountCode('in'), { files }), size);
        },
        getSetup: (size) =>
            `mkdir in; for i in $(seq ${size}); do echo $i >in/$i; done
            echo "${makeFileCountCode('in')}" >index.mjs`,
        getCommand: () => 'sandpit run .',
    },
    'files out': {
        size: 1000,
        async runMcp(caller, size) {
            assert.match(
                (await caller.run(makeWriteFilesCode(size))).assertOk().text,
                RegExp(`${size - 100}`),
            );
        },
        getCommand: (size) => `sandpit run --out . -e "${makeWriteFilesCode(size)}" && ls | wc -l`,
    },
    'bytes of a snippet': {
        size: 5e5,
        async runMcp(caller, size) {
            const code = `return '${'x'.repeat(size)}'.length`;
            assertReturnedSize(await caller.call('run_typescript', { code }), size);
        },
        getSetup: (size) => makeLongScriptCommand(size, 'return ', '.length'),
        getCommand: () => 'sandpit eval long.js',
    },
    'console calls of a snippet': {
        size: 1e4,
        async runMcp(caller, size) {
            const code = `${makeLogCode(size)} return ${size}`;
            assertReturnedSize(await caller.call('run_javascript', { code }), size);
        },
        getCommand: (size) => `sandpit eval -e "${makeLogCode(size)}" | wc -l`,
    },
    'tool calls of a script': {
        size: 200,
        runMcp: async (caller, size) =>
            assertValue(await caller.call('run', { script: makeToolCallsCode(size) }), size),
        getCommand: (size) => `sandpit script -e "${makeToolCallsCode(size)}"`,
    },
    "bytes of a tool's result": {
        size: 1e6,
        runMcp: async (caller, size) =>
            assertValue(await caller.call('run', { script: makeToolResultCode(size) }), size),
        getCommand: (size) => `sandpit script -e "${makeToolResultCode(size)}"`,
    },
};
