#include "http/http_connection.h"

#include "base/units.h"

#include <string.h>

constexpr size_t CHUNK_BYTES = 256 * KiB;

ssize_t fiber_fn request_read_body(ServerRequest *request, void *buffer, size_t size, Scope *scope,
                                   GError **error)
{
    static const char interim[] = "HTTP/1.1 100 Continue\r\n\r\n";
    bool expects_continue = !request->has_sent_continue && !request->head.is_1_0 &&
                            http_headers_has_item(&request->head.headers, "Expect", "100-continue");
    request->has_sent_continue = true;
    /* Written as raw bytes, because another fiber may be writing the final response's head. */
    if (expects_continue &&
        !stream_write(&request->http->raw, interim, strlen(interim), scope, error))
        return -1;
    return stream_read(&request->http->body, buffer, size, scope, error);
}

void response_begin_verbatim(ServerRequest *request, int status, const char *reason,
                             int64_t body_length)
{
    request->is_last |= !http1_body_is_read(request->http);
    if (request->is_last && status >= 200)
        http_headers_add(&request->response_headers, "Connection", "close");
    if (body_length == HTTP_CHUNKED && request->head.is_1_0)
        body_length = HTTP_UNTIL_CLOSE;
    http1_begin_response(request->http, status, reason, &request->response_headers, body_length);
}

void response_begin(ServerRequest *request, int status, const char *content_type,
                    int64_t body_length)
{
    if (request->connection->response_counts)
        request->connection->response_counts[status]++;
    http_headers_add(&request->response_headers, "Content-Type", content_type);
    http_headers_add(&request->response_headers, "Cache-Control", "no-store");
    http_headers_add(&request->response_headers, "X-Content-Type-Options", "nosniff");
    response_begin_verbatim(request, status, nullptr, body_length);
}

bool fiber_fn response_write(ServerRequest *request, const char *bytes, size_t length)
{
    size_t offset = 0;
    do {
        if (!scope_check(request->scope, nullptr))
            return false;
        size_t count = MIN(length - offset, CHUNK_BYTES);
        g_auto(Scope) write_scope = {};
        scope_init(&write_scope, request->scope, request->connection->timeouts.write_ms);
        if (!stream_write(&request->http->body, bytes + offset, count, &write_scope, nullptr)) {
            scope_cancel(request->scope);
            return false;
        }
        offset += count;
    } while (offset < length);
    return true;
}

bool fiber_fn response_end(ServerRequest *request)
{
    if (!scope_check(request->scope, nullptr))
        return false;
    g_auto(Scope) write_scope = {};
    scope_init(&write_scope, request->scope, request->connection->timeouts.write_ms);
    if (!http1_end_message(request->http, &write_scope, nullptr)) {
        scope_cancel(request->scope);
        return false;
    }
    return true;
}

void fiber_fn response_send(ServerRequest *request, int status, const char *content_type,
                            const GString *body)
{
    response_begin(request, status, content_type, (int64_t)body->len);
    bool is_head = g_strcmp0(request->head.method, "HEAD") == 0;
    response_write(request, body->str, is_head ? 0 : body->len);
}

void fiber_fn response_send_text(ServerRequest *request, int status, const char *format, ...)
{
    g_autoptr(GString) line = g_string_new(nullptr);
    va_list args;
    va_start(args, format);
    g_string_append_vprintf(line, format, args);
    va_end(args);
    response_send(request, status, "text/plain; charset=utf-8", g_string_append_c(line, '\n'));
}

void fiber_fn response_send_preflight(ServerRequest *request)
{
    http_headers_add(&request->response_headers, "Access-Control-Allow-Methods", "*");
    http_headers_add(&request->response_headers, "Access-Control-Allow-Headers",
                     "*, Authorization");
    response_send_text(request, 200, "the origin is allowed");
}

/* Returns false if the connection must close. Responds to a late, oversized or malformed head. */
static bool fiber_fn read_request(ServerRequest *request, int64_t idle_timeout_ms)
{
    g_autoptr(GError) error = nullptr;
    g_auto(Scope) read_scope = {};
    scope_init(&read_scope, request->scope, idle_timeout_ms);
    if (!http1_wait_readable(request->http, &read_scope, &error)) {
        if (!error_is(error, ERROR_LOST))
            scope_cancel(request->scope);
        return false;
    }

    int64_t head_timeout_ms = request->connection->timeouts.head_ms;
    scope_set_timeout(&read_scope, head_timeout_ms);
    if (http1_read_request(request->http, &request->head, &read_scope, &error)) {
        request->is_last = request->head.is_1_0 ||
                           http_headers_has_item(&request->head.headers, "Connection", "close");
        return true;
    }
    if (error_is(error, ERROR_TIMEOUT))
        response_send_text(request, 408, "timed out after %g s while reading the headers",
                           (double)head_timeout_ms / 1000);
    else if (error_is(error, ERROR_LIMIT))
        response_send_text(request, 431, "%s", error->message);
    else if (error_is(error, ERROR_INVALID))
        response_send_text(request, 400, "%s", error->message);
    return false;
}

/* Closing a socket with unread input resets it, and the client could then lose the response. */
static void fiber_fn drain_before_close(Http1 *http, int64_t linger_ms, Scope *scope)
{
    stream_shutdown(&http->raw);
    g_auto(Scope) linger_scope = {};
    scope_init(&linger_scope, scope, linger_ms);
    g_autofree char *discarded = g_malloc(CHUNK_BYTES);
    while (stream_read(&http->raw, discarded, CHUNK_BYTES, &linger_scope, nullptr) > 0)
        continue;
}

void fiber_fn http_connection_serve(HttpConnection *connection, Stream *transport, Scope *scope)
{
    g_autoptr(Http1) http = http1_new(transport);
    g_auto(Scope) connection_scope = {};
    scope_init(&connection_scope, scope, NO_TIMEOUT);
    int64_t idle_timeout_ms = connection->timeouts.head_ms;
    for (bool is_last = false; !is_last && scope_check(&connection_scope, nullptr);) {
        ServerRequest request = {
            .connection = connection, .http = http, .scope = &connection_scope, .is_last = true};
        if (read_request(&request, idle_timeout_ms))
            connection->handler(connection->handler_data, &request);
        is_last = request.is_last;
        http_head_clear(&request.head);
        http_headers_clear(&request.response_headers);
        idle_timeout_ms = connection->timeouts.idle_ms;
        fiber_maybe_yield();
    }
    if (scope_check(&connection_scope, nullptr))
        drain_before_close(http, connection->timeouts.linger_ms, &connection_scope);
}
