// Exits with a clear message if Node is too old for the workers. Load this before any other module.
'use strict';

const MIN_NODE_VERSION = 26;

if (Number.parseInt(process.versions.node) < MIN_NODE_VERSION) {
    console.error(
        `the image has Node ${process.version}; workers need ${MIN_NODE_VERSION} or later`,
    );
    process.exit(1);
}
