// A few quick cases of tests/system/faults/matrix.test.js. `make test-faults` runs all of them.

import { test } from 'node:test';

import { injectors } from '../system/faults/injectors.js';
import { runFaultCase, SUCCESS } from '../system/faults/case.js';
import { createFixture } from '../system/faults/fixture.js';

for (const [fault, phase, expected] of [
    ['connections dropped', 'create', SUCCESS],
    ['container killed', 'publish', /sandbox lost/],
    ['container killed', 'collect', /sandbox lost/],
]) {
    test(`${fault}, in ${phase}`, async (t) =>
        runFaultCase(await createFixture(t), phase, injectors[fault], expected));
}
