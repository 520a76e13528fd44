// The timeouts in docs/limits.md that cannot be configured. Their tests wait concurrently.

import { describe } from 'node:test';

import checks from './rows.js';
import { registerRowTests } from './table.js';

describe('timeouts', { concurrency: true }, () => registerRowTests(checks, 'timeout'));
