/*
 * Each discovered address has a fiber that maintains a channel to it, and sends a heartbeat every
 * second. A heartbeat timeout closes the channel, which fails the calls in progress on it.
 */
#include "server/cluster/peers.h"

#include "base/handle.h"
#include "base/hash.h"
#include "base/utf8.h"
#include "io/listen.h"
#include "io/tls.h"

#include <string.h>

constexpr int64_t DISCOVERY_INTERVAL_MS = 1000;
constexpr int64_t HEARTBEAT_INTERVAL_MS = 1000;
constexpr int64_t RECONNECT_DELAY_MS = 250;
constexpr int64_t CONNECT_TIMEOUT_MS = 2000;   /* also how long a call waits for its node */
constexpr int64_t RESPONSE_TIMEOUT_MS = 10000; /* for a heartbeat or a TLS handshake */
constexpr int64_t PEER_EXPIRY_MS = 600000;     /* for an address that is unlisted and unreachable */
constexpr unsigned MAX_HANDSHAKES = 256;
constexpr size_t MIN_KEY_BYTES = 32;

typedef struct {
    Peers *peers;
    char *label; /* "HOST port PORT" */
    Address address;
    char node[NODE_ID_DIGITS + 1]; /* empty before the first heartbeat, and for this process */
    Channel *channel;              /* nullptr while disconnected */
    bool was_attempted;
    int64_t last_seen_ms;
} Peer;

struct Peers {
    const Settings *settings;
    PeerHandler *handler;
    void *handler_data;
    TlsContext *tls;
    Stream *listener;
    json_t *heartbeat;    /* identifies this process; sent both as a request and as a result */
    GHashTable *by_label; /* of Peer */
    bool has_resolved;    /* the first round of DNS lookups is complete */
    WaitQueue changed;
    GQueue handshakes; /* the Scope of each inbound TLS handshake, oldest first */
    FiberGroup fibers;
};

static gboolean is_connected_to_node(void *, void *value, void *node)
{
    const Peer *peer = value;
    return peer->channel && channel_is_open(peer->channel) && g_str_equal(peer->node, node);
}

static Peer *find_connected_peer(const Peers *peers, const char *node)
{
    return *node ? g_hash_table_find(peers->by_label, is_connected_to_node, (char *)node) : nullptr;
}

json_t *fiber_fn peers_call(Peers *peers, const char *node, const json_t *request,
                            const PeerCallOptions *options, Scope *scope, GError **error)
{
    g_auto(Scope) timeout = {};
    scope_init(&timeout, scope, CONNECT_TIMEOUT_MS);
    const Peer *peer;
    while (!(peer = find_connected_peer(peers, node))) {
        if (!waitq_wait(&peers->changed, &timeout, nullptr))
            return fail_null(error, ERROR_LOST,
                             "the target is on node %s, which cannot be reached, so nothing was "
                             "run. Its named sandboxes and saved files return when it does; use a "
                             "new sandbox until then",
                             node);
    }
    json_t *result = peer_rpc_call(peer->channel, request, options, scope, error);
    g_prefix_error(error, "node %s: ", node);
    return result;
}

typedef struct {
    Peers *peers;
    const char *node;
    const json_t *request;
    json_t *results;
    Scope *scope;
} BroadcastCall;

static void fiber_fn run_broadcast_call(void *data)
{
    g_autofree BroadcastCall *call = data;
    const Peer *peer = find_connected_peer(call->peers, call->node);
    if (!peer)
        return;
    json_t *result =
        peer_rpc_call(peer->channel, call->request, &(PeerCallOptions){}, call->scope, nullptr);
    if (result)
        json_object_set_new(call->results, call->node, result);
}

/* Returns {node id: null} for every known node. One node may have several addresses. */
static json_t *list_known_nodes(const Peers *peers)
{
    json_t *nodes = json_object();
    g_autoptr(GList) list = g_hash_table_get_values(peers->by_label);
    for (const GList *link = list; link; link = link->next) {
        const Peer *peer = link->data;
        if (*peer->node)
            json_object_set(nodes, peer->node, json_null());
    }
    return nodes;
}

json_t *fiber_fn peers_broadcast(Peers *peers, const json_t *request, Scope *scope)
{
    g_auto(FiberGroup) fibers;
    fiber_group_init(&fibers, scope);
    BroadcastCall call = {
        .peers = peers,
        .request = request,
        .results = list_known_nodes(peers),
        .scope = &fibers.scope,
    };
    json_t *unused;
    json_object_foreach (call.results, call.node, unused)
        fiber_group_spawn(&fibers, run_broadcast_call, g_memdup2(&call, sizeof call));
    fiber_group_wait(&fibers);
    return call.results;
}

const char *peers_get_next_node(const Peers *peers, const char *after)
{
    const char *local_node = handle_get_local_node();
    const char *next = strcmp(local_node, after) > 0 ? local_node : nullptr;
    g_autoptr(GList) list = g_hash_table_get_values(peers->by_label);
    for (const GList *link = list; link; link = link->next) {
        const char *node = ((const Peer *)link->data)->node;
        if (find_connected_peer(peers, node) && strcmp(node, after) > 0 &&
            (!next || strcmp(node, next) < 0))
            next = node;
    }
    return next;
}

unsigned peers_count_connected(const Peers *peers)
{
    g_autoptr(json_t) nodes = list_known_nodes(peers);
    unsigned count = 0;
    const char *node;
    json_t *unused;
    json_object_foreach (nodes, node, unused)
        count += find_connected_peer(peers, node) != nullptr;
    return count;
}

/* Sets `peer->node` from the response. Returns false if there is no valid response in time. */
static bool fiber_fn send_heartbeat(Peer *peer, Channel *channel)
{
    Peers *peers = peer->peers;
    g_auto(Scope) timeout = {};
    scope_init(&timeout, &peers->fibers.scope, RESPONSE_TIMEOUT_MS);
    g_autoptr(json_t) result =
        peer_rpc_call(channel, peers->heartbeat, &(PeerCallOptions){}, &timeout, nullptr);
    const char *node = json_get_string(result, "node");
    if (!node)
        return false;
    bool has_local_id = g_str_equal(node, handle_get_local_node());
    if (has_local_id && !peer->channel && !json_equal(result, peers->heartbeat))
        log_warning("the manager at %s has the same identity as this node, so calls cannot be "
                    "forwarded to it. Give each node its own XDG_STATE_HOME",
                    peer->label);
    g_strlcpy(peer->node, has_local_id ? "" : node, sizeof peer->node);
    peer->last_seen_ms = get_time_ms();
    return true;
}

static Channel *fiber_fn connect_peer(const Peer *peer)
{
    g_auto(Scope) timeout = {};
    scope_init(&timeout, &peer->peers->fibers.scope, CONNECT_TIMEOUT_MS);
    Stream *socket = socket_connect(&peer->address, &timeout, nullptr);
    if (!socket)
        return nullptr;
    scope_set_timeout(&timeout, RESPONSE_TIMEOUT_MS);
    g_autoptr(GError) error = nullptr;
    Stream *transport = tls_connect(peer->peers->tls, socket, &timeout, &error);
    if (transport)
        return peer_rpc_open(transport);
    if (error_is(error, ERROR_LOST) && !peer->was_attempted)
        log_warning("%s is not a node with the same SANDPIT_CLUSTER_KEY_FILE: %s", peer->label,
                    error->message);
    return nullptr;
}

static void set_channel(Peer *peer, Channel *channel)
{
    peer->channel = channel;
    peer->was_attempted = true;
    waitq_wake(&peer->peers->changed);
}

/* Owns `data`, a Peer, and removes it from the table once it has expired. */
static void fiber_fn maintain_connection(void *data)
{
    g_autofree Peer *peer = data;
    Scope *scope = &peer->peers->fibers.scope;
    do {
        g_autoptr(Channel) channel = connect_peer(peer);
        while (channel && send_heartbeat(peer, channel)) {
            set_channel(peer, channel);
            scope_sleep(scope, HEARTBEAT_INTERVAL_MS, nullptr);
        }
        set_channel(peer, nullptr);
        if (channel)
            channel_close(channel, "no response to a heartbeat");
    } while (scope_sleep(scope, RECONNECT_DELAY_MS, nullptr) &&
             get_time_ms() - peer->last_seen_ms < PEER_EXPIRY_MS);
    g_hash_table_remove(peer->peers->by_label, peer->label);
}

/* Adds a Peer for `address`, or postpones the expiry of the existing Peer. */
static void register_address(Peers *peers, const Address *address)
{
    g_autofree char *host = address_to_string(address);
    g_autofree char *label = g_strdup_printf("%s port %u", host, ntohs(address->v4.sin_port));
    Peer *peer = g_hash_table_lookup(peers->by_label, label);
    if (!peer) {
        peer = g_new(Peer, 1);
        *peer = (Peer){.peers = peers, .label = g_steal_pointer(&label), .address = *address};
        g_hash_table_insert(peers->by_label, peer->label, peer);
        fiber_group_spawn(&peers->fibers, maintain_connection, peer);
    }
    peer->last_seen_ms = get_time_ms();
}

static void fiber_fn discover_peers(void *data)
{
    Peers *peers = data;
    Scope *scope = &peers->fibers.scope;
    do {
        for (char **entry = peers->settings->peers; *entry; entry++) {
            HostPort target;
            host_port_parse(*entry, &target);
            g_autofree char *host = target.host;
            g_autoptr(GArray) addresses = socket_resolve(host, target.port, scope, nullptr);
            for (guint i = 0; addresses && i < addresses->len; i++)
                register_address(peers, &g_array_index(addresses, Address, i));
        }
        peers->has_resolved = true;
        waitq_wake(&peers->changed);
    } while (scope_sleep(scope, DISCOVERY_INTERVAL_MS, nullptr));
}

typedef struct {
    Peers *peers;
    Stream *socket;
    const char *host;
} InboundPeer;

static json_t *fiber_fn handle_inbound_call(void *data, PeerCall *call, GError **error)
{
    const InboundPeer *inbound = data;
    Peers *peers = inbound->peers;
    if (g_strcmp0(json_get_string(call->request, PEER_METHOD_KEY), "hello") != 0)
        return peers->handler(peers->handler_data, call, error);

    /* A node can serve clients before DNS lists it, so its heartbeat also registers its address. */
    const char *node = json_get_string(call->request, "node");
    uint16_t port = (uint16_t)json_integer_value(json_object_get(call->request, "port"));
    bool is_new =
        node && !g_str_equal(node, handle_get_local_node()) && !find_connected_peer(peers, node);
    Address address;
    if (is_new && address_parse(inbound->host, port, &address))
        register_address(peers, &address);
    return json_incref(peers->heartbeat);
}

static void fiber_fn serve_inbound_peer(void *data)
{
    g_autofree InboundPeer *inbound = data;
    Peers *peers = inbound->peers;
    g_autofree char *host = socket_format_peer(inbound->socket);
    inbound->host = host;

    g_auto(Scope) timeout = {};
    scope_init(&timeout, &peers->fibers.scope, RESPONSE_TIMEOUT_MS);
    g_queue_push_tail(&peers->handshakes, &timeout);
    if (peers->handshakes.length > MAX_HANDSHAKES)
        scope_cancel(g_queue_pop_head(&peers->handshakes));
    Stream *transport = tls_accept(peers->tls, inbound->socket, &timeout, nullptr);
    g_queue_remove(&peers->handshakes, &timeout);
    if (transport)
        peer_rpc_serve(transport, handle_inbound_call, inbound, &peers->fibers.scope);
}

static void fiber_fn accept_peers(void *data)
{
    Peers *peers = data;
    Stream *socket;
    while ((socket = socket_accept(peers->listener, &peers->fibers.scope, nullptr))) {
        InboundPeer inbound = {.peers = peers, .socket = socket};
        fiber_group_spawn(&peers->fibers, serve_inbound_peer, g_memdup2(&inbound, sizeof inbound));
        fiber_maybe_yield();
    }
}

static TlsContext *load_cluster_key(const char *path, GError **error)
{
    if (!path)
        return fail_null(error, ERROR_INVALID,
                         "SANDPIT_PEERS needs SANDPIT_CLUSTER_KEY_FILE; create one key for all "
                         "nodes with `openssl rand -hex 32`");
    g_autofree char *text = nullptr;
    size_t length;
    if (!g_file_get_contents(path, &text, &length, error)) {
        g_prefix_error(error, "SANDPIT_CLUSTER_KEY_FILE: ");
        return nullptr;
    }
    char *key = (char *)utf8_skip_bom(text, &length);
    if (strlen(key) != length || strlen(g_strstrip(key)) < MIN_KEY_BYTES)
        return fail_null(error, ERROR_INVALID,
                         "SANDPIT_CLUSTER_KEY_FILE: %s must hold %zu or more characters of UTF-8; "
                         "create it with `openssl rand -hex 32`",
                         path, MIN_KEY_BYTES);
    return tls_new_with_secret(key, error);
}

static gboolean is_unattempted(void *, void *peer, void *)
{
    return !((Peer *)peer)->was_attempted;
}

void fiber_fn peers_wait_for_discovery(Peers *peers)
{
    g_auto(Scope) timeout = {};
    scope_init(&timeout, nullptr, CONNECT_TIMEOUT_MS);
    while (!peers->has_resolved || g_hash_table_find(peers->by_label, is_unattempted, nullptr)) {
        if (!waitq_wait(&peers->changed, &timeout, nullptr))
            return;
    }
}

Peers *fiber_fn peers_start(const Settings *settings, PeerHandler *handler, void *data,
                            GError **error)
{
    TlsContext *tls = load_cluster_key(settings->cluster_key_file, error);
    if (!tls)
        return nullptr;
    HostPort first_peer;
    host_port_parse(settings->peers[0], &first_peer);
    g_free(first_peer.host);
    Stream *listener = socket_listen_tcp(settings->listen.host, first_peer.port, error);
    if (!listener) {
        tls_free(tls);
        return nullptr;
    }

    /* `instance` distinguishes this process from another manager with the same node id. */
    g_autofree char *instance = hash_generate_random_id(16);
    Peers *peers = g_new(Peers, 1);
    *peers = (Peers){
        .settings = settings,
        .handler = handler,
        .handler_data = data,
        .tls = tls,
        .listener = listener,
        .heartbeat =
            json_pack("{s:s, s:s, s:i, s:s}", PEER_METHOD_KEY, "hello", "node",
                      handle_get_local_node(), "port", first_peer.port, "instance", instance),
        .by_label = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr),
    };
    fiber_group_init(&peers->fibers, nullptr);
    fiber_group_spawn(&peers->fibers, accept_peers, peers);
    fiber_group_spawn(&peers->fibers, discover_peers, peers);
    return peers;
}

void fiber_fn peers_free(Peers *peers)
{
    fiber_group_clear(&peers->fibers);
    stream_free(peers->listener);
    tls_free(peers->tls);
    g_hash_table_unref(peers->by_label);
    json_decref(peers->heartbeat);
    g_free(peers);
}
