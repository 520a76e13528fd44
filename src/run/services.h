/* The services of a persistent sandbox, as its agent reports them. */
#pragma once

#include "agent_client/requests.h"
#include "run/sandbox_registry.h"

/*
 * Stops the service on `port`, if there is one, and exposes the port unless it is 0. Until the
 * returned lock is released, no other call starts a service on that port.
 */
SemaphoreGuard *fiber_fn service_reserve_port(SandboxSession *session, uint16_t port, Scope *scope,
                                              GError **error);

/* Calls `handler` with the status and log of each service that matches `query`. */
bool fiber_fn services_query(Sandbox *sandbox, ServiceQuery query, ServiceHandler *handler,
                             void *data, Scope *scope, GError **error);

/*
 * sandbox_registry_list(), with `ports` and `services` added to each sandbox, and `error` to each
 * one that does not respond. `url_pattern` is for port_format_url().
 */
json_t *fiber_fn services_list_sandboxes(SandboxRegistry *registry, const Principal *principal,
                                         const char *url_pattern, Scope *scope, GError **error);
