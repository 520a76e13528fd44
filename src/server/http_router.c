#include "server/http_router.h"

#include "server/mcp_http.h"
#include "server/service_proxy.h"

#include <string.h>

static void log_rejection(Server *server, const ServerRequest *request, int status)
{
    server_log_write_rate_limited(
        server->log, "refused",
        json_pack("{s:s, s:i}", "client", request->connection->client_address, "status", status));
}

static bool is_connect(const ServerRequest *request)
{
    return g_str_equal(request->head.method, "CONNECT");
}

/* Sends 401 or 407 and returns nullptr if `request` has no valid token. */
static Token *fiber_fn authenticate_request(Server *server, ServerRequest *request)
{
    const HttpHeaders *headers = &request->head.headers;
    bool is_proxy = is_connect(request);
    const char *credentials = is_proxy ? http_headers_get(headers, "proxy-authorization") : nullptr;
    g_autofree char *secret =
        token_parse_authorization(credentials ?: http_headers_get(headers, "authorization"));
    Token *token = tokens_find_by_secret(server->tokens, secret);
    if (token)
        return token;

    int status = is_proxy ? 407 : 401;
    log_rejection(server, request, status);
    http_headers_add(&request->response_headers,
                     is_proxy ? "Proxy-Authenticate" : "WWW-Authenticate",
                     is_proxy ? "Basic realm=\"sandpit\"" : "Bearer realm=\"sandpit\"");
    response_send_text(request, status,
                       "%s. Send the header `%sAuthorization: Bearer TOKEN`; `sandpit token NAME` "
                       "on the server creates a token",
                       secret ? "the token is unknown or revoked" : "this request needs a token",
                       is_proxy ? "Proxy-" : "");
    return nullptr;
}

/* Only loopback hosts count, because DNS rebinding can point any other name at this server. */
static bool is_same_origin(const ServerRequest *request, const char *origin)
{
    const char *host = http_headers_get(&request->head.headers, "host");
    g_autofree char *expected =
        g_strconcat(request->connection->is_secure ? "https://" : "http://", host, nullptr);
    return host && g_str_equal(origin, expected) &&
           g_regex_match_simple("^(localhost|127\\.0\\.0\\.1|\\[::1\\])(:\\d+)?$", host,
                                G_REGEX_RAW, 0);
}

/* Returns true if it has sent the response: 403, or the response to a preflight request. */
static bool fiber_fn handle_cors(Server *server, ServerRequest *request)
{
    const char *origin = http_headers_get(&request->head.headers, "origin");
    if (!origin || is_same_origin(request, origin))
        return false;
    if (!g_strv_contains((const char *const *)server->manager->settings->origins, origin)) {
        log_rejection(server, request, 403);
        response_send_text(request, 403,
                           "the request's Origin is not allowed; add it to SANDPIT_ORIGINS");
        return true;
    }
    http_headers_add(&request->response_headers, "Access-Control-Allow-Origin", origin);
    http_headers_add(&request->response_headers, "Vary", "Origin");
    http_headers_add(&request->response_headers, "Access-Control-Expose-Headers", "Mcp-Session-Id");
    if (!g_str_equal(request->head.method, "OPTIONS"))
        return false;
    response_send_preflight(request);
    return true;
}

static void fiber_fn send_metrics(Server *server, ServerRequest *request)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    metrics_print_http(text, &server->http);
    metrics_print_gauge(text, "sandpit_requests", server->total_usage.request_count,
                        "Number of open requests, including requests to services.");
    metrics_print_gauge(text, "sandpit_nodes",
                        1 + (server->peers ? peers_count_connected(server->peers) : 0),
                        "Number of connected nodes, including this node.");
    metrics_print_gauge(
        text, "sandpit_settings_invalid", tokens_are_stale(server->tokens),
        "1 if the settings file cannot be reloaded, so that the earlier tokens stay valid.");
    metrics_print_manager(text, server->manager);
    metrics_print_calls(text, &server->metrics);
    metrics_print_process(text);
    response_send(request, 200, "text/plain; version=0.0.4; charset=utf-8", text);
}

static bool has_path(const ServerRequest *request, const char *path)
{
    const char *target = request->head.target;
    return g_str_has_prefix(target, path) && strcspn(target, "?") == strlen(path);
}

static void fiber_fn handle_protected_request(Server *server, ServerRequest *request)
{
    if (handle_cors(server, request))
        return;
    Token *token = authenticate_request(server, request);
    if (!token)
        return;
    if (is_connect(request))
        service_proxy_handle_connect(server, token, request);
    else if (has_path(request, "/mcp"))
        mcp_http_handle_request(server, token, request);
    else if (has_path(request, "/metrics"))
        send_metrics(server, request);
    else
        response_send_text(request, 404, "unknown path; MCP is at /mcp");
}

void fiber_fn router_handle_main_request(void *data, ServerRequest *request)
{
    Server *server = data;
    if (!has_path(request, "/healthz"))
        handle_protected_request(server, request);
    else if (server->is_draining)
        response_send_text(request, 503, "stopping");
    else
        response_send_text(request, 200, "ok");
}

void fiber_fn router_handle_service_request(void *data, ServerRequest *request)
{
    Server *server = data;
    if (is_connect(request))
        handle_protected_request(server, request);
    else
        service_proxy_handle_request(server, request);
}
