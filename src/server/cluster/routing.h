/* Selects the node that must handle an MCP request, and forwards the request to it. */
#pragma once

#include "base/handle.h"
#include "mcp/session.h"
#include "server/server.h"

typedef struct {
    Server *server;
    McpRequest *request;
    McpMethod *local_method;
    const char *session_id; /* or nullptr */
    const char *client_address;

    char remote_node[NODE_ID_DIGITS + 1]; /* output: empty unless the request was forwarded */
    bool was_handled;                     /* output: some node has run the method */
} Route;

/* Returns the result of `route->request`. `route->server` must be in a cluster. */
json_t *fiber_fn route_request(Route *route, GError **error);

/* Returns the id of a sandbox of `principal` on any node. Fails if several nodes have that name. */
char *fiber_fn route_find_sandbox(Server *server, const Principal *principal,
                                  const char *id_or_name, Scope *scope, GError **error);

/* Returns the id of the sandbox called `name` on this node, or "" if there is none. */
char *fiber_fn route_find_local_sandbox(Server *server, const Principal *principal,
                                        const char *name, Scope *scope, GError **error);

/* Returns the node id in `handle` if that is another node of the cluster, or else nullptr. */
const char *route_get_remote_node(const Server *server, const char *handle);
