// Reads process information from /proc.

import { readdirSync, readFileSync, readlinkSync } from 'node:fs';

/** Returns `read()`, or `fallback` if the process or descriptor no longer exists. */
function readFileOrDefault(read, fallback) {
    try {
        return read();
    } catch (error) {
        if (!['ENOENT', 'ESRCH'].includes(error.code)) throw error;
        return fallback;
    }
}

const readProcFile = (pid, name) =>
    readFileOrDefault(() => readFileSync(`/proc/${pid}/${name}`, 'utf8'), '');

export const getCommandLine = (pid) => readProcFile(pid, 'cmdline').replaceAll('\0', ' ').trim();

export const isAlive = (pid) => /^State:\s+[^Z]/m.test(readProcFile(pid, 'status'));

export const isSanitized = (pid) => readProcFile(pid, 'maps').includes('libasan');

const readStatusBytes = (pid, field) =>
    1024 * (readProcFile(pid, 'status').match(RegExp(`${field}:\\s+(\\d+)`))?.[1] ?? 0);

export const getResidentBytes = (pid) => readStatusBytes(pid, 'VmRSS');
export const getPeakResidentBytes = (pid) => readStatusBytes(pid, 'VmHWM');

/** Returns the PIDs of all descendants of `pid`, including zombies. */
export function listDescendants(pid) {
    const parents = new Map();
    for (const childPid of readdirSync('/proc').map(Number).filter(Boolean)) {
        parents.set(childPid, Number(readProcFile(childPid, 'status').match(/PPid:\s+(\d+)/)?.[1]));
    }
    const collectDescendants = (rootPid) =>
        [...parents].flatMap(([childPid, parent]) =>
            parent === rootPid ? [childPid, ...collectDescendants(childPid)] : [],
        );
    return collectDescendants(pid);
}

/** Returns the target of each open descriptor of `pid`, as `socket:[123]` or a path. */
export const listDescriptors = (pid) =>
    readdirSync(`/proc/${pid}/fd`).flatMap((fd) =>
        readFileOrDefault(() => [readlinkSync(`/proc/${pid}/fd/${fd}`)], []),
    );
