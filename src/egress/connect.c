#include "egress/connect.h"

#include "base/env.h"
#include "base/text.h"

#include <string.h>

/* The connect timeout for every address but the last. */
constexpr long FAILOVER_TIMEOUT_MS = 3000;

static NetworkPolicy get_current_policy(const EgressClient *client)
{
    return (NetworkPolicy){.mode = client->settings->network, .allow = client->settings->allow};
}

GArray *fiber_fn egress_resolve_host(const EgressClient *client, const char *host, uint16_t port,
                                     Scope *scope, GError **error)
{
    /* The name is checked before the lookup, because a DNS query can itself exfiltrate data. */
    const NetworkPolicy *stored_policy = client->stored_policy;
    if (stored_policy && !policy_check_destination(stored_policy, host, port, nullptr, error))
        return nullptr;
    const NetworkPolicy policy = get_current_policy(client);
    if (!policy_check_destination(&policy, host, port, nullptr, error))
        return nullptr;

    const char *lookup_name = g_str_equal(host, HOST_ALIAS) ? "localhost" : host;
    g_autoptr(GArray) addresses =
        socket_resolve_as(client->principal, lookup_name, port, scope, error);
    if (!addresses)
        return nullptr;
    return policy_filter_addresses(&policy, host, port, addresses, error);
}

EgressRoute *egress_route_new(const EgressClient *client, const char *host, uint16_t port,
                              const GArray *addresses, GError **error)
{
    const NetworkPolicy policy = get_current_policy(client);
    GArray *allowed = policy_filter_addresses(&policy, host, port, addresses, error);
    if (allowed && client->stored_policy) {
        g_autoptr(GArray) candidates = allowed;
        allowed = policy_filter_addresses(client->stored_policy, host, port, candidates, error);
    }
    if (!allowed)
        return nullptr;
    EgressRoute *route = g_new(EgressRoute, 1);
    *route = (EgressRoute){.host = g_strdup(host), .port = port, .addresses = allowed};
    return route;
}

void egress_route_free(EgressRoute *route)
{
    g_clear_pointer(&route->pending, stream_free);
    g_array_unref(route->addresses);
    g_free(route->host);
    g_free(route);
}

/* Returns the proxy URL for connections to `address`, or "" for a direct connection. */
static const char *select_proxy(const Address *address)
{
    const char *proxy = env_get("https_proxy") ?: env_get("HTTPS_PROXY");
    return proxy && address_is_public(address) ? proxy : "";
}

/* Connects to `address`. `request` holds the proxy and the connect timeout for that address. */
typedef Stream *fiber_fn ConnectAttempt(EgressRoute *route, const Address *address,
                                        HttpRequest request, Scope *scope, GError **error);

static Stream *fiber_fn try_addresses(EgressRoute *route, ConnectAttempt *attempt,
                                      HttpRequest request, Scope *scope, GError **error)
{
    bool may_have_sent = false;
    request.connected = &may_have_sent;
    g_autoptr(GString) causes = g_string_new(nullptr);
    for (guint i = 0; i < route->addresses->len && !may_have_sent; i++) {
        const Address *address = &g_array_index(route->addresses, Address, i);
        g_autofree char *address_text = address_to_string(address);
        request.address = address_text;
        request.proxy = select_proxy(address);
        request.connect_timeout_ms = i + 1 < route->addresses->len ? FAILOVER_TIMEOUT_MS : 0;

        g_autoptr(GError) cause = nullptr;
        Stream *stream = attempt(route, address, request, scope, &cause);
        if (stream)
            return stream;
        if (!strstr(causes->str, cause->message))
            text_append_item(causes, "; ", cause->message);
    }
    return fail_null(error, ERROR_LOST, "%s", causes->str);
}

bool egress_start_connect(EgressRoute *route)
{
    for (; route->addresses->len; g_array_remove_index(route->addresses, 0)) {
        const Address *address = &g_array_index(route->addresses, Address, 0);
        if (*select_proxy(address))
            return true;
        route->pending = socket_start_connect(address, nullptr);
        if (route->pending)
            return true;
    }
    return false;
}

static Stream *fiber_fn open_connection(EgressRoute *route, const Address *address,
                                        HttpRequest request, Scope *scope, GError **error)
{
    if (*request.proxy) {
        /* The tunnel goes to `request.address`. libcurl needs the host only to match NO_PROXY. */
        g_autofree char *url = g_uri_join(G_URI_FLAGS_NONE, "http", nullptr, route->host,
                                          route->port, "", nullptr, nullptr);
        request.url = url;
        request.connect_timeout_ms = 0; /* a slow proxy is equally slow for every address */
        return http_connect(&request, scope, error);
    }

    g_autoptr(Stream) socket =
        route->pending ? g_steal_pointer(&route->pending) : socket_start_connect(address, error);
    if (!socket)
        return nullptr;
    g_auto(Scope) connect_scope = {};
    scope_init(&connect_scope, scope, request.connect_timeout_ms ?: NO_TIMEOUT);
    if (!socket_wait_for_connection(socket, &connect_scope, error))
        return nullptr;
    return g_steal_pointer(&socket);
}

Stream *fiber_fn egress_connect(EgressRoute *route, Scope *scope, GError **error)
{
    return try_addresses(route, open_connection, (HttpRequest){}, scope, error);
}

static Stream *fiber_fn send_request(EgressRoute *, const Address *, HttpRequest request,
                                     Scope *scope, GError **error)
{
    HttpResponse *response = http_send(&request, scope, error);
    return response ? &response->body : nullptr;
}

HttpResponse *fiber_fn egress_send_request(EgressRoute *route, const HttpRequest *request,
                                           Scope *scope, GError **error)
{
    Stream *body = try_addresses(route, send_request, *request, scope, error);
    return body ? container_of(body, HttpResponse, body) : nullptr;
}
