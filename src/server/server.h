/*
 * State shared by the modules of `sandpit serve`. From the top down, they are:
 *
 *     serve                               start-up, maintenance and draining
 *     http_router, cluster/peer_handlers  requests from clients, and from other nodes
 *     mcp_http, service_proxy             MCP over HTTP; access to sandboxes' ports
 *     request_context                     one MCP message, local or forwarded
 *     cluster/routing                     selects the node for a request
 *     cluster/peers, cluster/peer_rpc     connections between nodes
 *     tokens, session_id, admission, log, metrics
 */
#pragma once

#include "http/http_server.h"
#include "manager/manager.h"
#include "server/cluster/peers.h"
#include "server/log.h"
#include "server/metrics.h"
#include "server/tokens.h"

#define SERVER_IS_STOPPING "the server is stopping, so nothing was run; retry the request shortly"

typedef struct {
    Manager *manager;
    Tokens *tokens;
    Peers *peers; /* nullptr outside a cluster */
    ServerLog *log;
    Metrics metrics;
    HttpServer http;
    uint16_t services_port;
    AdmissionUsage total_usage;
    FiberGroup maintenance;

    GQueue requests;          /* every active RequestContext */
    Scope request_scope;      /* parent of all requests; cancelled when draining times out */
    unsigned pending_replies; /* requests that draining waits for */
    WaitQueue request_finished;
    bool is_draining;
} Server;
