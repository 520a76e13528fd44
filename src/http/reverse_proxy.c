#include "http/reverse_proxy.h"

#include "base/units.h"

#include <string.h>

constexpr size_t CHUNK_BYTES = 128 * KiB;

/* Development servers reject requests for unknown hosts. */
#define SERVICE_HOST "localhost"

/*
 * Services that differ only by path share an origin. This Content-Security-Policy gives each page
 * an opaque origin, so that it cannot read another service's storage or install a service worker.
 */
constexpr char OPAQUE_ORIGIN_POLICY[] = "sandbox allow-scripts allow-forms allow-popups "
                                        "allow-modals allow-downloads allow-pointer-lock";

typedef struct {
    ServerRequest *request;
    const ProxyRoute *route;
    Http1 *service;
    bool is_upgrade;
    FiberGroup sender;
} ProxyExchange;

static bool is_end_to_end(const HttpHeaders *headers, const char *name)
{
    return !http_is_hop_by_hop(name) && !http_headers_has_item(headers, "Connection", name);
}

static void begin_request(const ProxyExchange *self)
{
    const HttpHead *head = &self->request->head;
    const HttpHeaders *inbound = &head->headers;
    g_auto(HttpHeaders) headers = {};
    http_headers_add(&headers, "Host", SERVICE_HOST);
    for (size_t i = 0; i < inbound->count; i++) {
        const char *name = inbound->items[i].name;
        if (is_end_to_end(inbound, name) && g_ascii_strcasecmp(name, "Host") != 0)
            http_headers_add(&headers, name, inbound->items[i].value);
    }
    http_headers_remove(&headers, "Expect");
    http_headers_remove(&headers, "X-Forwarded-Prefix");
    if (self->route->hides_authorization)
        http_headers_remove(&headers, "Authorization");

    http_headers_add_default(&headers, "X-Forwarded-Host", http_headers_get(inbound, "Host"));
    http_headers_add_default(&headers, "X-Forwarded-Proto",
                             self->request->connection->is_secure ? "https" : "http");
    if (*self->route->prefix)
        http_headers_add(&headers, "X-Forwarded-Prefix", self->route->prefix);
    http_headers_add(&headers, "Connection", self->is_upgrade ? "Upgrade" : "close");
    if (self->is_upgrade)
        http_headers_add(&headers, "Upgrade", http_headers_get(inbound, "Upgrade"));

    bool has_framing = head->body_length || http_headers_get(inbound, "Content-Length");
    http1_begin_request(self->service, head->method, self->route->target, &headers,
                        has_framing ? head->body_length : HTTP_UNTIL_CLOSE);
}

/* Sends the request body to the service, then cancels the request if the client disconnects. */
static void fiber_fn send_request(void *data)
{
    ProxyExchange *self = data;
    Scope *scope = &self->sender.scope;
    g_autofree char *chunk = g_malloc(CHUNK_BYTES);
    ssize_t count;
    while ((count = request_read_body(self->request, chunk, CHUNK_BYTES, scope, nullptr)) > 0) {
        if (!stream_write(&self->service->body, chunk, (size_t)count, scope, nullptr))
            return; /* the service may have responded without reading the body */
    }
    if (count == 0) {
        http1_end_message(self->service, scope, nullptr);
        http1_wait_for_close(self->request->http, scope, nullptr);
    }
    if (scope_check(scope, nullptr))
        scope_cancel(self->request->scope);
}

/* Confines redirects and cookies to `prefix`. */
static void add_rewritten_header(HttpHeaders *headers, const HttpHeader *header, const char *prefix)
{
    static const char service_origin[] = "http://" SERVICE_HOST;
    const char *name = header->name, *value = header->value;
    if (g_ascii_strcasecmp(name, "Location") == 0) {
        if (g_str_has_prefix(value, service_origin) && value[strlen(service_origin)] == '/')
            value += strlen(service_origin);
        bool needs_prefix = value[0] == '/' && value[1] != '/' && !g_str_has_prefix(value, prefix);
        http_headers_add_printf(headers, name, "%s%s", needs_prefix ? prefix : "", value);
    } else if (*prefix && g_ascii_strcasecmp(name, "Set-Cookie") == 0) {
        http_headers_add_printf(headers, name, "%s; Path=%s", value, prefix);
    } else {
        http_headers_add(headers, name, value);
    }
}

static void add_response_headers(const ProxyExchange *self, const HttpHeaders *inbound)
{
    HttpHeaders *headers = &self->request->response_headers;
    for (size_t i = 0; i < inbound->count; i++) {
        if (is_end_to_end(inbound, inbound->items[i].name))
            add_rewritten_header(headers, &inbound->items[i], self->route->prefix);
    }
    /* These would affect everything else that is served under the same host name. */
    http_headers_remove(headers, "Alt-Svc");
    http_headers_remove(headers, "Clear-Site-Data");
    http_headers_remove(headers, "Strict-Transport-Security");

    http_headers_add(headers, "Referrer-Policy", "no-referrer"); /* the URL is the credential */
    if (*self->route->prefix) {
        http_headers_add(headers, "Content-Security-Policy", OPAQUE_ORIGIN_POLICY);
        http_headers_add_default(headers, "Access-Control-Allow-Origin", "*");
    }
}

/* Skips interim (1xx) responses, except for the 101 of a requested upgrade. */
static bool fiber_fn read_response(ProxyExchange *self, HttpHead *head, GError **error)
{
    do {
        http_head_clear(head);
        if (!http1_read_response(self->service, self->request->head.method, head,
                                 self->request->scope, error))
            return false;
    } while (head->status < 200 && !(head->status == 101 && self->is_upgrade));
    return true;
}

static void fiber_fn forward_body(ProxyExchange *self, const HttpHead *head)
{
    ServerRequest *request = self->request;
    int64_t body_length = head->body_length;
    if (body_length < 0)
        body_length = http1_body_is_read(self->service) ? HTTP_UNTIL_CLOSE : HTTP_CHUNKED;
    response_begin_verbatim(request, head->status, head->reason, body_length);
    /* The head of a streamed response is sent at once, because its first byte may be late. */
    if (body_length < 0 && !response_write(request, "", 0))
        return;

    Stream *body = &self->service->body;
    g_autofree char *chunk = g_malloc(CHUNK_BYTES);
    ssize_t count;
    while ((count = stream_read(body, chunk, CHUNK_BYTES, request->scope, nullptr)) > 0) {
        if (!response_write(request, chunk, (size_t)count))
            return;
    }
    if (count == 0)
        response_end(request);
    else
        scope_cancel(request->scope); /* a truncated body must not look complete to the client */
}

static void fiber_fn forward_upgrade(ProxyExchange *self, const HttpHead *head)
{
    ServerRequest *request = self->request;
    scope_cancel(&self->sender.scope);
    fiber_group_wait(&self->sender);
    http_headers_add(&request->response_headers, "Connection", "Upgrade");
    http_headers_add(&request->response_headers, "Upgrade",
                     http_headers_get(&head->headers, "Upgrade"));
    response_begin_verbatim(request, head->status, head->reason, HTTP_UNTIL_CLOSE);
    if (response_end(request))
        stream_splice(&request->http->raw, &self->service->raw, request->scope);
    request->is_last = true;
}

bool fiber_fn reverse_proxy_forward_request(ServerRequest *request, const ProxyRoute *route,
                                            Stream *service, GError **error)
{
    g_autoptr(Http1) http = http1_new(service);
    const HttpHeaders *inbound = &request->head.headers;
    ProxyExchange self = {
        .request = request,
        .route = route,
        .service = http,
        .is_upgrade = http_headers_has_item(inbound, "Connection", "upgrade") &&
                      http_headers_get(inbound, "Upgrade") && !request->head.body_length,
    };
    begin_request(&self);
    fiber_group_init(&self.sender, request->scope);
    fiber_group_spawn(&self.sender, send_request, &self);

    g_auto(HttpHead) head = {};
    bool has_response = read_response(&self, &head, error);
    if (has_response) {
        add_response_headers(&self, &head.headers);
        if (head.status == 101)
            forward_upgrade(&self, &head);
        else
            forward_body(&self, &head);
    } else {
        g_prefix_error(error, "the service sent no valid HTTP response: ");
    }
    fiber_group_clear(&self.sender);
    return has_response;
}
