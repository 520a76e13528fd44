/*
 * A connection to an MCP server: a child process or an HTTP session. This module implements
 * JSON-RPC and version negotiation; stdio_transport.c and http_transport.c carry the messages.
 * rpc/mcp_protocol.h defines the modern and legacy protocol revisions.
 */
#pragma once

#include "base/units.h"
#include "codemode/upstream/server_spec.h"
#include "io/scope.h"

constexpr size_t MCP_CLIENT_MAX_MESSAGE_BYTES = 32 * MiB;

typedef struct McpClient McpClient;

typedef struct {
    /*
     * Sends `request` and returns the response. `schema` is the tool's input schema for tools/call,
     * otherwise nullptr. ERROR_CONFLICT means that the connection had ended and the server did not
     * execute the request.
     */
    json_t *fiber_fn (*exchange)(McpClient *, json_t *request, json_t *schema, Scope *, GError **);

    /* Sends a notification or a response. */
    bool fiber_fn (*send)(McpClient *, json_t *message, Scope *, GError **);

    /*
     * Receives a legacy server's notifications until the stream ends, and returns the retry delay
     * in ms that the server requested. nullptr if the transport receives notifications anyway.
     */
    int64_t fiber_fn (*listen)(McpClient *, Scope *);

    /* Ends the connection, clears `fibers` and frees the client. */
    void fiber_fn (*close)(McpClient *);

    bool disconnect_cancels; /* with a modern server, closing a response cancels its request */
} McpTransport;

struct McpClient {
    const McpTransport *transport;
    const UpstreamSpec *spec;
    FiberGroup fibers; /* the client's background fibers */
    json_int_t last_id;
    unsigned request_count;
    WaitQueue idle;

    const char *version; /* nullptr until a legacy server has answered initialize */
    bool is_modern;
    bool is_disconnected;
    bool has_tools;
    bool is_subscribed; /* the server notifies us when its tool list changes */
    bool tools_changed; /* a notification arrived, or one may have been missed */
};

/* Connects and negotiates the protocol version. Borrows `spec`. */
McpClient *fiber_fn mcp_client_connect(const UpstreamSpec *spec, Scope *scope, GError **error);

/* Waits for pending requests, then ends the connection and frees `client`. */
void fiber_fn mcp_client_close(McpClient *client);

/*
 * Sends a request and returns its result. Takes ownership of `params`. If `scope` ends first, the
 * request is cancelled on the server. ERROR_CONFLICT means that the request was not executed, and
 * that the caller must reconnect or reload the tool list.
 */
json_t *fiber_fn mcp_client_send_request(McpClient *client, const char *method, json_t *params,
                                         json_t *schema, Scope *scope, GError **error);

/* The following are implemented by, or used by, the transports. */

McpClient *mcp_client_new_stdio(const UpstreamSpec *spec, GError **error);
McpClient *mcp_client_new_http(const UpstreamSpec *spec);
void mcp_client_init(McpClient *client, const McpTransport *transport, const UpstreamSpec *spec);

/* Handles a request or notification from the server. Returns false if `message` is neither. */
bool mcp_client_handle_message(McpClient *client, json_t *message);
