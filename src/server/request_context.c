#include "server/request_context.h"

#include "server/cluster/routing.h"
#include "server/session_id.h"

#include <math.h>

static CallOutcome classify_call(const McpRequest *request, const json_t *result)
{
    if (request->scope.cancelled)
        return CALL_CANCELLED;
    return !result || json_is_true(json_object_get(result, "isError")) ? CALL_FAILED : CALL_OK;
}

/* Both nodes log a forwarded call, but only the node that the client contacted counts it. */
static void fiber_fn record_call(const RequestContext *context, const Route *route,
                                 const json_t *result, double seconds)
{
    const json_t *params = route->request->params;
    CallOutcome outcome = classify_call(route->request, result);
    if (!context->via_node)
        metrics_record_call(&context->server->metrics,
                            result ? json_get_string(params, "name") : "unknown", outcome, seconds);
    json_t *fields =
        json_pack("{s:s, s:s, s:s*, s:s*, s:s, s:I}", "token", context->token->principal->name,
                  "client", context->client_address, "via", context->via_node, "ranOn",
                  *route->remote_node ? route->remote_node : nullptr, "outcome",
                  call_outcome_names[outcome], "ms", (json_int_t)ceil(seconds * 1000));
    json_object_update_new(fields, server_log_describe_call(params, result));
    server_log_write(context->server->log, "call", fields);
}

static json_t *fiber_fn intercept_method(McpRequest *request, McpMethod *method, GError **error)
{
    RequestContext *context = container_of(request->session, RequestContext, session);
    Server *server = context->server;
    if (!context->blocks_drain && !g_str_equal(request->method, "subscriptions/listen")) {
        context->blocks_drain = true;
        server->pending_replies++;
    }
    request->is_partial = context->is_partial;

    int64_t start_us = g_get_monotonic_time();
    Route route = {
        .server = server,
        .request = request,
        .local_method = method,
        .session_id = context->session_id,
        .client_address = context->client_address,
    };
    bool needs_routing = server->peers && !context->via_node;
    json_t *result = needs_routing ? route_request(&route, error) : method(request, error);
    if (g_str_equal(request->method, "tools/call"))
        record_call(context, &route, result,
                    (double)(g_get_monotonic_time() - start_us) / G_USEC_PER_SEC);
    return result;
}

static const char *get_cancel_reason(const McpSession *session)
{
    const RequestContext *context = container_of(session, RequestContext, session);
    if (context->server->request_scope.cancelled)
        return "the server stopped before this call ended; check its effects before you retry";
    if (context->reservation.was_revoked)
        return "the token was revoked before this call ended";
    return nullptr;
}

bool request_context_begin(RequestContext *context, GError **error)
{
    Server *server = context->server;
    McpSession *session = &context->session;
    session->manager = server->manager;
    session->principal = context->token->principal;
    session->interceptor = intercept_method;
    session->get_cancel_reason = get_cancel_reason;
    mcp_session_init(session, &server->request_scope);
    context->link.data = context;
    g_queue_push_tail_link(&server->requests, &context->link);
    context->reservation = (Reservation){
        .token_usage = &context->token->request_usage,
        .total_usage = &server->total_usage,
        .scope = &session->fibers.scope,
    };
    return reservation_add_request(&context->reservation, error);
}

void fiber_fn request_context_end(RequestContext *context)
{
    Server *server = context->server;
    g_queue_unlink(&server->requests, &context->link);
    mcp_session_clear(&context->session);
    reservation_release(&context->reservation);
    server->pending_replies -= context->blocks_drain;
    waitq_wake(&server->request_finished);
}

void request_context_cancel(RequestContext *context)
{
    scope_cancel(&context->session.fibers.scope);
}

void fiber_fn legacy_session_deliver(Server *server, Token *token, const char *session_id,
                                     const json_t *message)
{
    if (!message)
        session_id_revoke(session_id, token);

    /* These sessions parse no text, so handling `message` never yields and the list is stable. */
    for (const GList *link = server->requests.head; link; link = link->next) {
        RequestContext *context = link->data;
        if (context->token != token || g_strcmp0(context->session_id, session_id) != 0)
            continue;
        if (message)
            json_decref(mcp_session_handle_message(&context->session, message));
        else
            request_context_cancel(context);
    }
}

void fiber_fn legacy_session_broadcast(const RequestContext *context, const json_t *message)
{
    Server *server = context->server;
    legacy_session_deliver(server, context->token, context->session_id, message);
    if (!server->peers)
        return;
    g_autoptr(json_t) request =
        json_pack("{s:s, s:s, s:s, s:s, s:O*}", PEER_METHOD_KEY, "notify", "token",
                  context->token->principal->name, "tokenId", context->token->principal->token_id,
                  "session", context->session_id, "message", message);
    json_decref(peers_broadcast(server->peers, request, &server->request_scope));
}

/* Broadcasts a legacy `message` that refers to another request: a cancellation or a response. */
static void fiber_fn broadcast_message_if_needed(const RequestContext *context,
                                                 const json_t *message)
{
    const char *method = json_get_string(message, "method");
    bool has_id = json_object_get(message, "id") != nullptr;
    bool is_cancellation = !has_id && g_strcmp0(method, "notifications/cancelled") == 0;
    bool is_response = has_id && !method;
    if (context->session_id && (is_cancellation || is_response))
        legacy_session_broadcast(context, message);
}

json_t *fiber_fn request_context_handle_message(RequestContext *context, const json_t *message)
{
    broadcast_message_if_needed(context, message);
    for (size_t i = 0; i < json_array_size(message); i++)
        broadcast_message_if_needed(context, json_array_get(message, i));
    return mcp_session_handle_message(&context->session, message);
}
