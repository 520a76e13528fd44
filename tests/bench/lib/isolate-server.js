// The isolate baseline: a server on the official SDK that runs esbuild's transform and a new
// isolated-vm isolate for each call. Its console and fetch are minimal, which favours the baseline.

import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StdioServerTransport } from '@modelcontextprotocol/sdk/server/stdio.js';
import { transform } from 'esbuild';
import ivm from 'isolated-vm';
import { z } from 'zod';

const SHIMS = `
    const formatValue = (value) => (typeof value === 'string' ? value : JSON.stringify(value));
    globalThis.console = { log: (...values) => $0(values.map(formatValue).join(' ')) };
    globalThis.fetch = async (url) => {
        const text = await $1.apply(undefined, [url], { result: { promise: true } });
        return { text: async () => text };
    };`;

const download = new ivm.Reference(async (url) => (await fetch(url)).text());

async function runTypeScript({ code }) {
    const start = performance.now();
    const script = await transform(`(async () => {${code}\n})().then(JSON.stringify)`, {
        loader: 'ts',
    });
    const isolate = new ivm.Isolate({ memoryLimit: 512 });
    try {
        const lines = [];
        const context = await isolate.createContext();
        await context.evalClosure(SHIMS, [(line) => void lines.push(line), download]);
        const result = await context.eval(script.code, { promise: true, timeout: 30_000 });
        const heading = `Ran in ${(performance.now() - start).toFixed(1)} ms`;
        const text = `${heading}\n\nstdout:\n${lines.join('\n')}\n\nresult:\n${result}`;
        return { content: [{ type: 'text', text }] };
    } finally {
        isolate.dispose();
    }
}

const server = new McpServer({ name: 'isolate-baseline', version: '1' });
server.registerTool('run_typescript', { inputSchema: { code: z.string() } }, runTypeScript);
await server.connect(new StdioServerTransport());
