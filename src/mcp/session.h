/*
 * The JSON-RPC session of one MCP client, independent of the transport. A request with a protocol
 * version in `_meta` is modern and any other is legacy; one session can serve both kinds.
 */
#pragma once

#include "manager/manager.h"
#include "rpc/mcp_protocol.h"

typedef struct McpSession McpSession;

typedef struct {
    McpSession *session;
    const json_t *id;
    const char *method;
    json_t *params; /* always an object */
    bool is_modern;
    const char *version;
    Scope scope;
    bool is_subscription; /* gets its result, not an error, if the server cancels it */
    bool is_partial;      /* see ToolCall.is_partial */

    /* A failing method may set these. By default, the code is derived from its GError. */
    int error_code;
    json_t *error_data;
} McpRequest;

typedef json_t *fiber_fn McpMethod(McpRequest *request, GError **error);

struct McpSession {
    /* Set before mcp_session_init(). `send` must never write part of a message. */
    void fiber_fn (*send)(McpSession *session, const json_t *message);
    Manager *manager;
    const Principal *principal;

    /* Optional: called in place of each `method`. */
    json_t *fiber_fn (*interceptor)(McpRequest *request, McpMethod *method, GError **error);
    /* Optional: the error message for requests that the server cancelled, or else nullptr. */
    const char *(*get_cancel_reason)(const McpSession *session);
    const char *url_pattern; /* optional: for port_format_url() */

    const char *legacy_version; /* negotiated by `initialize` */
    bool legacy_supports_forms;
    GHashTable *active_requests; /* serialized request id -> Scope */
    unsigned parsing_count;      /* received messages that are still being parsed */
    WaitQueue parse_finished;
    GQueue pending_elicitations; /* of PendingElicitation */
    FiberGroup fibers;
};

void mcp_session_init(McpSession *session, Scope *scope);

/* Cancels the active requests and waits for them. */
void fiber_fn mcp_session_clear(McpSession *session);

/* Handles one message in a new fiber, and sends the response. Takes ownership of `text`. */
void mcp_session_receive_text(McpSession *session, GString *text);

/* Returns the response, or nullptr if `message` needs none or the client cancelled it. */
[[nodiscard]] json_t *fiber_fn mcp_session_handle_message(McpSession *session,
                                                          const json_t *message);

/* Takes ownership of `params`. Sends nothing if `request` has been cancelled. */
void fiber_fn mcp_request_send_notification(McpRequest *request, const char *method,
                                            json_t *params);

/* Returns the protocol version in `params._meta`, or nullptr for a legacy request. */
json_t *mcp_get_request_version(const json_t *params);

/* Checks that `params._meta` has the members that a modern request requires. */
bool mcp_check_request_meta(const json_t *params, GError **error);
