// An HTTP server that blocks requests until the test releases them.

import { serveHttp } from './servers.js';

/**
 * `blockedRequests` lists the pending requests, and `waitStatement` is a script statement that
 * sends a request. `release()` passes the pending and all later requests to `handler`. A request
 * for which `shouldBlock` returns false goes to `handler` immediately.
 */
export async function startBlockingServer(
    scope,
    handler = (_, response) => response.end(),
    shouldBlock,
) {
    const blockedRequests = [];
    let isReleased = false;
    const server = await serveHttp(scope, (request, response) => {
        if (isReleased || shouldBlock?.(request) === false) handler(request, response);
        else blockedRequests.push([request, response]);
    });
    function releaseRequests() {
        isReleased = true;
        for (const exchange of blockedRequests.splice(0)) handler(...exchange);
    }
    return {
        ...server,
        blockedRequests,
        release: releaseRequests,
        waitStatement: `await fetch('${server.sandboxUrl}');`,
    };
}
