#include "server/service_proxy.h"

#include "base/text.h"
#include "http/reverse_proxy.h"
#include "server/cluster/routing.h"

#include <string.h>

#define SERVICE_NOT_FOUND                                                                         \
    "there is no service at this URL. Its sandbox may have stopped; sandbox_list shows the URLs " \
    "of running services"

char *service_proxy_get_url_pattern(const Server *server, const ServerRequest *request)
{
    const char *base_url = server->manager->settings->services_url;
    if (base_url) {
        int length = (int)strlen(base_url) - g_str_has_suffix(base_url, "/");
        return g_strdup_printf("%.*s%s", length, base_url, strchr(base_url, '*') ? "" : "/*");
    }

    const char *host = http_headers_get(&request->head.headers, "host");
    if (!text_has_only_chars(host, ALNUM ".-_:[]"))
        host = "localhost";
    size_t length = *host == '[' ? strcspn(host, "]") + 1 : strcspn(host, ":");
    return g_strdup_printf("%s://%.*s:%u/*", request->connection->is_secure ? "https" : "http",
                           (int)length, host, server->services_port);
}

static Stream *connect_by_key(Server *server, const char *key, Token **owner, GError **error)
{
    g_autoptr(SandboxSession) session =
        sandbox_registry_acquire_by_key(server->manager->sandboxes, key);
    *owner =
        session ? tokens_find_by_owner(server->tokens, session->sandbox->spec->owner) : nullptr;
    if (!*owner)
        return fail_null(error, ERROR_NOT_FOUND, SERVICE_NOT_FOUND);
    return ports_connect(&session->ports, ports_find_port(&session->ports, key));
}

Stream *fiber_fn service_proxy_connect_local(Server *server, const json_t *target, Token **owner,
                                             Scope *scope, GError **error)
{
    const char *key = json_get_string(target, "key");
    if (key)
        return connect_by_key(server, key, owner, error);

    const char *sandbox = json_get_string(target, "sandbox");
    *owner = tokens_find_by_reference(server->tokens, target);
    if (!*owner || !sandbox)
        return fail_null(error, ERROR_NOT_FOUND, SERVICE_NOT_FOUND);
    g_autoptr(SandboxSession) session = sandbox_registry_acquire(
        server->manager->sandboxes, (*owner)->principal, sandbox, scope, error);
    if (!session)
        return nullptr;
    return ports_connect(&session->ports,
                         (uint16_t)json_integer_value(json_object_get(target, "port")));
}

/* Like service_proxy_connect_local(), but on `node`. `*owner` is nullptr if it is unknown here. */
static Stream *fiber_fn connect_remote_service(Server *server, const char *node, json_t *target,
                                               Token **owner, Scope *scope, GError **error)
{
    g_autoptr(json_t) request = json_copy(target);
    json_object_set_new(request, PEER_METHOD_KEY, json_string("dial"));
    Stream *tunnel = nullptr;
    g_autoptr(json_t) owner_name = peers_call(server->peers, node, request,
                                              &(PeerCallOptions){.tunnel = &tunnel}, scope, error);
    *owner = tokens_find_by_name(server->tokens, json_get_cstring(owner_name));
    return tunnel;
}

/* Connects on the node that `handle` names, and charges `reservation` to the sandbox's owner. */
static Stream *fiber_fn connect_service(Server *server, const char *handle, json_t *target,
                                        Reservation *reservation, Scope *scope, GError **error)
{
    const char *node = route_get_remote_node(server, handle);
    Token *owner = nullptr;
    g_autoptr(Stream) stream =
        node ? connect_remote_service(server, node, target, &owner, scope, error)
             : service_proxy_connect_local(server, target, &owner, scope, error);
    if (!stream)
        return nullptr;

    /* The token may have been revoked while connecting. */
    if (!owner || tokens_find_by_name(server->tokens, owner->principal->name) != owner)
        return fail_null(error, ERROR_NOT_FOUND, SERVICE_NOT_FOUND);
    *reservation = (Reservation){
        .token_usage = &owner->service_usage, .total_usage = &server->total_usage, .scope = scope};
    if (!reservation_add_request(reservation, error))
        return nullptr;
    if (!reservation_add_bytes(reservation, STREAM_WINDOW_BYTES, error))
        return nullptr;
    return g_steal_pointer(&stream);
}

static void fiber_fn send_error(ServerRequest *request, const GError *error)
{
    int status = error_is(error, ERROR_NOT_FOUND)  ? 404
                 : error_is(error, ERROR_CONFLICT) ? 400
                 : error_is(error, ERROR_LIMIT)    ? 429
                                                   : 502;
    response_send_text(request, status, "%s", error->message);
}

void fiber_fn service_proxy_handle_connect(Server *server, Token *token, ServerRequest *request)
{
    request->is_last = true;
    HostPort address;
    if (!host_port_parse(request->head.target, &address)) {
        response_send_text(request, 400, "CONNECT takes SANDBOX:PORT, with a sandbox's id or name");
        return;
    }
    g_autofree char *id_or_name = address.host;
    g_autoptr(GError) error = nullptr;
    g_autofree char *id =
        route_find_sandbox(server, token->principal, id_or_name, request->scope, &error);
    if (!id) {
        send_error(request, error);
        return;
    }

    g_autoptr(json_t) target =
        json_pack("{s:s, s:s, s:s, s:i}", "token", token->principal->name, "tokenId",
                  token->principal->token_id, "sandbox", id, "port", address.port);
    g_auto(Reservation) reservation = {};
    g_autoptr(Stream) service =
        connect_service(server, id, target, &reservation, request->scope, &error);
    if (!service) {
        send_error(request, error);
        return;
    }

    request_mark_authenticated(request);
    json_object_del(target, "tokenId");
    json_object_set_new(target, "client", json_string(request->connection->client_address));
    server_log_write(server->log, "connect", g_steal_pointer(&target));
    http1_begin_response(request->http, 200, nullptr, nullptr, HTTP_UNTIL_CLOSE);
    if (response_end(request))
        stream_splice(&request->http->raw, service, request->scope);
}

/*
 * For a key in the path: redirects a browser from /KEY to /KEY/, and responds to a preflight
 * request from a sandboxed page, whose origin is "null". Returns true if it has sent a response.
 */
static bool fiber_fn handle_browser_request(ServerRequest *request, const char *prefix,
                                            const char *suffix)
{
    const HttpHead *head = &request->head;
    if (*suffix != '/' && http_headers_has_item(&head->headers, "accept", "text/html")) {
        http_headers_add_printf(&request->response_headers, "Location", "%s/%s", prefix, suffix);
        response_send_text(request, 308, "relative links need the trailing slash");
        return true;
    }
    if (g_str_equal(head->method, "OPTIONS") &&
        g_strcmp0(http_headers_get(&head->headers, "origin"), "null") == 0) {
        http_headers_add(&request->response_headers, "Access-Control-Allow-Origin", "*");
        response_send_preflight(request);
        return true;
    }
    return false;
}

void fiber_fn service_proxy_handle_request(Server *server, ServerRequest *request)
{
    /* The key is the host's first label if `base_url` has a `*`, or else a path prefix. */
    const HttpHead *head = &request->head;
    const char *base_url = server->manager->settings->services_url;
    const char *host = http_headers_get(&head->headers, "host");
    bool is_key_in_host = base_url && strchr(base_url, '*');
    size_t prefix_length = is_key_in_host ? 0 : 1 + strcspn(head->target + 1, "/?");
    g_autofree char *prefix = g_strndup(head->target, prefix_length);
    const char *suffix = head->target + prefix_length;
    g_autofree char *key = is_key_in_host && host ? g_strndup(host, strcspn(host, "."))
                                                  : g_strdup(prefix + (*prefix == '/'));

    g_autoptr(json_t) target = json_pack("{s:o}", "key", json_new_from_text(key));
    g_auto(Reservation) reservation = {};
    g_autoptr(GError) error = nullptr;
    g_autoptr(Stream) service =
        connect_service(server, key, target, &reservation, request->scope, &error);
    if (!service) {
        send_error(request, error);
        return;
    }
    request_mark_authenticated(request);
    if (!is_key_in_host && handle_browser_request(request, prefix, suffix))
        return;

    /* A client that sends its token with every request must not leak it to code in a sandbox. */
    g_autofree char *secret =
        token_parse_authorization(http_headers_get(&head->headers, "authorization"));
    g_autofree char *path = g_strconcat(*suffix == '/' ? "" : "/", suffix, nullptr);
    const ProxyRoute route = {
        .target = path,
        .prefix = prefix,
        .hides_authorization = tokens_find_by_secret(server->tokens, secret) != nullptr,
    };
    if (!reverse_proxy_forward_request(request, &route, g_steal_pointer(&service), &error))
        response_send_text(request, 502,
                           "%s. sandbox_list shows whether it is running, and its log",
                           error->message);
}
