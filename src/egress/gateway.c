#include "egress/gateway.h"

#include "base/lru_table.h"
#include "egress/connect.h"
#include "wire/relay.h"

#include <errno.h>
#include <string.h>

/* Virtual IPs come from 198.18.0.0/15, which is reserved for benchmarks and is not routed. */
constexpr uint32_t VIRTUAL_IP_BASE = 0xc6120000;
constexpr uint32_t VIRTUAL_IP_COUNT = 1 << 17;

constexpr unsigned MAX_MAPPINGS = 4096;
constexpr int64_t CONNECT_TIMEOUT_MS = 30'000;

typedef struct {
    char *host;
    GArray *addresses;
} HostMapping;

struct Gateway {
    const Settings *settings;
    const Principal *principal;
    char *hostname;
    LruTable *mappings; /* virtual IP to HostMapping */
    DenialLog denials;
};

static void mapping_free(void *data)
{
    HostMapping *mapping = data;
    g_free(mapping->host);
    g_array_unref(mapping->addresses);
    g_free(mapping);
}

Gateway *gateway_new(const Settings *settings, const Principal *principal, const char *hostname)
{
    Gateway *gateway = g_new(Gateway, 1);
    *gateway = (Gateway){
        .settings = settings,
        .principal = principal,
        .hostname = g_strdup(hostname),
        .mappings = lru_table_new(MAX_MAPPINGS, nullptr, nullptr, nullptr, mapping_free),
    };
    return gateway;
}

void gateway_free(Gateway *gateway)
{
    lru_table_free(gateway->mappings);
    g_free(gateway->hostname);
    denial_log_clear(&gateway->denials);
    g_free(gateway);
}

static EgressClient make_client(const Gateway *gateway, const NetworkPolicy *stored_policy)
{
    return (EgressClient){.settings = gateway->settings,
                          .stored_policy = stored_policy,
                          .principal = gateway->principal};
}

const DenialLog *gateway_get_denials(const Gateway *gateway)
{
    return &gateway->denials;
}

static const HostMapping *find_mapping(const Gateway *gateway, uint32_t virtual_ip)
{
    return lru_table_lookup(gateway->mappings, GUINT_TO_POINTER(virtual_ip));
}

/*
 * Takes ownership of `addresses`, and returns the virtual IP. The IP is derived from `host`, so
 * that the next manager of a named sandbox assigns the same one.
 */
static uint32_t add_mapping(Gateway *gateway, const char *host, GArray *addresses)
{
    for (uint32_t hash = g_str_hash(host);; hash++) {
        uint32_t virtual_ip = VIRTUAL_IP_BASE + hash % VIRTUAL_IP_COUNT;
        const HostMapping *existing =
            lru_table_peek(gateway->mappings, GUINT_TO_POINTER(virtual_ip));
        if (existing && !g_str_equal(existing->host, host))
            continue;
        HostMapping *mapping = g_new(HostMapping, 1);
        *mapping = (HostMapping){.host = g_strdup(host), .addresses = addresses};
        lru_table_insert(gateway->mappings, GUINT_TO_POINTER(virtual_ip), mapping);
        return virtual_ip;
    }
}

/*
 * HOST_ALIAS resolves even if no rule allows it. Its lookup discloses nothing, and the denial of
 * the connection that follows can name the port.
 */
static GArray *fiber_fn resolve_host(const EgressClient *client, const char *host, Scope *scope,
                                     GError **error)
{
    if (g_str_equal(host, HOST_ALIAS) && client->settings->network != NETWORK_NONE)
        return socket_resolve_as(client->principal, "localhost", 0, scope, error);
    return egress_resolve_host(client, host, 0, scope, error);
}

size_t fiber_fn gateway_answer_query(Gateway *gateway, const NetworkPolicy *stored_policy,
                                     DnsQuery *query, Scope *scope)
{
    const char *host = query->name;
    if (!query->is_type_a)
        return dns_build_response(query, true, nullptr);
    if (g_str_equal(host, "localhost") || g_str_has_suffix(host, ".localhost") ||
        g_str_equal(host, gateway->hostname))
        return dns_build_response(query, true, &(struct in_addr){.s_addr = htonl(INADDR_LOOPBACK)});

    const EgressClient client = make_client(gateway, stored_policy);
    g_autoptr(GError) error = nullptr;
    GArray *addresses = resolve_host(&client, host, scope, &error);
    if (!addresses) {
        if (error_is(error, ERROR_DENIED))
            denial_log_add(&gateway->denials, host, nullptr, 0, error->message);
        return dns_build_response(query, false, nullptr);
    }
    uint32_t virtual_ip = add_mapping(gateway, host, addresses);
    return dns_build_response(query, true, &(struct in_addr){.s_addr = htonl(virtual_ip)});
}

/* The destination in `request` is a virtual IP or a literal address. Logs a denial. */
static EgressRoute *find_route(Gateway *gateway, const NetworkPolicy *stored_policy,
                               const RelayRequest *request)
{
    if (request->port == 0)
        return nullptr;
    Address address = {.v6.sin6_family = AF_INET6};
    memcpy(&address.v6.sin6_addr, request->address, sizeof request->address);
    const HostMapping *mapping = nullptr;
    if (IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr)) {
        uint32_t ipv4 = address.v6.sin6_addr.s6_addr32[3];
        mapping = find_mapping(gateway, ntohl(ipv4));
        address = (Address){.v4 = {.sin_family = AF_INET, .sin_addr.s_addr = ipv4}};
    }
    g_autofree char *address_text = address_to_string(&address);
    g_autoptr(GArray) literal = g_array_new(false, false, sizeof address);
    g_array_append_val(literal, address);

    const EgressClient client = make_client(gateway, stored_policy);
    const char *host = mapping ? mapping->host : address_text;
    g_autoptr(GError) error = nullptr;
    EgressRoute *route = egress_route_new(&client, host, request->port,
                                          mapping ? mapping->addresses : literal, &error);
    if (!route)
        denial_log_add(&gateway->denials, host, address_text, request->port, error->message);
    return route;
}

static bool fiber_fn send_status(Stream *client, uint8_t status, Scope *scope)
{
    return stream_write(client, &status, sizeof status, scope, nullptr);
}

void fiber_fn gateway_relay_connection(Gateway *gateway, const NetworkPolicy *stored_policy,
                                       Stream *client, Scope *scope)
{
    g_auto(Scope) connect_scope = {};
    scope_init(&connect_scope, scope, CONNECT_TIMEOUT_MS);
    RelayRequest request;
    if (!stream_read_exactly(client, &request, sizeof request, &connect_scope, nullptr))
        return;
    bool is_deferred = request.port == 0;
    if (is_deferred &&
        !stream_read_exactly(client, &request, sizeof request, &connect_scope, nullptr))
        return;

    /* The client blocks in connect() until the first status, so it precedes the TCP handshake. */
    g_autoptr(EgressRoute) route = find_route(gateway, stored_policy, &request);
    if (!route || !egress_start_connect(route)) {
        send_status(client, route ? ECONNREFUSED : EACCES, &connect_scope);
        return;
    }
    if (!send_status(client, is_deferred ? EINPROGRESS : 0, &connect_scope))
        return;

    g_autoptr(Stream) server = egress_connect(route, &connect_scope, nullptr);
    if (is_deferred && !send_status(client, server ? 0 : ECONNREFUSED, scope))
        return;
    if (server)
        stream_splice(client, server, scope);
}
