// The limits in docs/limits.md that take a long time to reach.

import { fileScope } from '../../harness/index.js';
import checks from './rows.js';
import { registerRowTests, startDefaultManager } from './table.js';

registerRowTests(checks, 'slow', await startDefaultManager(fileScope));
