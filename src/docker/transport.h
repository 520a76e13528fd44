/* Transports to an engine: a Unix socket, TCP with optional TLS, or ssh. None uses a proxy. */
#pragma once

#include "docker/endpoint.h"
#include "http/http_client.h"

/* Calls http_send() with `request` directed to `path` at `endpoint`. */
HttpResponse *fiber_fn transport_send(const Endpoint *endpoint, HttpRequest request,
                                      const char *path, Scope *scope, GError **error);

/* Opens a dedicated connection, which is not reused for other requests. */
Stream *fiber_fn transport_connect(const Endpoint *endpoint, Scope *scope, GError **error);

/* Sets an ERROR_LOST for the connection failure `cause`, with advice for the transport. */
void transport_set_unreachable_error(const Endpoint *endpoint, const GError *cause, GError **error);
