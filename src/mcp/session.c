#include "mcp/session.h"

#include "io/thread_pool.h"
#include "mcp/elicitation.h"
#include "mcp/methods.h"

#include <math.h>

constexpr unsigned MAX_ACTIVE_REQUESTS = 2000;

void mcp_session_init(McpSession *session, Scope *scope)
{
    session->legacy_version = MCP_NEWEST_LEGACY_VERSION;
    session->active_requests = g_hash_table_new(g_str_hash, g_str_equal);
    fiber_group_init(&session->fibers, scope);
}

void fiber_fn mcp_session_clear(McpSession *session)
{
    fiber_group_clear(&session->fibers);
    g_hash_table_unref(session->active_requests);
}

void fiber_fn mcp_request_send_notification(McpRequest *request, const char *method, json_t *params)
{
    g_autoptr(json_t) message = jsonrpc_make_notification(method, params);
    if (!request->scope.cancelled)
        request->session->send(request->session, message);
}

json_t *mcp_get_request_version(const json_t *params)
{
    return json_object_get(json_object_get(params, "_meta"), MCP_META_PREFIX "protocolVersion");
}

bool mcp_check_request_meta(const json_t *params, GError **error)
{
    const json_t *meta = json_object_get(params, "_meta");
    if (!json_is_string(mcp_get_request_version(params)) ||
        !json_is_object(json_object_get(meta, MCP_META_PREFIX "clientCapabilities")))
        return fail(error, ERROR_INVALID,
                    "`_meta` needs a string " MCP_META_PREFIX
                    "protocolVersion and an object " MCP_META_PREFIX "clientCapabilities");
    return true;
}

static bool resolve_version(McpRequest *request, GError **error)
{
    json_t *version = mcp_get_request_version(request->params);
    request->is_modern = version != nullptr;
    request->version = version ? MCP_MODERN_VERSION : request->session->legacy_version;
    if (!version)
        return true;
    if (json_is_string(version) && g_strcmp0(json_get_cstring(version), MCP_MODERN_VERSION) != 0) {
        request->error_code = RPC_UNSUPPORTED_VERSION;
        request->error_data =
            json_pack("{s:[s], s:O}", "supported", MCP_MODERN_VERSION, "requested", version);
        return fail(error, ERROR_INVALID,
                    "unsupported protocol version; use " MCP_MODERN_VERSION
                    ", or send `initialize`");
    }
    return mcp_check_request_meta(request->params, error);
}

static int get_error_code(const McpRequest *request, const GError *error)
{
    if (request->error_code)
        return request->error_code;
    bool is_client_error = error_is(error, ERROR_INVALID) || error_is(error, ERROR_NOT_FOUND);
    return is_client_error ? RPC_INVALID_PARAMS : RPC_INTERNAL_ERROR;
}

/* Returns the response, or nullptr if the client cancelled the request. */
static json_t *fiber_fn handle_request(McpSession *session, const json_t *id, const char *method,
                                       json_t *params)
{
    g_autofree char *key = json_print(id);
    if (g_hash_table_contains(session->active_requests, key))
        return jsonrpc_make_error(id, RPC_INVALID_REQUEST,
                                  "a request with this `id` is still running; use another id",
                                  nullptr);
    if (g_hash_table_size(session->active_requests) >= MAX_ACTIVE_REQUESTS)
        return jsonrpc_make_error(id, RPC_INTERNAL_ERROR,
                                  "2000 requests are running; wait for some to finish", nullptr);

    McpRequest request = {.session = session, .id = id, .method = method, .params = params};
    scope_init(&request.scope, &session->fibers.scope, NO_TIMEOUT);
    g_hash_table_insert(session->active_requests, key, &request.scope);
    g_autoptr(GError) error = nullptr;
    g_autoptr(json_t) result = nullptr;
    if (resolve_version(&request, &error))
        result = mcp_call_method(&request, &error);
    g_autoptr(json_t) error_data = request.error_data;
    g_hash_table_remove(session->active_requests, key);
    scope_clear(&request.scope);

    if (request.scope.cancelled) {
        const char *reason =
            session->get_cancel_reason ? session->get_cancel_reason(session) : nullptr;
        if (!reason)
            return nullptr;
        if (!request.is_subscription)
            return jsonrpc_make_error(id, RPC_INTERNAL_ERROR, reason, nullptr);
    }
    if (!result)
        return jsonrpc_make_error(id, get_error_code(&request, error), error->message,
                                  g_steal_pointer(&error_data));
    return jsonrpc_make_result(id, g_steal_pointer(&result));
}

static void fiber_fn cancel_request(McpSession *session, const json_t *id)
{
    /* A cancellation can overtake a large request that the thread pool is still parsing. */
    g_autofree char *key = json_print(id);
    while (session->parsing_count && !g_hash_table_contains(session->active_requests, key)) {
        if (!waitq_wait(&session->parse_finished, &session->fibers.scope, nullptr))
            return;
    }
    Scope *scope = g_hash_table_lookup(session->active_requests, key);
    if (scope)
        scope_cancel(scope);
}

static void fiber_fn handle_notification(McpSession *session, const char *method,
                                         const json_t *params)
{
    const json_t *id = json_object_get(params, "requestId");
    if (g_str_equal(method, "notifications/cancelled") && jsonrpc_is_valid_id(id))
        cancel_request(session, id);
    else if (g_str_equal(method, "notifications/initialized"))
        manager_warm_up(session->manager, session->principal);
}

/* Returns a new reference. JSON Schema counts 1.0 as an integer, so such an `id` becomes one. */
static json_t *normalize_id(json_t *id)
{
    double number = json_number_value(id);
    if (json_is_real(id) && fabs(number) < 1e15 && number == floor(number))
        return json_integer((json_int_t)number);
    return json_incref(id);
}

static json_t *fiber_fn handle_single_message(McpSession *session, const json_t *message)
{
    const char *method = json_get_string(message, "method");
    if (!method && (json_object_get(message, "result") || json_object_get(message, "error"))) {
        elicitation_handle_response(session, message);
        return nullptr;
    }

    g_autoptr(json_t) id = normalize_id(json_object_get(message, "id"));
    bool has_valid_id = jsonrpc_is_valid_id(id);
    if (g_strcmp0(json_get_string(message, "jsonrpc"), "2.0") != 0 || !method ||
        (id && !has_valid_id))
        return jsonrpc_make_error(has_valid_id ? id : nullptr, RPC_INVALID_REQUEST,
                                  "a request needs \"jsonrpc\":\"2.0\", a `method`, and an `id` "
                                  "that is an integer or a string of up to 1 KiB",
                                  nullptr);

    json_t *params = json_object_get(message, "params");
    if (!id) {
        handle_notification(session, method, params);
        return nullptr;
    }
    if (params && !json_is_object(params))
        return jsonrpc_make_error(id, RPC_INVALID_PARAMS, "`params` must be an object", nullptr);
    g_autoptr(json_t) empty_params = params ? nullptr : json_object();
    return handle_request(session, id, method, params ?: empty_params);
}

typedef struct {
    McpSession *session;
    const json_t *message;
    json_t *responses;
} BatchItem;

static void fiber_fn handle_batch_item(void *data)
{
    g_autofree BatchItem *item = data;
    json_t *response = handle_single_message(item->session, item->message);
    if (response)
        json_array_append_new(item->responses, response);
}

static json_t *fiber_fn handle_batch(McpSession *session, const json_t *batch)
{
    size_t count = json_array_size(batch);
    if (!g_str_equal(session->legacy_version, MCP_BATCHING_VERSION) || count == 0 ||
        count > MAX_ACTIVE_REQUESTS)
        return jsonrpc_make_error(nullptr, RPC_INVALID_REQUEST,
                                  "a batch needs protocol version " MCP_BATCHING_VERSION
                                  " and 1 to 2000 messages; send each request separately",
                                  nullptr);

    g_autoptr(json_t) responses = json_array();
    g_auto(FiberGroup) fibers;
    fiber_group_init(&fibers, nullptr);
    for (size_t i = 0; i < count; i++) {
        BatchItem item = {
            .session = session, .message = json_array_get(batch, i), .responses = responses};
        fiber_group_spawn(&fibers, handle_batch_item, g_memdup2(&item, sizeof item));
    }
    fiber_group_wait(&fibers);
    return json_array_size(responses) ? g_steal_pointer(&responses) : nullptr;
}

json_t *fiber_fn mcp_session_handle_message(McpSession *session, const json_t *message)
{
    return json_is_array(message) ? handle_batch(session, message)
                                  : handle_single_message(session, message);
}

typedef struct {
    McpSession *session;
    GString *text;
} InboundMessage;

static void fiber_fn handle_inbound_message(void *data)
{
    g_autofree InboundMessage *inbound = data;
    McpSession *session = inbound->session;
    g_autoptr(GError) error = nullptr;
    session->parsing_count++;
    g_autoptr(json_t) message =
        thread_pool_parse_json(inbound->text->str, inbound->text->len, &error);
    session->parsing_count--;
    waitq_wake(&session->parse_finished);
    g_string_free(inbound->text, true);
    g_prefix_error(&error, "not JSON: ");

    g_autoptr(json_t) response =
        message ? mcp_session_handle_message(session, message)
                : jsonrpc_make_error(nullptr, RPC_PARSE_ERROR, error->message, nullptr);
    if (response)
        session->send(session, response);
}

void mcp_session_receive_text(McpSession *session, GString *text)
{
    InboundMessage inbound = {.session = session, .text = text};
    fiber_group_spawn(&session->fibers, handle_inbound_message,
                      g_memdup2(&inbound, sizeof inbound));
}
