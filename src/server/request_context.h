/* The server's state for one MCP message, which came from a client or from another node. */
#pragma once

#include "mcp/session.h"
#include "server/server.h"

typedef struct {
    /* Set by the caller, with `session.send` and `session.url_pattern`. Strings are borrowed. */
    McpSession session; /* lasts for this message only */
    Server *server;
    Token *token;
    const char *client_address;
    const char *via_node;   /* the node that forwarded the message, or nullptr */
    const char *session_id; /* nullptr unless the client is legacy */
    bool is_partial;        /* see ToolCall.is_partial */

    Reservation reservation;
    bool blocks_drain;
    GList link; /* in Server.requests */
} RequestContext;

/* Fails if the token exceeds its share of requests. Call request_context_end() even then. */
bool request_context_begin(RequestContext *context, GError **error);
void fiber_fn request_context_end(RequestContext *context);

/* Returns the response, or nullptr if `message` needs none or the client cancelled it. */
[[nodiscard]] json_t *fiber_fn request_context_handle_message(RequestContext *context,
                                                              const json_t *message);

void request_context_cancel(RequestContext *context);

/*
 * A legacy client sends a cancellation or an elicitation response in a separate HTTP request. This
 * delivers such a `message` to the active requests of `session_id` on this node. A null `message`
 * cancels those requests and ends the session.
 */
void fiber_fn legacy_session_deliver(Server *server, Token *token, const char *session_id,
                                     const json_t *message);

/* Calls legacy_session_deliver() on every node, for the session of `context`. */
void fiber_fn legacy_session_broadcast(const RequestContext *context, const json_t *message);
