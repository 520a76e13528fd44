// The tools of the upstream servers in the code mode tests. Each server creates its own instance.

import { appendFileSync, readdirSync, statSync } from 'node:fs';
import { once } from 'node:events';

const readOnly = { readOnlyHint: true };
const string = { type: 'string' };
const number = { type: 'number' };
const anyObject = { type: 'object' };

export const makeObjectSchema = (properties, required = Object.keys(properties)) => ({
    type: 'object',
    properties,
    required,
});

const makeTextResult = (value) => ({ content: [{ type: 'text', text: value }] });
const makeStructuredResult = (value) => ({
    ...makeTextResult(JSON.stringify(value)),
    structuredContent: value,
});

const defineTool = (name, inputSchema, run, rest) => ({
    name,
    inputSchema,
    annotations: readOnly,
    run,
    ...rest,
});

const addTool = defineTool(
    'add',
    makeObjectSchema({ a: number, b: number }),
    ({ a, b }) => makeStructuredResult({ sum: a + b }),
    {
        description: 'Adds two numbers.',
        outputSchema: makeObjectSchema({ sum: number }),
    },
);

const treeSchema = {
    ...makeObjectSchema({ root: { $ref: '#/$defs/node' } }),
    $defs: {
        node: makeObjectSchema(
            { size: number, children: { type: 'array', items: { $ref: '#/$defs/node' } } },
            ['size'],
        ),
    },
};

const orderSchema = {
    ...makeObjectSchema({
        id: { ...string, pattern: '^[A-Z]\\d+$' },
        count: { type: 'integer', minimum: 1 },
    }),
    patternProperties: { '^x\\-': { ...string, pattern: '^[\\w-.]+\\:$' } },
    additionalProperties: false,
};

function createDemoTools(notifyListChanged) {
    const journal = [];
    const waiting = [];
    const recordInput = (input) => {
        journal.push(input);
        return makeTextResult('done');
    };
    const tools = [
        addTool,
        defineTool('echo', anyObject, makeStructuredResult),
        defineTool('get-item', makeObjectSchema({ id: string }), makeStructuredResult),
        defineTool('say', makeObjectSchema({ text: string }), (input) =>
            makeTextResult(input.text),
        ),
        defineTool('blocks', anyObject, () => ({
            content: [...makeTextResult('a').content, ...makeTextResult('b').content],
        })),
        defineTool('fail', anyObject, () => ({ ...makeTextResult('out of stock'), isError: true })),
        defineTool('big', makeObjectSchema({ bytes: number }), ({ bytes }) =>
            makeTextResult('x'.repeat(bytes)),
        ),
        defineTool('tree', treeSchema, recordInput),
        defineTool('order', orderSchema, recordInput),
        defineTool('write', anyObject, recordInput, { annotations: undefined }),
        defineTool('append', anyObject, recordInput, { annotations: { destructiveHint: false } }),
        defineTool('journal', anyObject, () => makeTextResult(JSON.stringify(journal))),
        defineTool('meet', makeObjectSchema({ count: number }), ({ count }) => {
            const allArrived = new Promise((resolve) => waiting.push(resolve));
            if (waiting.length === count)
                waiting.splice(0).forEach((resolve) => resolve(makeTextResult('met')));
            return allArrived;
        }),
        defineTool('hang', anyObject, async (_, signal) => {
            recordInput('hanging');
            if (!signal.aborted) await once(signal, 'abort');
            return recordInput('cancelled');
        }),
        defineTool('grow', makeObjectSchema({ name: string }), async ({ name }) => {
            tools.push(defineTool(name, anyObject, () => makeTextResult(name)));
            await notifyListChanged();
            return makeTextResult('grown');
        }),
        defineTool('noisy', anyObject, async () => {
            await new Promise((resolve) => process.stderr.write('n'.repeat(1 << 20), resolve));
            return makeTextResult('quiet now');
        }),
        defineTool('sockets', anyObject, () => {
            const paths = readdirSync('/dev/fd').map((fd) => `/dev/fd/${fd}`);
            const isSocket = (path) => statSync(path, { throwIfNoEntry: false })?.isSocket();
            return makeTextResult(JSON.stringify(paths.filter(isSocket)));
        }),
        defineTool('die', makeObjectSchema({ log: string }), ({ log }) => {
            appendFileSync(log, 'called\n');
            process.exit(3);
        }),
    ];
    return tools;
}

const createMathTools = () => [
    addTool,
    defineTool('multiply', addTool.inputSchema, ({ a, b }) =>
        makeStructuredResult({ product: a * b }),
    ),
];

const repository = { owner: string, repo: string };

const createGithubTools = () => [
    defineTool(
        'issues.list',
        makeObjectSchema({ ...repository, state: { enum: ['open', 'closed'] }, limit: number }, [
            'owner',
            'repo',
        ]),
        ({ repo }) => makeTextResult(JSON.stringify([{ repo, title: 'Login fails' }])),
        { description: 'Lists the issues of a repository.' },
    ),
    defineTool(
        'issues.create',
        makeObjectSchema({ ...repository, title: string }),
        makeStructuredResult,
        {
            description: 'Creates an issue, which may be about a calendar.',
            annotations: { destructiveHint: true },
        },
    ),
];

const createGmailTools = () => [
    defineTool('messages.list', makeObjectSchema({ query: string }), ({ query }) =>
        makeTextResult(JSON.stringify([query])),
    ),
];

const createCalendarTools = () => [
    defineTool('events.list', makeObjectSchema({ day: string }), makeStructuredResult, {
        description: 'Lists the events of one day.',
        outputSchema: makeObjectSchema({ day: string }),
    }),
];

/** Returns `count` tools, each with its own types, as in a large installation. */
const createManyTools = (_, count) => [
    ...createDemoTools(),
    ...Array.from({ length: count - createDemoTools().length }, (__, i) =>
        defineTool(
            `update_record_${i}`,
            makeObjectSchema(
                {
                    id: { ...string, description: `Which record of kind ${i}.` },
                    state: { enum: ['open', 'closed', `stage${i}`] },
                    tags: { type: 'array', items: string },
                    owner: makeObjectSchema({ name: string, age: number }, ['name']),
                },
                ['id'],
            ),
            ({ id }) => makeStructuredResult({ id }),
            {
                description: `Updates a record of kind ${i}.`,
                outputSchema: makeObjectSchema({ id: string }),
            },
        ),
    ),
];

export const toolsets = {
    demo: createDemoTools,
    math: createMathTools,
    github: createGithubTools,
    gmail: createGmailTools,
    calendar: createCalendarTools,
    many: createManyTools,
};
