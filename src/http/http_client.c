#include "http/http_client.h"

#include "base/units.h"
#include "http/curl_transfer.h"

#include <string.h>

constexpr size_t MAX_BUFFERED_BYTES = 512 * KiB;
constexpr size_t MAX_HEADER_BYTES = 256 * KiB;
constexpr long MAX_REDIRECTS = 10;

typedef struct {
    HttpResponse response;
    CurlTransfer transfer;
    struct curl_slist *request_headers;
    bool follow_redirects;
    bool disable_retry;
    unsigned attempt_count;
    size_t header_bytes;
    bool has_headers; /* those of the final response are complete */
    GString *buffer;
    size_t consumed_bytes; /* of `buffer` */
    bool is_paused;
} ClientExchange;

static size_t on_header_line(const char *data, size_t, size_t length, ClientExchange *self)
{
    HttpResponse *response = &self->response;
    self->header_bytes += length;
    if (self->header_bytes > MAX_HEADER_BYTES)
        return 0;
    if (self->has_headers)
        return length; /* ignore trailers */

    g_autofree char *line = g_strchomp(g_strndup(data, length));
    char *colon = strchr(line, ':');
    if (g_str_has_prefix(line, "HTTP/")) {
        g_auto(GStrv) parts = g_strsplit(line, " ", 3);
        g_free(response->reason);
        response->reason = g_strdup(parts[1] && parts[2] ? parts[2] : "");
        http_headers_clear(&response->headers);
    } else if (colon) {
        g_autofree char *name = g_ascii_strdown(line, colon - line);
        http_headers_add(&response->headers, name, g_strchug(colon + 1));
    } else if (!*line) {
        long status = 0;
        curl.easy_getinfo(self->transfer.easy, CURLINFO_RESPONSE_CODE, &status);
        response->status = (int)status;
        bool is_redirect = self->follow_redirects && status / 100 == 3 &&
                           http_headers_get(&response->headers, "Location");
        self->has_headers = status >= 200 && !is_redirect;
        waitq_wake(&self->transfer.changed);
    }
    return length;
}

static size_t on_body_data(const char *data, size_t, size_t length, ClientExchange *self)
{
    if (self->buffer->len >= MAX_BUFFERED_BYTES) {
        self->is_paused = true;
        return CURL_WRITEFUNC_PAUSE;
    }
    g_string_append_len(self->buffer, data, (gssize)length);
    waitq_wake(&self->transfer.changed);
    return length;
}

static int on_connected(ClientExchange *self, char *, char *, int, int)
{
    bool is_retry = self->attempt_count++ > 0;
    return is_retry && self->disable_retry ? CURL_PREREQFUNC_ABORT : CURL_PREREQFUNC_OK;
}

static ssize_t fiber_fn read_body(Stream *body, void *buffer, size_t size, Scope *scope,
                                  GError **error)
{
    ClientExchange *self = (ClientExchange *)body;
    fiber_maybe_yield();
    while (self->consumed_bytes == self->buffer->len) {
        g_string_truncate(self->buffer, 0);
        self->consumed_bytes = 0;
        if (self->is_paused) {
            self->is_paused = false;
            curl.easy_pause(self->transfer.easy, CURLPAUSE_CONT);
        } else if (self->transfer.is_done) {
            return curl_transfer_check_result(&self->transfer, error) ? 0 : -1;
        } else if (!waitq_wait(&self->transfer.changed, scope, error)) {
            return -1;
        }
    }
    size = MIN(size, self->buffer->len - self->consumed_bytes);
    memcpy(buffer, self->buffer->str + self->consumed_bytes, size);
    self->consumed_bytes += size;
    return (ssize_t)size;
}

static void free_body(Stream *body)
{
    http_response_free((HttpResponse *)body);
}

/* In libcurl's syntax, "Name:" suppresses a default header and "Name;" sends an empty value. */
static struct curl_slist *format_headers(const HttpHeaders *headers)
{
    struct curl_slist *lines = curl.slist_append(nullptr, "Expect:");
    if (!http_headers_get(headers, "Content-Type"))
        curl.slist_append(lines, "Content-Type:");
    for (size_t i = 0; i < headers->count; i++) {
        const HttpHeader *header = &headers->items[i];
        g_autofree char *line =
            g_strconcat(header->name, *header->value ? ": " : ";", header->value, nullptr);
        curl.slist_append(lines, line);
    }
    return lines;
}

static ClientExchange *exchange_new(const HttpRequest *request)
{
    static const StreamClass class = {.read = read_body, .free = free_body};
    ClientExchange *self = g_new(ClientExchange, 1);
    *self = (ClientExchange){
        .response.body.class = &class,
        .request_headers = format_headers(request->extra_headers ?: &(HttpHeaders){}),
        .follow_redirects = request->follow_redirects,
        .disable_retry = request->disable_retry,
        .buffer = g_string_new(nullptr),
    };
    curl_transfer_init(&self->transfer, request);

    CURL *easy = self->transfer.easy;
    curl.easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_connected);
    curl.easy_setopt(easy, CURLOPT_PREREQDATA, self);
    curl.easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header_line);
    curl.easy_setopt(easy, CURLOPT_HEADERDATA, self);
    curl.easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body_data);
    curl.easy_setopt(easy, CURLOPT_WRITEDATA, self);
    if (request->body) {
        curl.easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)request->body_length);
        curl.easy_setopt(easy, CURLOPT_POSTFIELDS, request->body);
    }
    curl.easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request->method);
    if (g_strcmp0(request->method, "HEAD") == 0)
        curl.easy_setopt(easy, CURLOPT_NOBODY, 1L);
    curl.easy_setopt(easy, CURLOPT_HTTPHEADER, self->request_headers);
    curl.easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, request->decompress ? "" : nullptr);
    curl.easy_setopt(easy, CURLOPT_FOLLOWLOCATION, (long)request->follow_redirects);
    curl.easy_setopt(easy, CURLOPT_MAXREDIRS, MAX_REDIRECTS);
    return self;
}

static bool fiber_fn wait_for_headers(ClientExchange *self, Scope *scope, GError **error)
{
    while (!self->has_headers) {
        if (self->transfer.is_done)
            return curl_transfer_check_result(&self->transfer, error);
        if (!waitq_wait(&self->transfer.changed, scope, error))
            return false;
    }
    return true;
}

HttpResponse *fiber_fn http_send(const HttpRequest *request, Scope *scope, GError **error)
{
    if (!curl_transfer_init_library(error))
        return nullptr;
    if (!scope_check(scope, error))
        return nullptr;
    ClientExchange *self = exchange_new(request);
    g_autoptr(HttpResponse) response = &self->response;
    curl_transfer_start(&self->transfer, request);
    bool has_response = wait_for_headers(self, scope, error);
    if (request->connected)
        *request->connected = self->attempt_count > 0;
    return has_response ? g_steal_pointer(&response) : nullptr;
}

void http_response_free(HttpResponse *response)
{
    ClientExchange *self = (ClientExchange *)response;
    curl_transfer_clear(&self->transfer);
    curl.slist_free_all(self->request_headers);
    g_string_free(self->buffer, true);
    http_headers_clear(&response->headers);
    g_free(response->reason);
    g_free(self);
}
