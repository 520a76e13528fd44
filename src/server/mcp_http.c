/*
 * A response is plain JSON, unless a progress notification, an elicitation request or a heartbeat
 * has to precede it. The first such message turns the response into an event stream.
 */
#include "server/mcp_http.h"

#include "base/units.h"
#include "io/thread_pool.h"
#include "server/request_context.h"
#include "server/service_proxy.h"
#include "server/session_id.h"

#include <string.h>

constexpr size_t READ_CHUNK_BYTES = 64 * KiB;
constexpr size_t BYTES_PER_JSON_VALUE = 128; /* estimated size of a parsed value */
constexpr size_t MIN_BODY_BYTES_PER_SECOND = 32 * KiB;
constexpr int64_t BODY_GRACE_MS = 10000;
constexpr int64_t HEARTBEAT_INTERVAL_MS = 15000;
constexpr size_t MAX_BATCH_SIZE = 20;

/* The time in which a token that is over its share of bytes must read a response. */
constexpr int64_t OVER_LIMIT_TIMEOUT_MS = 2000;

typedef struct {
    RequestContext context;
    ServerRequest *request;
    bool is_modern;
    bool is_streaming;
    Semaphore write_lock;
    FiberGroup watcher;
} McpExchange;

static const char *get_header(const McpExchange *exchange, const char *name)
{
    return http_headers_get(&exchange->request->head.headers, name);
}

static bool accepts_events(const McpExchange *exchange)
{
    return http_headers_has_item(&exchange->request->head.headers, "accept", "text/event-stream");
}

/* A disconnect cancels a modern request. A legacy request continues until its own timeout. */
static void handle_disconnect(McpExchange *exchange)
{
    scope_cancel(exchange->request->scope);
    if (exchange->is_modern)
        request_context_cancel(&exchange->context);
}

static void fiber_fn write_event(McpExchange *exchange, const char *text, size_t length)
{
    ServerRequest *request = exchange->request;
    g_autoptr(SemaphoreGuard) lock = semaphore_acquire(&exchange->write_lock, nullptr, nullptr);
    if (!exchange->is_streaming) {
        http_headers_add(&request->response_headers, "X-Accel-Buffering", "no");
        response_begin(request, 200, "text/event-stream", HTTP_CHUNKED);
        exchange->is_streaming = true;
    }
    if (!response_write(request, text, length))
        handle_disconnect(exchange);
}

static GString *fiber_fn serialize_message(const json_t *message, bool as_event)
{
    GString *text = g_string_new(as_event ? "event: message\ndata: " : "");
    thread_pool_append_json(text, message);
    return g_string_append(text, as_event ? "\n\n" : "");
}

static void fiber_fn send_event(McpSession *session, const json_t *message)
{
    McpExchange *exchange = container_of(session, McpExchange, context.session);
    if (!accepts_events(exchange))
        return;
    g_autoptr(GString) event = serialize_message(message, true);
    write_event(exchange, event->str, event->len);
}

/* Detects a disconnect, and sends heartbeats until then. */
static void fiber_fn watch_client(void *data)
{
    static const char heartbeat[] = ": working\n\n";
    McpExchange *exchange = data;
    while (!exchange->watcher.scope.cancelled) {
        g_auto(Scope) interval = {};
        scope_init(&interval, &exchange->watcher.scope, HEARTBEAT_INTERVAL_MS);
        if (http1_wait_for_close(exchange->request->http, &interval, nullptr)) {
            handle_disconnect(exchange);
            return;
        }
        if (!interval.cancelled && accepts_events(exchange))
            write_event(exchange, heartbeat, strlen(heartbeat));
    }
}

static int get_http_status(const McpExchange *exchange, const json_t *response)
{
    switch (jsonrpc_get_error_code(response)) {
    case RPC_PARSE_ERROR:
    case RPC_INVALID_REQUEST:
    case RPC_HEADER_MISMATCH:
    case RPC_UNSUPPORTED_VERSION:
        return 400;
    case RPC_METHOD_NOT_FOUND:
        return exchange->is_modern ? 404 : 200;
    default:
        return 200;
    }
}

static void fiber_fn send_response(McpExchange *exchange, int status, const json_t *response)
{
    ServerRequest *request = exchange->request;
    g_autoptr(GString) text = serialize_message(response, exchange->is_streaming);

    /* `response` and `text` both stay in memory until the client has read the body. */
    if (!reservation_add_bytes(&exchange->context.reservation, 2 * text->len, nullptr)) {
        scope_set_timeout(request->scope, OVER_LIMIT_TIMEOUT_MS);
        request->is_last = true;
    }
    if (exchange->is_streaming)
        response_write(request, text->str, text->len);
    else
        response_send(request, status, "application/json", text);
}

/* Sends an error response with the id of `message`, which may be nullptr. Returns false. */
static bool fiber_fn reject_message(McpExchange *exchange, const json_t *message, int status,
                                    RpcErrorCode code, const char *reason)
{
    const json_t *id = json_object_get(message, "id");
    g_autoptr(json_t) response =
        jsonrpc_make_error(jsonrpc_is_valid_id(id) ? id : nullptr, code, reason, nullptr);
    send_response(exchange, status, response);
    return false;
}

/* Returns 0, or on error an HTTP status. */
static int fiber_fn read_body(McpExchange *exchange, GString *body, GError **error)
{
    ServerRequest *request = exchange->request;
    int64_t start_ms = get_time_ms();
    for (;;) {
        size_t length = body->len;
        if (MAX(request->head.body_length, (int64_t)length) > (int64_t)MCP_MAX_MESSAGE_BYTES) {
            error_set(error, ERROR_LIMIT, MCP_MESSAGE_TOO_LARGE);
            return 413;
        }
        if (http1_body_is_read(request->http))
            return 0;

        /* Time that the client has lost against the minimum rate shortens the grace period. */
        int64_t due_ms = start_ms + (int64_t)(length * 1000 / MIN_BODY_BYTES_PER_SECOND);
        int64_t lag_ms = MAX(get_time_ms() - due_ms, 0);
        g_auto(Scope) timeout = {};
        scope_init(&timeout, request->scope, BODY_GRACE_MS - lag_ms);

        g_string_set_size(body, length + READ_CHUNK_BYTES);
        ssize_t count =
            request_read_body(request, body->str + length, READ_CHUNK_BYTES, &timeout, error);
        if (count < 0) {
            g_prefix_error(error,
                           "the body must be complete, and arrive at %zu KiB a second or more: ",
                           MIN_BODY_BYTES_PER_SECOND / KiB);
            return scope_check(&timeout, nullptr) ? 400 : 408;
        }
        g_string_truncate(body, length + (size_t)count);
        if (!reservation_add_bytes(&exchange->context.reservation, (size_t)count, error))
            return 429;
        fiber_maybe_yield();
    }
}

typedef struct {
    const GString *text;
    size_t value_count;
} CountJob;

static void count_values(void *data)
{
    CountJob *job = data;
    job->value_count = json_count_values(job->text->str, job->text->len);
}

/* Reserves memory for the parsed `body`, which can far exceed its text. Returns as read_body(). */
static int fiber_fn reserve_parsed_size(McpExchange *exchange, const GString *body, GError **error)
{
    constexpr size_t max_values = MCP_MAX_MESSAGE_BYTES / BYTES_PER_JSON_VALUE;
    CountJob job = {.text = body};
    thread_pool_run_if_large(body->len, count_values, &job);
    if (job.value_count > max_values) {
        error_set(error, ERROR_LIMIT, "the message has over %zu JSON values; send less at a time",
                  max_values);
        return 413;
    }
    size_t bytes = job.value_count * BYTES_PER_JSON_VALUE;
    return reservation_add_bytes(&exchange->context.reservation, bytes, error) ? 0 : 429;
}

/* Returns nullptr after sending an error response. */
static json_t *fiber_fn read_message(McpExchange *exchange)
{
    g_autoptr(GString) body = g_string_new(nullptr);
    g_autoptr(GError) error = nullptr;
    int status = read_body(exchange, body, &error);
    if (status == 0)
        status = reserve_parsed_size(exchange, body, &error);
    if (status != 0) {
        reject_message(exchange, nullptr, status, RPC_INVALID_REQUEST, error->message);
        return nullptr;
    }
    json_t *message = thread_pool_parse_json(body->str, body->len, &error);
    if (!message) {
        g_prefix_error(&error, "not JSON: ");
        reject_message(exchange, nullptr, 400, RPC_PARSE_ERROR, error->message);
    }
    return message;
}

/* A `value` that is not a string matches any header: validation of the body reports it later. */
static bool header_matches(const McpExchange *exchange, const char *name, const json_t *value)
{
    if (!json_is_string(value))
        return true;
    const char *actual = get_header(exchange, name);
    if (!actual)
        return false;
    bool is_encoded = g_str_equal(name, "Mcp-Name") && mcp_header_is_encoded(actual);
    g_autofree char *encoded = is_encoded ? mcp_header_encode(value) : nullptr;
    return g_strcmp0(actual, encoded ?: json_get_cstring(value)) == 0;
}

/* Returns the name of a header that a modern `message` requires but that differs, or nullptr. */
static const char *find_mismatched_header(const McpExchange *exchange, const json_t *message)
{
    const json_t *params = json_object_get(message, "params");
    if (!header_matches(exchange, "MCP-Protocol-Version", mcp_get_request_version(params)))
        return "MCP-Protocol-Version";
    if (!header_matches(exchange, "Mcp-Method", json_object_get(message, "method")))
        return "Mcp-Method";

    const char *method = json_get_string(message, "method") ?: "";
    const json_t *name = nullptr;
    if (g_str_equal(method, "resources/read"))
        name = json_object_get(params, "uri");
    else if (g_str_equal(method, "tools/call") || g_str_equal(method, "prompts/get"))
        name = json_object_get(params, "name");
    return header_matches(exchange, "Mcp-Name", name) ? nullptr : "Mcp-Name";
}

/* Each admit_*() function returns false after sending an error response. */
static bool fiber_fn admit_modern_message(McpExchange *exchange, const json_t *message)
{
    const char *header = find_mismatched_header(exchange, message);
    if (header) {
        g_autofree char *reason =
            g_strdup_printf("the %s header must be present and match the body", header);
        return reject_message(exchange, message, 400, RPC_HEADER_MISMATCH, reason);
    }
    g_autoptr(GError) error = nullptr;
    if (json_object_get(message, "id") &&
        !mcp_check_request_meta(json_object_get(message, "params"), &error))
        return reject_message(exchange, message, 400, RPC_INVALID_PARAMS, error->message);
    return true;
}

/* Restores the session from Mcp-Session-Id. `message` is nullptr for a DELETE request. */
static bool fiber_fn admit_legacy_message(McpExchange *exchange, const json_t *message)
{
    if (g_strcmp0(json_get_string(message, "method"), "initialize") == 0)
        return true;
    const char *version = get_header(exchange, "MCP-Protocol-Version");
    if (version && !mcp_find_legacy_version(version))
        return reject_message(
            exchange, message, 400, RPC_INVALID_REQUEST,
            "unsupported MCP-Protocol-Version; send the version that `initialize` returned");
    const char *id = get_header(exchange, "Mcp-Session-Id");
    if (!id)
        return reject_message(exchange, message, 400, RPC_INVALID_REQUEST,
                              "send `initialize` first, and then its Mcp-Session-Id with each "
                              "request; or use protocol version " MCP_MODERN_VERSION);
    RequestContext *context = &exchange->context;
    if (!session_id_parse(id, &context->session, context->token))
        return reject_message(exchange, message, 404, RPC_INVALID_REQUEST,
                              "the session in Mcp-Session-Id has ended, or belongs to another "
                              "token; send `initialize` again");
    context->session_id = id;
    context->session.legacy_supports_forms &= accepts_events(exchange);
    return true;
}

/* Reserves one request for each item after the first. Accepts any `message` that is no batch. */
static bool fiber_fn admit_batch(McpExchange *exchange, const json_t *message)
{
    size_t count = json_array_size(message);
    for (size_t i = 0; i < count; i++) {
        const json_t *params = json_object_get(json_array_get(message, i), "params");
        if (count > MAX_BATCH_SIZE || mcp_get_request_version(params))
            return reject_message(
                exchange, nullptr, 400, RPC_INVALID_REQUEST,
                "a batch holds up to 20 messages, all legacy; send other messages separately");
        g_autoptr(GError) error = nullptr;
        if (i > 0 && !reservation_add_request(&exchange->context.reservation, &error))
            return reject_message(exchange, nullptr, 429, RPC_INTERNAL_ERROR, error->message);
    }
    return true;
}

static bool is_request(const json_t *message, const char *method)
{
    const char *actual = json_get_string(message, "method");
    return actual && json_object_get(message, "id") && (!method || g_str_equal(actual, method));
}

/* Whether `message` or an item of it is a request for `method`. A null `method` matches any. */
static bool has_request(const json_t *message, const char *method)
{
    for (size_t i = 0; i < json_array_size(message); i++) {
        if (is_request(json_array_get(message, i), method))
            return true;
    }
    return is_request(message, method);
}

static void fiber_fn handle_message(McpExchange *exchange, const json_t *message)
{
    RequestContext *context = &exchange->context;
    ServerRequest *request = exchange->request;
    bool expects_response = has_request(message, nullptr);

    fiber_group_init(&exchange->watcher, nullptr);
    if (expects_response)
        fiber_group_spawn(&exchange->watcher, watch_client, exchange);
    g_autoptr(SemaphoreGuard) read_permit = nullptr;
    if (has_request(message, "resources/read"))
        read_permit = semaphore_acquire(&context->token->resource_reads,
                                        &context->session.fibers.scope, nullptr);
    g_autoptr(json_t) response = request_context_handle_message(context, message);
    fiber_group_clear(&exchange->watcher);

    if (has_request(message, "initialize") && json_object_get(response, "result")) {
        g_autofree char *id = session_id_new(&context->session, context->token);
        http_headers_add(&request->response_headers, "Mcp-Session-Id", id);
    }
    request->is_last |= context->server->is_draining;
    if (response)
        send_response(exchange, get_http_status(exchange, response), response);
    else if (expects_response) /* a cancelled request gets an event stream with no response */
        write_event(exchange, "", 0);
    else if (!exchange->is_streaming)
        response_begin(request, 202, nullptr, 0);
    response_end(request);
}

static void fiber_fn handle_post(McpExchange *exchange)
{
    ServerRequest *request = exchange->request;
    if (!http_headers_has_item(&request->head.headers, "content-type", "application/json")) {
        reject_message(exchange, nullptr, 415, RPC_INVALID_REQUEST,
                       "send Content-Type: application/json");
        return;
    }
    g_autoptr(json_t) message = read_message(exchange);
    if (!message)
        return;
    if (!admit_batch(exchange, message))
        return;

    /* Notifications and responses are still accepted, because a running call may wait for one. */
    if (exchange->context.server->is_draining && has_request(message, nullptr)) {
        request->is_last = true;
        reject_message(exchange, message, 503, RPC_INTERNAL_ERROR, SERVER_IS_STOPPING);
        return;
    }
    exchange->is_modern =
        mcp_get_request_version(json_object_get(message, "params")) ||
        g_strcmp0(get_header(exchange, "MCP-Protocol-Version"), MCP_MODERN_VERSION) == 0;
    bool is_admitted = exchange->is_modern ? admit_modern_message(exchange, message)
                                           : admit_legacy_message(exchange, message);
    if (is_admitted)
        handle_message(exchange, message);
}

static void fiber_fn handle_delete(McpExchange *exchange)
{
    if (!admit_legacy_message(exchange, nullptr))
        return;
    legacy_session_broadcast(&exchange->context, nullptr);
    response_send_text(exchange->request, 200, "the session has ended");
}

void fiber_fn mcp_http_handle_request(Server *server, Token *token, ServerRequest *request)
{
    bool is_post = g_str_equal(request->head.method, "POST");
    bool is_delete = g_str_equal(request->head.method, "DELETE") &&
                     http_headers_get(&request->head.headers, "Mcp-Session-Id");
    if (!is_post && !is_delete) {
        http_headers_add(&request->response_headers, "Allow", "POST");
        response_send_text(request, 405, "POST each MCP message here; there is no stream to GET");
        return;
    }

    g_autofree char *url_pattern = service_proxy_get_url_pattern(server, request);
    McpExchange exchange = {
        .context = {.session = {.send = send_event, .url_pattern = url_pattern},
                    .server = server,
                    .token = token,
                    .client_address = request->connection->client_address},
        .request = request,
    };
    g_autoptr(GError) error = nullptr;
    if (request_context_begin(&exchange.context, &error)) {
        request_mark_authenticated(request);
        if (is_post)
            handle_post(&exchange);
        else
            handle_delete(&exchange);
    } else {
        http_headers_add(&request->response_headers, "Retry-After", "1");
        reject_message(&exchange, nullptr, 429, RPC_INTERNAL_ERROR, error->message);
    }
    request_context_end(&exchange.context);
}
