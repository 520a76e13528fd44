/*
 * TCP listeners for HTTP, with optional TLS and a limit on connections.
 *
 * A connection is unauthenticated except while it serves a request that a handler has marked. Above
 * the limit, the connection that has been unauthenticated the longest is closed.
 */
#pragma once

#include "base/network.h"
#include "http/http_connection.h"
#include "io/tls.h"

/* State shared by a server's listeners. Zero-initialize it, then initialize `fibers`. */
typedef struct {
    TlsContext *tls; /* nullptr for plain HTTP */
    FiberGroup fibers;
    unsigned connection_count;
    GQueue unauthenticated;
    uint64_t response_counts[HTTP_MAX_STATUS + 1]; /* by status, excluding proxied responses */
} HttpServer;

/* Serves until `server->fibers` is cancelled. Returns the bound port, or 0 on error. */
uint16_t fiber_fn http_server_listen(HttpServer *server, const HostPort *address,
                                     RequestHandler *handler, void *data, GError **error);

/* Protects the connection from eviction until the handler of `request` returns. */
void request_mark_authenticated(ServerRequest *request);
