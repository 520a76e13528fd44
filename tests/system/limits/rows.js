// A check for each row of docs/limits.md, in the order of its sections.

import containers from './rows/containers.js';
import isolates from './rows/isolates.js';
import storage from './rows/storage.js';
import replies from './rows/replies.js';
import requests from './rows/requests.js';
import serve from './rows/serve.js';
import concurrency from './rows/concurrency.js';

export default {
    ...requests,
    ...concurrency,
    ...containers,
    ...replies,
    ...isolates,
    ...storage,
    ...serve,
};
