/*
 * Redirects are followed here and not by libcurl, so that every hop is resolved and checked against
 * the network policy.
 */
#include "isolate/fetch.h"

#include "base/version.h"
#include "egress/connect.h"

#include <string.h>

#define NAMES(...) ((const char *const[]){__VA_ARGS__, nullptr})

constexpr int MAX_REDIRECTS = 20;
constexpr size_t MAX_HEADER_BYTES = 65536;

typedef struct {
    char *url;    /* without a fragment */
    char *origin; /* scheme, host and port; credentials are kept only within one origin */
    char *host;   /* lowercase, without brackets */
    uint16_t port;
} FetchTarget;

typedef struct {
    FetchTarget target;
    const char *method;
    const char *redirect;
    HttpHeaders headers; /* with lowercase names */
    GBytes *body;        /* borrowed; nullptr for none */
} Fetch;

static void target_clear(FetchTarget *target)
{
    g_free(target->url);
    g_free(target->origin);
    g_free(target->host);
}

static void fetch_clear(Fetch *fetch)
{
    target_clear(&fetch->target);
    http_headers_clear(&fetch->headers);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fetch, fetch_clear)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURLU, curl.url_cleanup)

static char *get_url_part(CURLU *url, CURLUPart which)
{
    char *part = nullptr;
    curl.url_get(url, which, &part, which == CURLUPART_PORT ? CURLU_DEFAULT_PORT : 0);
    char *copy = g_strdup(part);
    curl.free(part);
    return copy;
}

/* Sets `target` to the URL `reference`, which may be relative to the current `target->url`. */
static bool resolve_target_url(FetchTarget *target, const char *reference, GError **error)
{
    g_autoptr(GString) escaped = g_string_new(nullptr);
    for (const char *c = reference; *c; c++)
        g_string_append_printf(escaped, g_ascii_isgraph(*c) ? "%c" : "%%%02X", (unsigned char)*c);

    g_autoptr(CURLU) url = curl.url();
    if (target->url)
        curl.url_set(url, CURLUPART_URL, target->url, 0);
    bool parsed = curl.url_set(url, CURLUPART_URL, escaped->str, 0) == CURLUE_OK;
    g_autofree char *scheme = get_url_part(url, CURLUPART_SCHEME);
    g_autofree char *host = get_url_part(url, CURLUPART_HOST);
    g_autofree char *port = get_url_part(url, CURLUPART_PORT);
    g_autofree char *user = get_url_part(url, CURLUPART_USER);

    if (!parsed || !scheme || !g_strv_contains(NAMES("http", "https"), scheme) || !host || !port)
        return fail(error, ERROR_INVALID, "%.200s is not an http: or https: URL", escaped->str);
    if (user)
        return fail(error, ERROR_INVALID,
                    "a URL cannot contain credentials; send them in an Authorization header");
    uint16_t port_number = (uint16_t)g_ascii_strtoull(port, nullptr, 10);
    if (port_number == 0)
        return fail(error, ERROR_INVALID, "cannot connect to port 0");

    curl.url_set(url, CURLUPART_FRAGMENT, nullptr, 0);
    target_clear(target);
    target->url = get_url_part(url, CURLUPART_URL);
    target->host = g_ascii_strdown(g_strstrip(g_strdelimit(host, "[]", ' ')), -1);
    target->origin = g_strdup_printf("%s %s %u", scheme, target->host, port_number);
    target->port = port_number;
    return true;
}

/* Appends `text` as Latin-1. Fails on a line break or a character above U+00FF. */
static bool encode_field_value(GString *out, const char *text)
{
    for (; *text; text = g_utf8_next_char(text)) {
        gunichar c = g_utf8_get_char(text);
        if (c > 0xff || c == '\r' || c == '\n')
            return false;
        g_string_append_c(out, (char)c);
    }
    return true;
}

/* Converts Latin-1 `bytes` to a JSON string. */
static json_t *decode_field_value(const char *bytes)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    for (; *bytes; bytes++)
        g_string_append_unichar(text, (unsigned char)*bytes);
    return json_string(text->str);
}

static void remove_headers(Fetch *fetch, const char *const *names)
{
    for (; *names; names++)
        http_headers_remove(&fetch->headers, *names);
}

static bool parse_headers(Fetch *fetch, const json_t *pairs, GError **error)
{
    size_t index, total_bytes = 0;
    const json_t *pair;
    json_array_foreach (pairs, index, pair) {
        const char *name = json_get_cstring(json_array_get(pair, 0));
        const char *text = json_get_cstring(json_array_get(pair, 1));
        g_autoptr(GString) value = g_string_new(nullptr);
        if (!http_is_token(name) || !text || !encode_field_value(value, text))
            return fail(error, ERROR_INVALID, "a header's name or value is not valid");
        total_bytes += strlen(name) + strlen(": ") + value->len;
        if (total_bytes > MAX_HEADER_BYTES)
            return fail(error, ERROR_LIMIT, "the request's headers are over the limit of %zu bytes",
                        MAX_HEADER_BYTES);
        g_autofree char *lowercase_name = g_ascii_strdown(name, -1);
        if (!http_is_hop_by_hop(name))
            http_headers_add(&fetch->headers, lowercase_name, value->str);
    }
    remove_headers(fetch, NAMES("expect", "host")); /* libcurl controls these too */
    http_headers_add_default(&fetch->headers, "user-agent", "sandpit/" SANDPIT_VERSION);
    return true;
}

static bool is_method_in(const char *method, const char *const *names)
{
    g_autofree char *uppercase = g_ascii_strup(method, -1);
    return g_strv_contains(names, uppercase);
}

static bool parse_request(Fetch *fetch, const IsolateRequest *request, GError **error)
{
    const char *method = fetch->method = json_get_string(request->params, "method");
    if (!http_is_token(method) || is_method_in(method, NAMES("CONNECT", "TRACE", "TRACK")))
        return fail(error, ERROR_INVALID, "the method \"%.50s\" is not supported", method ?: "");

    fetch->redirect = json_get_string(request->params, "redirect");
    if (!fetch->redirect || !g_strv_contains(NAMES("follow", "manual", "error"), fetch->redirect))
        return fail(error, ERROR_INVALID, "redirect must be follow, manual or error");

    size_t body_bytes = g_bytes_get_size(request->body);
    if (body_bytes > FETCH_MAX_BODY_BYTES)
        return fail(error, ERROR_LIMIT, "the request body is over the limit of %d bytes",
                    FETCH_MAX_BODY_BYTES);
    if (body_bytes && is_method_in(method, NAMES("GET", "HEAD")))
        return fail(error, ERROR_INVALID, "a %s request cannot have a body", method);
    if (body_bytes || is_method_in(method, NAMES("POST", "PUT", "PATCH")))
        fetch->body = request->body;

    if (!parse_headers(fetch, json_object_get(request->params, "headers"), error))
        return false;
    return resolve_target_url(&fetch->target, json_get_string(request->params, "url") ?: "", error);
}

static HttpResponse *fiber_fn send_hop(const EgressClient *client, const Fetch *fetch, Scope *scope,
                                       GError **error)
{
    const FetchTarget *target = &fetch->target;
    g_autoptr(GArray) addresses =
        egress_resolve_host(client, target->host, target->port, scope, error);
    if (!addresses)
        return nullptr;
    g_autoptr(EgressRoute) route =
        egress_route_new(client, target->host, target->port, addresses, error);
    if (!route)
        return nullptr;

    bool is_idempotent =
        is_method_in(fetch->method, NAMES("GET", "HEAD", "OPTIONS", "PUT", "DELETE"));
    HttpRequest request = {
        .method = fetch->method,
        .url = target->url,
        .extra_headers = &fetch->headers,
        .decompress = true,
        .disable_retry = !is_idempotent,
    };
    if (fetch->body)
        request.body = g_bytes_get_data(fetch->body, &request.body_length) ?: "";
    return egress_send_request(route, &request, scope, error);
}

static bool is_redirect(int status)
{
    return status == 301 || status == 302 || status == 303 || status == 307 || status == 308;
}

/* Updates `fetch` for a redirect to `location`, as the Fetch standard specifies. */
static bool apply_redirect(Fetch *fetch, int status, const char *location, GError **error)
{
    g_autofree char *origin = g_strdup(fetch->target.origin);
    if (!resolve_target_url(&fetch->target, location, error))
        return false;
    if (!g_str_equal(origin, fetch->target.origin))
        remove_headers(fetch, NAMES("authorization", "cookie"));

    if (status == 303 ? !g_str_equal(fetch->method, "HEAD")
                      : status < 303 && g_str_equal(fetch->method, "POST")) {
        fetch->method = "GET";
        fetch->body = nullptr;
        remove_headers(fetch, NAMES("content-encoding", "content-language", "content-location",
                                    "content-type"));
    }
    return true;
}

static bool fiber_fn make_reply(IsolateRequest *request, HttpResponse *response, const char *url,
                                bool redirected, Scope *scope, GError **error)
{
    g_autoptr(GString) body = g_string_new(nullptr);
    g_autoptr(GError) cause = nullptr;
    if (!stream_read_all(&response->body, body, FETCH_MAX_BODY_BYTES, scope, &cause)) {
        if (error_is(cause, ERROR_LIMIT))
            return fail(error, ERROR_LIMIT, "the response body is over the limit of %d bytes",
                        FETCH_MAX_BODY_BYTES);
        return fail_with(error, &cause);
    }

    json_t *headers = json_array();
    for (size_t i = 0; i < response->headers.count; i++) {
        const char *name = response->headers.items[i].name;
        const char *value = response->headers.items[i].value;
        if (http_is_token(name) && !strchr(value, '\r'))
            json_array_append_new(headers, json_pack("[s,o]", name, decode_field_value(value)));
    }
    request->reply_head =
        json_pack("{s:i,s:o,s:o,s:o,s:b}", "status", response->status, "statusText",
                  decode_field_value(response->reason ?: ""), "headers", headers, "url",
                  json_new_from_text(url), "redirected", redirected);
    request->reply_body = g_string_free_to_bytes(g_steal_pointer(&body));
    return true;
}

static bool fiber_fn perform_fetch(const EgressClient *client, IsolateRequest *request,
                                   Scope *scope, GError **error)
{
    g_auto(Fetch) fetch = {};
    if (!libcurl_load(error))
        return false;
    if (!parse_request(&fetch, request, error))
        return false;

    for (int redirect_count = 0; redirect_count <= MAX_REDIRECTS; redirect_count++) {
        g_autoptr(HttpResponse) response = send_hop(client, &fetch, scope, error);
        if (!response)
            return false;

        bool should_redirect =
            is_redirect(response->status) && !g_str_equal(fetch.redirect, "manual");
        if (should_redirect && g_str_equal(fetch.redirect, "error"))
            return fail(error, ERROR_FAILED, "the server redirected, and redirect is \"error\"");
        const char *location =
            should_redirect ? http_headers_get(&response->headers, "Location") : nullptr;
        if (!location)
            return make_reply(request, response, fetch.target.url, redirect_count > 0, scope,
                              error);
        if (!apply_redirect(&fetch, response->status, location, error))
            return false;
    }
    return fail(error, ERROR_LIMIT, "the request exceeded the limit of %d redirects",
                MAX_REDIRECTS);
}

bool fiber_fn fetch_handle_request(const Settings *settings, const Principal *principal,
                                   IsolateRequest *request, Scope *scope, GError **error)
{
    const EgressClient client = {.settings = settings, .principal = principal};
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, FETCH_TIMEOUT_S * 1000L);
    g_autoptr(GError) cause = nullptr;
    if (perform_fetch(&client, request, &timeout_scope, &cause))
        return true;

    if (get_time_ms() >= timeout_scope.deadline_ms) {
        request->error_name = "TimeoutError";
        return fail(error, ERROR_TIMEOUT, "the request timed out at the limit of %d s",
                    FETCH_TIMEOUT_S);
    }
    request->error_name = "TypeError";
    return fail(error, cause->code, "fetch failed: %s", cause->message);
}
