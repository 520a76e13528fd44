/*
 * The outbound path of containers and isolates: resolve the host, apply the policy, choose the
 * proxy, and try each allowed address in order. Connections go only to the addresses that passed
 * the policy, because a second lookup could return different ones.
 */
#pragma once

#include "base/settings.h"
#include "egress/policy.h"
#include "http/http_client.h"

/* The sandboxed code on whose behalf a connection is made. */
typedef struct {
    const Settings *settings;
    const NetworkPolicy *stored_policy; /* must allow the destination too; or nullptr */
    const Principal *principal;
} EgressClient;

/* A destination that has passed the policy. */
typedef struct {
    char *host;
    uint16_t port;
    GArray *addresses; /* of Address */
    Stream *pending;   /* a connection in progress to the first address; or nullptr */
} EgressRoute;

void egress_route_free(EgressRoute *route);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EgressRoute, egress_route_free)

/*
 * Resolves the lowercase `host`, and returns the addresses that `client->settings` allows. `port`
 * is 0 if it is not known yet. A denial is ERROR_DENIED.
 */
GArray *fiber_fn egress_resolve_host(const EgressClient *client, const char *host, uint16_t port,
                                     Scope *scope, GError **error);

/* Applies the policies of `client` to the `addresses` of `host`. A denial is ERROR_DENIED. */
EgressRoute *egress_route_new(const EgressClient *client, const char *host, uint16_t port,
                              const GArray *addresses, GError **error);

/*
 * Starts egress_connect() without waiting. Returns false if the local network stack rejects every
 * address immediately.
 */
[[nodiscard]] bool egress_start_connect(EgressRoute *route);

/* Opens a TCP connection along `route`. A failure is ERROR_LOST. */
Stream *fiber_fn egress_connect(EgressRoute *route, Scope *scope, GError **error);

/*
 * Sends `request` along `route`, reusing an open connection if there is one. Tries no further
 * address once a server may have received the request. A failure is ERROR_LOST.
 */
HttpResponse *fiber_fn egress_send_request(EgressRoute *route, const HttpRequest *request,
                                           Scope *scope, GError **error);
