#include "server/cluster/peer_handlers.h"

#include "server/cluster/routing.h"
#include "server/request_context.h"
#include "server/service_proxy.h"
#include "server/session_id.h"

typedef struct {
    RequestContext context;
    PeerCall *call;
    FiberGroup watcher;
} ForwardedRequest;

static void fiber_fn send_notification(McpSession *session, const json_t *message)
{
    ForwardedRequest *forwarded = container_of(session, ForwardedRequest, context.session);
    peer_rpc_send_notification(forwarded->call, message);
}

/* The context's scope is a child of the server's, so it does not end with the peer call's scope. */
static void fiber_fn propagate_cancellation(void *data)
{
    ForwardedRequest *forwarded = data;
    scope_sleep(&forwarded->watcher.scope, NO_TIMEOUT, nullptr);
    request_context_cancel(&forwarded->context);
}

static json_t *fiber_fn run_forwarded_request(ForwardedRequest *forwarded, GError **error)
{
    RequestContext *context = &forwarded->context;
    if (context->session_id) /* the forwarding node has validated the id */
        session_id_parse(context->session_id, &context->session, context->token);
    fiber_group_init(&forwarded->watcher, &forwarded->call->scope);
    fiber_group_spawn(&forwarded->watcher, propagate_cancellation, forwarded);
    json_t *response = request_context_handle_message(
        context, json_object_get(forwarded->call->request, "message"));
    fiber_group_clear(&forwarded->watcher);
    if (!response)
        return fail_null(error, ERROR_CANCELLED, "the call was cancelled");
    return response;
}

static json_t *fiber_fn handle_mcp_request(Server *server, Token *token, PeerCall *call,
                                           GError **error)
{
    if (server->is_draining)
        return fail_null(error, ERROR_LOST, SERVER_IS_STOPPING);
    const json_t *request = call->request;
    ForwardedRequest forwarded = {
        .context = {.session = {.send = send_notification,
                                .url_pattern = json_get_string(request, "urlPattern")},
                    .server = server,
                    .token = token,
                    .client_address = json_get_string(request, "client"),
                    .via_node = json_get_string(request, "via"),
                    .session_id = json_get_string(request, "session"),
                    .is_partial = json_is_true(json_object_get(request, "partial"))},
        .call = call,
    };
    json_t *response = nullptr;
    if (request_context_begin(&forwarded.context, error))
        response = run_forwarded_request(&forwarded, error);
    request_context_end(&forwarded.context);
    return response;
}

json_t *fiber_fn peer_handle_call(void *data, PeerCall *call, GError **error)
{
    Server *server = data;
    const json_t *request = call->request;
    const char *method = json_get_string(request, PEER_METHOD_KEY) ?: "";
    if (g_str_equal(method, "dial")) {
        Token *owner;
        call->tunnel = service_proxy_connect_local(server, request, &owner, &call->scope, error);
        return call->tunnel ? json_string(owner->principal->name) : nullptr;
    }

    Token *token = tokens_find_by_reference(server->tokens, request);
    if (!token)
        return fail_null(error, ERROR_DENIED,
                         "your token is not in this node's settings; give every node the same "
                         "\"tokens\"");
    if (g_str_equal(method, "call"))
        return handle_mcp_request(server, token, call, error);

    const char *name = json_get_string(request, "name");
    if (g_str_equal(method, "find") && name) {
        g_autofree char *id =
            route_find_local_sandbox(server, token->principal, name, &call->scope, error);
        return json_string(id);
    }
    const char *session_id = json_get_string(request, "session");
    if (g_str_equal(method, "notify") && session_id) {
        legacy_session_deliver(server, token, session_id, json_object_get(request, "message"));
        return json_true();
    }
    return fail_null(error, ERROR_INVALID,
                     "unsupported peer request \"%.100s\": the nodes run different versions of "
                     "Sandpit; update every node",
                     method);
}
