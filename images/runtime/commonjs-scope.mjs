// The CommonJS variables, for a snippet that also has `import` or top-level `await`.

import { createRequire } from 'node:module';

import { createMainModule } from './snippet-support.cjs';

const main = createMainModule();
const { exports: mainExports, filename, path: directory } = main;
const mainRequire = createRequire(filename);

export {
    directory as __dirname,
    filename as __filename,
    mainExports as exports,
    main as module,
    mainRequire as require,
};
