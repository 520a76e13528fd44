// docs/limits.md agrees with its tests and with the settings, and its quick rows are enforced.

import assert from 'node:assert/strict';
import { test } from 'node:test';

import checks from '../system/limits/rows.js';
import {
    documentedLimits,
    GiB,
    MiB,
    readProject,
    registerRowTests,
    rowCount,
    startDefaultManager,
    UNITS,
} from '../system/limits/table.js';
import { fileScope } from '../harness/index.js';

const defaultManager = await startDefaultManager(fileScope);

test('each documented limit has a check, and each check a documented limit', () => {
    assert.deepEqual(Object.keys(checks), Object.keys(documentedLimits));
    assert.equal(Object.keys(documentedLimits).length, rowCount);
});

test('each check that is deferred to another suite exists there', () => {
    for (const { suite, title } of Object.values(checks).filter((check) => check.suite)) {
        assert.ok(readProject(`tests/${suite}.test.js`).includes(title), `${suite}: ${title}`);
    }
});

test("a row that names a setting states that setting's default", () => {
    const settings = readProject('docs/settings.md');
    const defaultScales = { RUN_SCRIPT_TIMEOUT: 1, NODE_CONTAINER_TIMEOUT: UNITS.s };
    for (const { limit, unit, setting } of Object.values(documentedLimits).filter(
        (row) => row.setting,
    )) {
        const row = RegExp(`^\\| \`${setting}\` \\|[^|]*\\|[^|]*\\| \`(\\d+)(\\w?)\``, 'm');
        const [, digits, suffix] = settings.match(row);
        const scales = /iB/.test(unit) ? { m: MiB, g: GiB } : { s: UNITS.s, m: UNITS.min };
        assert.equal(digits * (scales[suffix] ?? defaultScales[setting] ?? 1), limit, setting);
    }
});

registerRowTests(checks, 'quick', defaultManager);
