// Importing this file initializes the ES module loader, and loads the built-in modules that most
// scripts and packages import.

import 'node:fs';
import 'node:fs/promises';
import 'node:os';
import 'node:path';
import 'node:url';
import 'node:util';
import 'node:zlib';
