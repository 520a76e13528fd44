// Measures a manager's start-up time, and its memory usage while idle.

import { readFileSync } from 'node:fs';
import { join } from 'node:path';

import { binary, clients, createUser, startManager } from '../harness/index.js';
import { collectSamples, measureDuration, waitInterval, withScope } from './lib/measure.js';
import { requireBelow, requireSpeedup } from './lib/table.js';

async function measureStartup(command, args, env) {
    const client = clients.legacy.create();
    await waitInterval();
    const elapsed = await measureDuration(async () => {
        await client.connect(
            new clients.legacy.Transport({ command, args, env, stderr: 'ignore' }),
        );
        await client.listTools();
    });
    await client.close();
    return elapsed;
}

function getResidentMiB(pid) {
    return readFileSync(`/proc/${pid}/status`, 'utf8').match(/VmRSS:\s+(\d+)/)[1] / 1024;
}

export default async function (bench) {
    const user = createUser(bench);
    const minimal = join(import.meta.dirname, 'lib/minimal-server.js');
    bench.report('start to first tools/list', {
        baseline: await collectSamples(15, () =>
            measureStartup(process.execPath, [minimal], user.env),
        ),
        sandpit: await collectSamples(15, () => measureStartup(binary, ['mcp'], user.env)),
        target: requireSpeedup(10),
    });

    for (const [label, prepareManager] of Object.entries({
        'idle manager, resident': () => {},
        'idle manager after an install, resident': (sandpit) =>
            sandpit
                .run(`import 'ms'`, { dependencies: ['ms@2'] })
                .then((reply) => reply.assertOk()),
    })) {
        const resident = await withScope(async (scope) => {
            const sandpit = await startManager(scope, { user });
            await prepareManager(sandpit);
            await collectSamples(4, waitInterval);
            return getResidentMiB(sandpit.pid);
        });
        bench.report(label, { sandpit: [resident], unit: 'MiB', target: requireBelow(20) });
    }
}
