// A manager's resource usage: memory over time, and the resources that remain after the workload.

import { listContainersByLabel, runDocker } from '../../harness/docker.js';
import { getResidentBytes, listDescendants, listDescriptors } from '../../harness/process.js';

const MiB = 1 << 20;
const UNITS = { B: 1, KiB: 1024, MiB, GiB: 1024 * MiB };

/** libcurl keeps up to this many idle connections. */
const CACHED_CONNECTIONS = 32;

/**
 * Returns the mean memory usage of the manager's workers, or undefined if one exited during the
 * measurement.
 */
async function getMeanWorkerBytes(pid) {
    const containers = await listContainersByLabel(`sandpit.pid=${pid}`);
    const names = containers.filter(({ role }) => role === 'worker').map(({ name }) => name);
    if (names.length === 0) return undefined;
    const format = '--format={{.MemUsage}}';
    const table = await runDocker('stats', '--no-stream', format, ...names).catch(() => '');
    const sizes = [...table.matchAll(/^([\d.]+)(\w+)/gm)].map(([, n, unit]) => n * UNITS[unit]);
    return sizes.length > 0 ? sizes.reduce((a, b) => a + b) / sizes.length : undefined;
}

/** The sampled gauges. Each may grow by 10% plus `toleranceBytes`. */
export const gauges = [
    { name: 'manager', read: getResidentBytes, toleranceBytes: 2 * MiB },
    { name: 'mean worker', read: getMeanWorkerBytes, toleranceBytes: 16 * MiB },
];

const getMedian = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** Compares the second quarter of `samples` with the last. The first quarter is the warm-up. */
export function computeTrend(samples, toleranceBytes) {
    const quarter = Math.ceil(samples.length / 4);
    const [early, late] = [samples.slice(quarter, 2 * quarter), samples.slice(-quarter)].map(
        getMedian,
    );
    return {
        earlyMiB: early / MiB,
        lateMiB: late / MiB,
        isFlat: late <= early * 1.1 + toleranceBytes,
    };
}

/** Counts a manager's resources, excluding the one socket and two fibers of each container. */
export async function countResources({ pid, countFibers }) {
    const containers = await listContainersByLabel(`sandpit.pid=${pid}`);
    const countByRole = (...roles) => containers.filter(({ role }) => roles.includes(role)).length;
    const descriptors = listDescriptors(pid);
    const sockets = descriptors.filter((target) => target.startsWith('socket:')).length;
    return {
        'run containers': countByRole('run', 'named'),
        'worker containers': countByRole('worker'),
        'other containers': containers.length - countByRole('run', 'named', 'worker'),
        sockets: sockets - containers.length,
        'other descriptors': descriptors.length - sockets,
        processes: listDescendants(pid).length,
        ...(countFibers && { fibers: (await countFibers()) - 2 * containers.length }),
    };
}

/**
 * Returns the maximum resource counts of an idle manager, given its counts `before` the workload.
 */
export const getResourceLimits = (before, clientCount) => ({
    ...before,
    'run containers': 2 * clientCount, // the pool
    'worker containers': 2 * clientCount, // an isolate worker and a checker
    'other containers': 2 * clientCount, // an installer and a publisher
    sockets: before.sockets + CACHED_CONNECTIONS,
});
