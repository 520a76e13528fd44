/* Forwards one HTTP request to a service and returns the response. Neither side is trusted. */
#pragma once

#include "http/http_connection.h"

typedef struct {
    const char *target; /* the request target that the service receives */
    const char
        *prefix; /* the public path before `target`; empty if the service has its own origin */
    bool hides_authorization;
} ProxyRoute;

/*
 * Takes ownership of `service`. After a protocol upgrade, copies bytes in both directions until
 * they end. Fails only if the service sends no valid response head; the caller must then respond.
 */
bool fiber_fn reverse_proxy_forward_request(ServerRequest *request, const ProxyRoute *route,
                                            Stream *service, GError **error);
