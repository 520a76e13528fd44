#include "server/cluster/routing.h"

#include "base/text.h"
#include "sandbox/named.h"
#include "tools/content.h"
#include "tools/tool.h"

const char *route_get_remote_node(const Server *server, const char *handle)
{
    const char *node = handle_get_node(handle);
    return server->peers && node && !g_str_equal(node, handle_get_local_node()) ? node : nullptr;
}

static json_t *make_peer_request(const Route *route)
{
    const McpRequest *request = route->request;
    json_t *message =
        jsonrpc_make_request(request->id, request->method, json_incref(request->params));
    return json_pack("{s:s, s:s, s:s, s:s, s:s, s:s*, s:s, s:b, s:o}", PEER_METHOD_KEY, "call",
                     "token", request->session->principal->name, "tokenId",
                     request->session->principal->token_id, "via", handle_get_local_node(),
                     "client", route->client_address, "session", route->session_id, "urlPattern",
                     request->session->url_pattern, "partial", request->is_partial, "message",
                     message);
}

static void fiber_fn send_to_client(void *data, const json_t *message)
{
    McpSession *session = data;
    session->send(session, message);
}

static json_t *fiber_fn handle_request_locally(Route *route, GError **error)
{
    route->was_handled = true;
    return route->local_method(route->request, error);
}

/* Runs the request on the node that `handle` names. `handle` may be nullptr. */
static json_t *fiber_fn route_by_handle(Route *route, const char *handle, GError **error)
{
    const char *node = route_get_remote_node(route->server, handle);
    if (!node)
        return handle_request_locally(route, error);

    McpRequest *request = route->request;
    g_strlcpy(route->remote_node, node, sizeof route->remote_node);
    route->server->metrics.forwarded_count++;
    g_autoptr(json_t) peer_request = make_peer_request(route);
    const PeerCallOptions options = {.on_notification = send_to_client, .data = request->session};
    g_autoptr(json_t) response = peers_call(route->server->peers, route->remote_node, peer_request,
                                            &options, &request->scope, error);
    if (!response)
        return nullptr;

    route->was_handled = true;
    const json_t *rpc_error = json_object_get(response, "error");
    if (!rpc_error)
        return json_incref(json_object_get(response, "result"));
    request->error_code = (int)jsonrpc_get_error_code(response);
    request->error_data = json_incref(json_object_get(rpc_error, "data"));
    return fail_null(error, ERROR_FAILED, "%s", json_get_string(rpc_error, "message"));
}

char *fiber_fn route_find_local_sandbox(Server *server, const Principal *principal,
                                        const char *name, Scope *scope, GError **error)
{
    g_autofree char *id = named_get_id(principal, name);
    g_autoptr(GError) cause = nullptr;
    if (sandbox_registry_contains(server->manager->sandboxes, principal, id, scope, &cause))
        return g_steal_pointer(&id);
    if (error_is(cause, ERROR_NOT_FOUND))
        return g_strdup("");
    return fail_with_null(error, &cause);
}

/*
 * Looks up the sandbox `name` on every node, and returns the number of matches. Lists their ids in
 * `ids`, and the nodes whose lookup failed in `failed_nodes`.
 */
static unsigned fiber_fn look_up_name(Server *server, const Principal *principal, const char *name,
                                      GString *ids, GString *failed_nodes, Scope *scope)
{
    g_autoptr(json_t) request =
        json_pack("{s:s, s:s, s:s, s:s}", PEER_METHOD_KEY, "find", "token", principal->name,
                  "tokenId", principal->token_id, "name", name);
    g_autoptr(json_t) results = peers_broadcast(server->peers, request, scope);
    g_autofree char *local_id = route_find_local_sandbox(server, principal, name, scope, nullptr);
    json_object_set_new(results, handle_get_local_node(),
                        local_id ? json_string(local_id) : json_null());

    unsigned count = 0;
    const char *node;
    json_t *id;
    json_object_foreach (results, node, id) {
        if (json_is_null(id)) {
            text_append_item(failed_nodes, " and ", node);
        } else if (json_string_length(id)) {
            text_append_item(ids, " and ", json_string_value(id));
            count++;
        }
    }
    return count;
}

char *fiber_fn route_find_sandbox(Server *server, const Principal *principal,
                                  const char *id_or_name, Scope *scope, GError **error)
{
    if (!server->peers || g_str_has_prefix(id_or_name, CONTAINER_PREFIX))
        return sandbox_resolve_id(principal, id_or_name);

    g_autoptr(GString) ids = g_string_new(nullptr);
    g_autoptr(GString) failed_nodes = g_string_new(nullptr);
    unsigned count = look_up_name(server, principal, id_or_name, ids, failed_nodes, scope);
    if (count == 1)
        return g_strdup(ids->str);
    if (count > 1)
        return fail_null(error, ERROR_CONFLICT,
                         "%u of your sandboxes, on different nodes, have the name %.100s: %s. Use "
                         "an id, and stop the sandbox that you do not need",
                         count, id_or_name, ids->str);
    if (failed_nodes->len)
        return fail_null(error, ERROR_LOST,
                         "unknown sandbox \"%.100s\", unless it is on node %s, which cannot be "
                         "reached. Retry later, or start a new sandbox",
                         id_or_name, failed_nodes->str);
    return fail_null(
        error, ERROR_NOT_FOUND,
        "unknown sandbox \"%.100s\": no node has a sandbox with that name" MISSING_SANDBOX_HINT,
        id_or_name);
}

static json_t *fiber_fn route_by_sandbox(Route *route, const char *id_or_name, GError **error)
{
    McpRequest *request = route->request;
    g_autofree char *id = route_find_sandbox(route->server, request->session->principal, id_or_name,
                                             &request->scope, error);
    if (!id)
        return nullptr;
    return route_by_handle(route, id, error);
}

/* An unreachable node does not block `name`. route_find_sandbox() reports any duplicate later. */
static json_t *fiber_fn route_if_name_unused(Route *route, const char *name, GError **error)
{
    McpRequest *request = route->request;
    g_autoptr(GString) ids = g_string_new(nullptr);
    g_autoptr(GString) failed_nodes = g_string_new(nullptr);
    if (look_up_name(route->server, request->session->principal, name, ids, failed_nodes,
                     &request->scope) > 0)
        return fail_null(error, ERROR_CONFLICT,
                         "the name %.100s is in use by your sandbox %s. Use that sandbox by its "
                         "name, stop it first, or choose another name",
                         name, ids->str);
    return handle_request_locally(route, error);
}

/* Runs a ROUTE_MERGE_LISTS tool on every node. The result names the nodes that are missing. */
static json_t *fiber_fn merge_lists(Route *route, GError **error)
{
    route->request->is_partial = true;
    g_autoptr(json_t) local_result = handle_request_locally(route, error);
    json_t *items = json_object_get(local_result, "items");
    if (!items)
        return g_steal_pointer(&local_result);

    g_autoptr(json_t) request = make_peer_request(route);
    g_autoptr(json_t) responses =
        peers_broadcast(route->server->peers, request, &route->request->scope);
    g_autoptr(GString) failed_nodes = g_string_new(nullptr);
    g_autoptr(GString) incompatible_nodes = g_string_new(nullptr);
    const char *node;
    json_t *response;
    json_object_foreach (responses, node, response) {
        const json_t *result = json_object_get(response, "result");
        if (!result || json_is_true(json_object_get(result, "isError")))
            text_append_item(failed_nodes, " and ", node);
        else if (json_array_extend(items, json_object_get(result, "items")) != 0)
            text_append_item(incompatible_nodes, " and ", node);
    }

    json_t *result = tool_result_from_json(json_incref(items));
    if (failed_nodes->len)
        tool_result_add_printf(result, "Node %s cannot be reached, so its entries are omitted.",
                               failed_nodes->str);
    if (incompatible_nodes->len)
        tool_result_add_printf(result,
                               "Node %s runs another version of Sandpit, so its entries are "
                               "omitted. Update every node.",
                               incompatible_nodes->str);
    return result;
}

static json_t *fiber_fn apply_tool_routing(Route *route, GError **error)
{
    const json_t *params = route->request->params;
    ToolRouting routing = tools_get_routing(json_get_string(params, "name"));
    const char *value = nullptr;
    if (routing.argument)
        value = json_get_string(json_object_get(params, "arguments"), routing.argument);

    /* Without the argument, the local node applies its default or reports the error. */
    if (routing.argument && !value)
        return handle_request_locally(route, error);

    switch (routing.kind) {
    case ROUTE_LOCAL:
        return handle_request_locally(route, error);
    case ROUTE_BY_SANDBOX:
        return route_by_sandbox(route, value, error);
    case ROUTE_BY_HANDLE:
        return route_by_handle(route, value, error);
    case ROUTE_BY_REQUEST_STATE:
        return route_by_handle(route, json_get_string(params, "requestState"), error);
    case ROUTE_IF_NAME_UNUSED:
        return route_if_name_unused(route, value, error);
    case ROUTE_MERGE_LISTS:
        return merge_lists(route, error);
    }
    unreachable();
}

/* A routing failure becomes a result with `isError`, like any other failure of a tool. */
static json_t *fiber_fn route_tool_call(Route *route, GError **error)
{
    g_autoptr(GError) cause = nullptr;
    json_t *result = apply_tool_routing(route, &cause);
    if (result)
        return result;
    if (route->was_handled)
        return fail_with_null(error, &cause);
    return tool_result_from_error(cause->message);
}

static json_t *make_first_cursor(const char *node)
{
    return json_sprintf(RESULTS_FIRST_PAGE "-%s", node);
}

/* Pages through the nodes in the order of their ids. A cursor is a handle, so it names its node. */
static json_t *fiber_fn route_resource_list(Route *route, GError **error)
{
    const Peers *peers = route->server->peers;
    json_t *params = route->request->params;
    if (!json_get_string(params, "cursor"))
        json_object_set_new(params, "cursor", make_first_cursor(peers_get_next_node(peers, "")));
    const char *cursor = json_get_string(params, "cursor");
    json_t *page = route_by_handle(route, cursor, error);

    const char *node = handle_get_node(cursor);
    const char *next_node = node ? peers_get_next_node(peers, node) : nullptr;
    if (page && next_node && !json_object_get(page, "nextCursor"))
        json_object_set_new(page, "nextCursor", make_first_cursor(next_node));
    return page;
}

json_t *fiber_fn route_request(Route *route, GError **error)
{
    const McpRequest *request = route->request;
    if (g_str_equal(request->method, "tools/call"))
        return route_tool_call(route, error);
    if (g_str_equal(request->method, "resources/list"))
        return route_resource_list(route, error);
    if (!g_str_equal(request->method, "resources/read"))
        return handle_request_locally(route, error);
    g_autofree char *run_id = result_uri_get_run_id(json_get_string(request->params, "uri"));
    return route_by_handle(route, run_id, error);
}
