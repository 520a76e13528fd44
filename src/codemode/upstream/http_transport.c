/*
 * The Streamable HTTP transport. Each message is a POST, whose response is JSON or an SSE stream. A
 * legacy server may also assign a session id, and may close a stream early for the client to
 * resume.
 *
 * Redirects are not followed, because that would forward the configured headers.
 */
#include "codemode/upstream/mcp_client.h"

#include "base/units.h"
#include "codemode/upstream/param_headers.h"
#include "http/http_client.h"
#include "http/sse.h"
#include "io/thread_pool.h"
#include "rpc/jsonrpc.h"

#include <string.h>

constexpr int DEFAULT_RETRY_MS = 250;
constexpr int DELETE_SESSION_TIMEOUT_MS = 500;
constexpr int LINGER_MS = 100;
constexpr int PING_TIMEOUT_MS = 5000;

typedef struct {
    McpClient base;
    char *session_id; /* or nullptr */
} McpHttpClient;

/* One JSON-RPC request. With resumption, its response can span several HTTP responses. */
typedef struct {
    McpHttpClient *client;
    json_t *id;       /* nullptr if no response is expected */
    json_t *response; /* nullptr until received */
    bool is_malformed;
    char error_body[256]; /* the start of the body of an HTTP error */
    GString *body;
    SseParser events;
} Transaction;

static void transaction_init(Transaction *transaction, McpClient *client, json_t *id)
{
    *transaction =
        (Transaction){.client = (McpHttpClient *)client, .id = id, .body = g_string_new(nullptr)};
    sse_parser_init(&transaction->events);
}

static void transaction_clear(Transaction *transaction)
{
    json_decref(transaction->response);
    g_string_free(transaction->body, true);
    sse_parser_clear(&transaction->events);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Transaction, transaction_clear)

/* Sends an HTTP request with the optional body `message`, resuming after the last event seen. */
static HttpResponse *fiber_fn send_http(Transaction *transaction, const char *method,
                                        json_t *message, json_t *schema, Scope *scope,
                                        GError **error)
{
    const McpClient *client = &transaction->client->base;
    g_auto(HttpHeaders) headers = {};
    http_headers_add_all(&headers, &client->spec->headers);
    http_headers_add(&headers, "Accept", "application/json, text/event-stream");
    http_headers_add(&headers, "MCP-Protocol-Version", client->version);
    http_headers_add(&headers, "Mcp-Session-Id", transaction->client->session_id);
    http_headers_add(&headers, "Last-Event-ID", transaction->events.last_id);
    if (message) {
        http_headers_add(&headers, "Content-Type", "application/json");
        if (client->is_modern)
            param_headers_append(&headers, message, schema);
        thread_pool_append_json(transaction->body, message);
    }

    const HttpRequest request = {
        .method = method,
        .url = client->spec->url,
        .extra_headers = &headers,
        .body = message ? transaction->body->str : nullptr,
        .body_length = transaction->body->len,
        .disable_retry = message && schema, /* true for tools/call */
    };
    return http_send(&request, scope, error);
}

static void handle_message(Transaction *transaction, json_t *message)
{
    /* An error response without an id refers to the only request in this transaction. */
    json_t *id = json_object_get(message, "id");
    bool is_error_without_id =
        (!id || json_is_null(id)) && json_is_object(json_object_get(message, "error"));

    if (mcp_client_handle_message(&transaction->client->base, message))
        return;
    if (transaction->id && !transaction->response &&
        (json_equal(id, transaction->id) || is_error_without_id))
        transaction->response = json_incref(message);
}

static void fiber_fn handle_json_text(void *data, const char *text, size_t length)
{
    Transaction *transaction = data;
    g_autoptr(json_t) message = thread_pool_parse_exact_json(text, length, nullptr);
    transaction->is_malformed |= !message;
    handle_message(transaction, message);
    for (size_t i = 0; i < json_array_size(message); i++)
        handle_message(transaction, json_array_get(message, i));
}

static bool is_event_stream(const HttpResponse *response)
{
    static const char media_type[] = "text/event-stream";
    const char *type = http_headers_get(&response->headers, "content-type");
    return response->status == 200 && type &&
           !g_ascii_strncasecmp(type, media_type, strlen(media_type));
}

static bool set_response_size_error(GError **error)
{
    return fail(error, ERROR_LIMIT, "the response exceeds %zu MiB",
                MCP_CLIENT_MAX_MESSAGE_BYTES / MiB);
}

/* Reads events until the JSON-RPC response arrives or the stream ends. */
static bool fiber_fn read_events(Transaction *transaction, Stream *body, Scope *scope,
                                 GError **error)
{
    char chunk[64 * KiB];
    sse_parser_reset(&transaction->events);
    while (!transaction->response) {
        ssize_t count = stream_read(body, chunk, sizeof chunk, scope, error);
        if (count <= 0)
            return count == 0;
        if (!sse_parser_feed(&transaction->events, chunk, (size_t)count,
                             MCP_CLIENT_MAX_MESSAGE_BYTES, handle_json_text, transaction))
            return set_response_size_error(error);
    }

    /* Wait briefly for the end of the stream, so that the connection can be reused. */
    g_auto(Scope) linger = {};
    scope_init(&linger, scope, LINGER_MS);
    stream_read(body, chunk, sizeof chunk, &linger, nullptr);
    return true;
}

static bool fiber_fn read_response(Transaction *transaction, HttpResponse *response, Scope *scope,
                                   GError **error)
{
    if (is_event_stream(response))
        return read_events(transaction, &response->body, scope, error);

    g_autoptr(GString) text = g_string_new(nullptr);
    g_autoptr(GError) cause = nullptr;
    if (!stream_read_all(&response->body, text, MCP_CLIENT_MAX_MESSAGE_BYTES, scope, &cause))
        return error_is(cause, ERROR_LIMIT) ? set_response_size_error(error)
                                            : fail_with(error, &cause);
    if (response->status >= 400)
        g_strlcpy(transaction->error_body, text->str, sizeof transaction->error_body);
    handle_json_text(transaction, text->str, text->len);
    return true;
}

static bool check_status(int status, GError **error)
{
    if (status / 100 == 2)
        return true;
    const char *hint = "";
    if (status == 401 || status == 403)
        hint = "; check the credentials in its \"headers\"";
    else if (status / 100 == 3)
        hint = "; set its \"url\" to the redirect target";
    else if (status == 404 || status == 405)
        hint = "; its \"url\" must be a Streamable HTTP endpoint, not the older HTTP+SSE transport";
    return fail(error, ERROR_FAILED, "the endpoint returned HTTP %d%s", status, hint);
}

/* Returns the message of a JSON-RPC error, or else the start of the body. */
static const char *get_error_text(const Transaction *transaction)
{
    return json_get_string(json_object_get(transaction->response, "error"), "message")
               ?: transaction->error_body;
}

typedef enum {
    SESSION_ACTIVE,
    SESSION_ENDED,        /* the request may have been executed before it ended */
    SESSION_ENDED_BEFORE, /* the request was not executed */
} SessionState;

/*
 * MCP specifies 404 for an unknown session, but many servers send 400, and others send either for a
 * call that they executed and that failed. No text tells these apart. A ping does: a server that
 * rejects the session gives every request the same answer.
 */
static SessionState fiber_fn probe_session(const Transaction *failed, int status, Scope *scope)
{
    if (status != 400 && status != 404)
        return SESSION_ACTIVE;
    if (status == 404 && !json_equal(json_object_get(failed->response, "id"), failed->id))
        return SESSION_ENDED_BEFORE;

    McpClient *client = &failed->client->base;
    g_autoptr(json_t) id = json_integer(++client->last_id);
    g_autoptr(json_t) ping = jsonrpc_make_request(id, "ping", json_object());
    g_auto(Transaction) probe;
    transaction_init(&probe, client, id);
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, PING_TIMEOUT_MS);
    g_autoptr(HttpResponse) response =
        send_http(&probe, "POST", ping, nullptr, &timeout_scope, nullptr);
    if (!response)
        return SESSION_ACTIVE;
    bool is_complete = read_response(&probe, response, &timeout_scope, nullptr);
    if (response->status != 400 && response->status != 404)
        return SESSION_ACTIVE;
    bool is_same_answer = is_complete && response->status == status &&
                          g_str_equal(get_error_text(&probe), get_error_text(failed));
    return is_same_answer ? SESSION_ENDED_BEFORE : SESSION_ENDED;
}

static void store_session_id(McpHttpClient *self, const HttpResponse *response)
{
    const char *session_id = http_headers_get(&response->headers, "mcp-session-id");
    if (!self->base.version && !self->session_id && session_id && !strpbrk(session_id, "\r\n"))
        self->session_id = g_strdup(session_id);
}

static bool fiber_fn resume_event_stream(Transaction *transaction, Scope *scope, GError **error)
{
    if (!scope_sleep(scope, transaction->events.retry_ms ?: DEFAULT_RETRY_MS, error))
        return false;
    g_autoptr(HttpResponse) response =
        send_http(transaction, "GET", nullptr, nullptr, scope, error);
    if (!response)
        return false;
    if (!check_status(response->status, error))
        return false;
    /* The resumed stream may also be disconnected. The caller then resumes it again. */
    g_autoptr(GError) cause = nullptr;
    read_response(transaction, response, scope, &cause);
    if (cause && !error_is(cause, ERROR_LOST))
        return fail_with(error, &cause);
    return true;
}

static json_t *fiber_fn exchange_request(McpClient *client, json_t *request, json_t *schema,
                                         Scope *scope, GError **error)
{
    g_auto(Transaction) transaction;
    transaction_init(&transaction, client, json_object_get(request, "id"));
    g_autoptr(HttpResponse) response =
        send_http(&transaction, "POST", request, schema, scope, error);
    if (!response)
        return nullptr;
    bool had_session = transaction.client->session_id != nullptr;
    store_session_id(transaction.client, response);

    g_autoptr(GError) cause = nullptr;
    read_response(&transaction, response, scope, &cause);
    SessionState session =
        had_session ? probe_session(&transaction, response->status, scope) : SESSION_ACTIVE;
    client->is_disconnected |= session != SESSION_ACTIVE;
    if (session == SESSION_ENDED_BEFORE)
        return fail_null(error, ERROR_CONFLICT, "the endpoint ended the session (HTTP %d)",
                         response->status);

    bool resumable = !client->is_modern && transaction.events.last_id;
    if (resumable && error_is(cause, ERROR_LOST))
        g_clear_error(&cause);
    while (resumable && !transaction.response && !transaction.is_malformed && !cause)
        resume_event_stream(&transaction, scope, &cause);

    if (transaction.response && response->status != 401 && response->status != 403)
        return g_steal_pointer(&transaction.response);
    if (cause)
        fail_with(error, &cause);
    else if (check_status(response->status, error))
        error_set(error, ERROR_FAILED, "the response is not a JSON-RPC response");
    return nullptr;
}

static bool fiber_fn send_message(McpClient *client, json_t *message, Scope *scope, GError **error)
{
    g_auto(Transaction) transaction;
    transaction_init(&transaction, client, nullptr);
    g_autoptr(HttpResponse) response =
        send_http(&transaction, "POST", message, nullptr, scope, error);
    if (!response)
        return false;
    return check_status(response->status, error);
}

static int64_t fiber_fn listen_for_events(McpClient *client, Scope *scope)
{
    g_auto(Transaction) transaction;
    transaction_init(&transaction, client, nullptr);
    g_autoptr(HttpResponse) response =
        send_http(&transaction, "GET", nullptr, nullptr, scope, nullptr);
    if (response && is_event_stream(response))
        read_events(&transaction, &response->body, scope, nullptr);
    return transaction.events.retry_ms;
}

static void fiber_fn close_client(McpClient *client)
{
    McpHttpClient *self = (McpHttpClient *)client;
    fiber_group_clear(&client->fibers);
    if (self->session_id) {
        g_auto(Scope) scope = {};
        scope_init(&scope, nullptr, DELETE_SESSION_TIMEOUT_MS);
        g_auto(Transaction) transaction;
        transaction_init(&transaction, client, nullptr);
        HttpResponse *response =
            send_http(&transaction, "DELETE", nullptr, nullptr, &scope, nullptr);
        g_clear_pointer(&response, http_response_free);
    }
    g_free(self->session_id);
    g_free(self);
}

McpClient *mcp_client_new_http(const UpstreamSpec *spec)
{
    static const McpTransport transport = {
        .exchange = exchange_request,
        .send = send_message,
        .listen = listen_for_events,
        .close = close_client,
        .disconnect_cancels = true,
    };
    McpHttpClient *self = g_new0(McpHttpClient, 1);
    mcp_client_init(&self->base, &transport, spec);
    return &self->base;
}
