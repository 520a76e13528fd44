// Starts isolate-server.js on this machine, outside any container.

import { join } from 'node:path';

import { clients, defer } from '../../harness/index.js';
import { Reply } from '../../harness/reply.js';

/** Returns a short TypeScript snippet that returns `n`. */
export const makeTypicalSnippet = (n) => `
    interface Order { id: number; total: number }
    const orders: Order[] = [1, 2, 3].map((id) => ({ id, total: id * ${n} }));
    const sum = (list: Order[]): number => list.reduce((all, order) => all + order.total, 0);
    console.log('orders:', orders.length);
    return sum(orders) / 6;`;

/**
 * Returns an object with a manager's `call(tool, args)` method. Its only tool is run_typescript.
 */
export async function startIsolateBaseline(scope) {
    const command = process.execPath;
    const args = ['--no-node-snapshot', join(import.meta.dirname, 'isolate-server.js')];
    const client = clients.legacy.create();
    await client.connect(new clients.legacy.Transport({ command, args }));
    defer(scope, () => client.close());
    return {
        call: async (name, args) => new Reply(await client.callTool({ name, arguments: args })),
    };
}
