#include "http/http1.h"

#include "base/units.h"

#include <inttypes.h>
#include <string.h>

/* A write of up to this size is copied next to its framing, so that both leave in one packet. */
constexpr size_t MAX_COALESCED_BYTES = 16 * KiB;

typedef enum { BODY_COMPLETE, BODY_FIXED_LENGTH, BODY_CHUNKED, BODY_UNTIL_CLOSE } BodyState;

typedef struct {
    Http1 http;
    Stream *transport;
    BodyState body_state;
    uint64_t remaining_bytes; /* in the body, or in the current chunk */
    bool expects_chunk_crlf;  /* the CRLF that ends a chunk precedes the next chunk size */
    bool sends_chunks;
    GString *send_buffer;
    size_t start, end; /* the unread range of `buffer` */
    char buffer[HTTP_MAX_HEAD_BYTES];
} Http1Connection;

static bool fiber_fn fill_buffer(Http1Connection *self, Scope *scope, GError **error)
{
    self->end -= self->start;
    memmove(self->buffer, self->buffer + self->start, self->end);
    self->start = 0;
    ssize_t count = stream_read(self->transport, self->buffer + self->end,
                                sizeof self->buffer - self->end, scope, error);
    if (count < 0)
        return false;
    if (count == 0)
        return fail(error, ERROR_LOST, "the connection closed");
    self->end += (size_t)count;
    return true;
}

bool fiber_fn http1_wait_readable(Http1 *http, Scope *scope, GError **error)
{
    Http1Connection *self = (Http1Connection *)http;
    if (self->start < self->end)
        return true;
    return fill_buffer(self, scope, error);
}

bool fiber_fn http1_wait_for_close(Http1 *http, Scope *scope, GError **error)
{
    Http1Connection *self = (Http1Connection *)http;
    while (self->end - self->start < sizeof self->buffer && fill_buffer(self, scope, nullptr))
        continue;
    return scope_check(scope, error);
}

/*
 * Returns the next line without its CRLF, and subtracts its size from `*budget_bytes`. The line is
 * valid until the next read.
 */
static char *fiber_fn read_line(Http1Connection *self, size_t *budget_bytes, Scope *scope,
                                GError **error)
{
    size_t length = 0;
    for (;; length++) {
        if (length >= *budget_bytes)
            return fail_null(error, ERROR_LIMIT, "the headers are over the limit of %d KiB",
                             HTTP_MAX_HEAD_BYTES / 1024);
        if (self->start + length == self->end && !fill_buffer(self, scope, error))
            return nullptr;
        const char *cursor = self->buffer + self->start + length;
        bool is_after_cr = length && cursor[-1] == '\r';
        if (is_after_cr && *cursor == '\n')
            break;
        if (is_after_cr || (g_ascii_iscntrl(*cursor) && *cursor != '\t' && *cursor != '\r'))
            return fail_null(error, ERROR_INVALID,
                             "malformed HTTP/1.1: a line contains a control character, or does not "
                             "end in CRLF");
    }
    char *line = self->buffer + self->start;
    line[length - 1] = '\0';
    self->start += length + 1;
    *budget_bytes -= length + 1;
    return line;
}

/* Reads `head->start_line` and `head->headers`. Skips empty lines before the start line. */
static bool fiber_fn read_head(Http1Connection *self, HttpHead *head, Scope *scope, GError **error)
{
    size_t budget_bytes = HTTP_MAX_HEAD_BYTES;
    for (char *line; (line = read_line(self, &budget_bytes, scope, error));) {
        if (!head->start_line) {
            head->start_line = *line ? g_strdup(line) : nullptr;
            continue;
        }
        if (!*line)
            return true;
        const char *name = strsep(&line, ":");
        if (!line || !http_is_token(name))
            return fail(error, ERROR_INVALID, "malformed header: expected `Name: value`");
        if (head->headers.count == HTTP_MAX_HEADERS)
            return fail(error, ERROR_LIMIT, "there are more than %d headers", HTTP_MAX_HEADERS);
        http_headers_add(&head->headers, name, g_strstrip(line));
    }
    return false;
}

static bool parse_version(HttpHead *head, const char *version)
{
    head->is_1_0 = g_strcmp0(version, "HTTP/1.0") == 0;
    return head->is_1_0 || g_strcmp0(version, "HTTP/1.1") == 0;
}

/* Sets `head->body_length` if the head has a framing header. */
static bool parse_body_length(HttpHead *head, GError **error)
{
    unsigned framing_count = 0;
    for (size_t i = 0; i < head->headers.count; i++) {
        const char *name = head->headers.items[i].name, *value = head->headers.items[i].value;
        if (g_ascii_strcasecmp(name, "Transfer-Encoding") == 0) {
            if (g_ascii_strcasecmp(value, "chunked") != 0 || head->is_1_0)
                return fail(error, ERROR_INVALID, "Transfer-Encoding may only be `chunked`");
            head->body_length = HTTP_CHUNKED;
            framing_count++;
        } else if (g_ascii_strcasecmp(name, "Content-Length") == 0) {
            if (!g_ascii_isdigit(*value) ||
                !g_ascii_string_to_signed(value, 10, 0, INT64_MAX, &head->body_length, nullptr))
                return fail(error, ERROR_INVALID, "Content-Length is not a number");
            framing_count++;
        }
    }
    if (framing_count > 1)
        return fail(error, ERROR_INVALID,
                    "Content-Length or Transfer-Encoding is given more than once");
    return true;
}

static void start_body(Http1Connection *self, int64_t length)
{
    self->body_state = length == HTTP_CHUNKED       ? BODY_CHUNKED
                       : length == HTTP_UNTIL_CLOSE ? BODY_UNTIL_CLOSE
                       : length                     ? BODY_FIXED_LENGTH
                                                    : BODY_COMPLETE;
    self->remaining_bytes = (uint64_t)MAX(length, 0);
    self->expects_chunk_crlf = false;
}

bool fiber_fn http1_read_request(Http1 *http, HttpHead *head, Scope *scope, GError **error)
{
    Http1Connection *self = (Http1Connection *)http;
    if (!read_head(self, head, scope, error))
        return false;
    char *line = head->start_line;
    head->method = strsep(&line, " ");
    head->target = strsep(&line, " ");
    if (!parse_version(head, line) || !http_is_token(head->method) || !*head->target ||
        strchr(head->target, '\t'))
        return fail(error, ERROR_INVALID,
                    "malformed request line: expected `METHOD TARGET HTTP/1.1`");
    if (!parse_body_length(head, error))
        return false;
    start_body(self, head->body_length);
    return true;
}

bool fiber_fn http1_read_response(Http1 *http, const char *method, HttpHead *head, Scope *scope,
                                  GError **error)
{
    Http1Connection *self = (Http1Connection *)http;
    if (!read_head(self, head, scope, error))
        return false;
    char *line = head->start_line;
    const char *version = strsep(&line, " "), *digits = strsep(&line, " ");
    guint64 status;
    if (!parse_version(head, version) || !digits ||
        !g_ascii_string_to_unsigned(digits, 10, 100, HTTP_MAX_STATUS, &status, nullptr))
        return fail(error, ERROR_INVALID, "malformed status line: expected `HTTP/1.1 STATUS`");
    head->status = (int)status;
    head->reason = line ?: "";
    head->body_length = HTTP_UNTIL_CLOSE;
    if (!parse_body_length(head, error))
        return false;
    bool has_body = status >= 200 && status != 204 && status != 304 && !g_str_equal(method, "HEAD");
    start_body(self, has_body ? head->body_length : 0);
    return true;
}

static ssize_t fiber_fn read_buffered_bytes(Http1Connection *self, void *buffer, size_t size,
                                            Scope *scope, GError **error)
{
    if (self->start == self->end)
        return stream_read(self->transport, buffer, size, scope, error);
    size = MIN(size, self->end - self->start);
    memcpy(buffer, self->buffer + self->start, size);
    self->start += size;
    return (ssize_t)size;
}

static ssize_t fiber_fn read_raw_bytes(Stream *raw, void *buffer, size_t size, Scope *scope,
                                       GError **error)
{
    return read_buffered_bytes(container_of(raw, Http1Connection, http.raw), buffer, size, scope,
                               error);
}

/* Reads the size of the next chunk. After the last chunk, reads and discards the trailers. */
static bool fiber_fn read_chunk_header(Http1Connection *self, Scope *scope, GError **error)
{
    constexpr size_t MAX_SIZE_DIGITS = 15;
    size_t budget_bytes = HTTP_MAX_HEAD_BYTES;
    const char *line = self->expects_chunk_crlf ? read_line(self, &budget_bytes, scope, error) : "";
    if (!line)
        return false;
    if (*line)
        return fail(error, ERROR_INVALID, "a chunk is longer than its declared size");

    line = read_line(self, &budget_bytes, scope, error);
    if (!line)
        return false;
    size_t digit_count = strspn(line, G_CSET_DIGITS "abcdefABCDEF");
    if (!digit_count || digit_count > MAX_SIZE_DIGITS ||
        (line[digit_count] && line[digit_count] != ';'))
        return fail(error, ERROR_INVALID, "a chunk does not start with its size");
    self->remaining_bytes = g_ascii_strtoull(line, nullptr, 16);
    self->expects_chunk_crlf = true;
    if (self->remaining_bytes)
        return true;

    do {
        line = read_line(self, &budget_bytes, scope, error);
        if (!line)
            return false;
    } while (*line);
    self->body_state = BODY_COMPLETE;
    return true;
}

static ssize_t fiber_fn read_body(Stream *body, void *buffer, size_t size, Scope *scope,
                                  GError **error)
{
    Http1Connection *self = (Http1Connection *)body;
    if (self->body_state == BODY_UNTIL_CLOSE)
        return read_buffered_bytes(self, buffer, size, scope, error);
    bool is_between_chunks = self->body_state == BODY_CHUNKED && !self->remaining_bytes;
    if (is_between_chunks && !read_chunk_header(self, scope, error))
        return -1;
    if (self->body_state == BODY_COMPLETE)
        return 0;

    ssize_t count =
        read_buffered_bytes(self, buffer, MIN(size, self->remaining_bytes), scope, error);
    if (count == 0)
        error_set(error, ERROR_LOST, "the connection closed in the middle of a body");
    if (count <= 0)
        return -1;
    self->remaining_bytes -= (size_t)count;
    if (self->body_state == BODY_FIXED_LENGTH && !self->remaining_bytes)
        self->body_state = BODY_COMPLETE;
    return count;
}

bool http1_body_is_read(const Http1 *http)
{
    return ((const Http1Connection *)http)->body_state == BODY_COMPLETE;
}

static void append_headers(Http1Connection *self, const HttpHeaders *headers, int64_t body_length)
{
    for (size_t i = 0; headers && i < headers->count; i++)
        g_string_append_printf(self->send_buffer, "%s: %s\r\n", headers->items[i].name,
                               headers->items[i].value);
    self->sends_chunks = body_length == HTTP_CHUNKED;
    if (self->sends_chunks)
        g_string_append(self->send_buffer, "Transfer-Encoding: chunked\r\n");
    else if (body_length >= 0)
        g_string_append_printf(self->send_buffer, "Content-Length: %" PRId64 "\r\n", body_length);
    g_string_append(self->send_buffer, "\r\n");
}

void http1_begin_request(Http1 *http, const char *method, const char *target,
                         const HttpHeaders *headers, int64_t body_length)
{
    Http1Connection *self = (Http1Connection *)http;
    g_string_append_printf(self->send_buffer, "%s %s HTTP/1.1\r\n", method, target);
    append_headers(self, headers, body_length);
}

/* Covers only the statuses that Sandpit generates. */
static const char *get_reason_phrase(int status)
{
    static const char *const phrases[HTTP_MAX_STATUS + 1] = {
        [200] = "OK",
        [202] = "Accepted",
        [204] = "No Content",
        [308] = "Permanent Redirect",
        [400] = "Bad Request",
        [401] = "Unauthorized",
        [403] = "Forbidden",
        [404] = "Not Found",
        [405] = "Method Not Allowed",
        [407] = "Proxy Authentication Required",
        [408] = "Request Timeout",
        [413] = "Content Too Large",
        [415] = "Unsupported Media Type",
        [424] = "Failed Dependency",
        [429] = "Too Many Requests",
        [431] = "Request Header Fields Too Large",
        [502] = "Bad Gateway",
        [503] = "Service Unavailable",
    };
    return phrases[status] ?: "";
}

void http1_begin_response(Http1 *http, int status, const char *reason, const HttpHeaders *headers,
                          int64_t body_length)
{
    Http1Connection *self = (Http1Connection *)http;
    g_string_append_printf(self->send_buffer, "HTTP/1.1 %d %s\r\n", status,
                           reason ?: get_reason_phrase(status));
    append_headers(self, headers, body_length);
}

static bool fiber_fn flush_send_buffer(Http1Connection *self, Scope *scope, GError **error)
{
    bool sent =
        stream_write(self->transport, self->send_buffer->str, self->send_buffer->len, scope, error);
    g_string_truncate(self->send_buffer, 0);
    return sent;
}

static bool fiber_fn write_raw_bytes(Stream *raw, const void *data, size_t length, Scope *scope,
                                     GError **error)
{
    Http1Connection *self = container_of(raw, Http1Connection, http.raw);
    return stream_write(self->transport, data, length, scope, error);
}

static bool fiber_fn write_body(Stream *body, const void *data, size_t length, Scope *scope,
                                GError **error)
{
    Http1Connection *self = (Http1Connection *)body;
    bool is_chunk = self->sends_chunks && length;
    if (is_chunk)
        g_string_append_printf(self->send_buffer, "%zx\r\n", length);
    if (length <= MAX_COALESCED_BYTES) {
        g_string_append_len(self->send_buffer, data, (gssize)length);
    } else {
        if (!flush_send_buffer(self, scope, error))
            return false;
        if (!stream_write(self->transport, data, length, scope, error))
            return false;
    }
    if (is_chunk)
        g_string_append(self->send_buffer, "\r\n");
    return flush_send_buffer(self, scope, error);
}

bool fiber_fn http1_end_message(Http1 *http, Scope *scope, GError **error)
{
    Http1Connection *self = (Http1Connection *)http;
    if (self->sends_chunks)
        g_string_append(self->send_buffer, "0\r\n\r\n");
    self->sends_chunks = false;
    return flush_send_buffer(self, scope, error);
}

static void shutdown_raw_stream(Stream *raw)
{
    stream_shutdown(container_of(raw, Http1Connection, http.raw)->transport);
}

Http1 *http1_new(Stream *transport)
{
    static const StreamClass body_class = {.read = read_body, .write = write_body};
    static const StreamClass raw_class = {
        .read = read_raw_bytes, .write = write_raw_bytes, .shutdown = shutdown_raw_stream};
    /* `buffer` stays uninitialized, because untouched pages cost no memory. */
    Http1Connection *self = memset(g_new(Http1Connection, 1), 0, offsetof(Http1Connection, buffer));
    self->http = (Http1){.body.class = &body_class, .raw.class = &raw_class};
    self->transport = transport;
    self->send_buffer = g_string_new(nullptr);
    return &self->http;
}

void http1_free(Http1 *http)
{
    Http1Connection *self = (Http1Connection *)http;
    stream_free(self->transport);
    g_string_free(self->send_buffer, true);
    g_free(self);
}

void http_head_clear(HttpHead *head)
{
    g_free(head->start_line);
    http_headers_clear(&head->headers);
    *head = (HttpHead){};
}
