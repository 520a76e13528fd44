/* Access to a sandbox's ports: through a URL with a secret key, or through CONNECT with a token. */
#pragma once

#include "server/server.h"

/* Returns the port_format_url() pattern at which the client of `request` can reach services. */
char *service_proxy_get_url_pattern(const Server *server, const ServerRequest *request);

/* Proxies a request to a service URL. */
void fiber_fn service_proxy_handle_request(Server *server, ServerRequest *request);

/* Handles `CONNECT SANDBOX:PORT`. */
void fiber_fn service_proxy_handle_connect(Server *server, Token *token, ServerRequest *request);

/*
 * Connects to a port of a sandbox on this node, and sets `*owner` to that sandbox's token.
 * `target` is {key} or {token, sandbox, port}.
 */
Stream *fiber_fn service_proxy_connect_local(Server *server, const json_t *target, Token **owner,
                                             Scope *scope, GError **error);
