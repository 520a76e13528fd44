#include "sandbox/outbound.h"

#include "sandbox/sandbox_record.h"

/* Further queries are dropped, and the container's resolver repeats them. */
constexpr unsigned MAX_CONCURRENT_LOOKUPS = 32;

/* Guaranteed to each container, even if others have exhausted the egress quota. */
constexpr unsigned MIN_EGRESS_CONNECTIONS = 32;

/* Returns `storage` with the stored policy of a named sandbox, or nullptr if there is none. */
static const NetworkPolicy *load_stored_policy(const Sandbox *sandbox, NetworkPolicy *storage)
{
    return sandbox_is_named(sandbox) && sandbox_record_get_policy(sandbox->id, storage) ? storage
                                                                                        : nullptr;
}

typedef struct {
    Sandbox *sandbox;
    Stream *stream;
    StreamKind kind;
    QuotaPermit *permit;
} OutboundConnection;

/* An installer holds none of the user's data, and must work in every network mode. */
static bool check_registry_access(void *data, GError **error)
{
    const Sandbox *sandbox = data;
    if (sandbox->spec->kind == CONTAINER_INSTALL)
        return true;
    const Settings *settings = sandbox->runtime->settings;
    const NetworkPolicy policy = {.mode = settings->network, .allow = settings->allow};
    if (!policy_check_registry(&policy, error))
        return false;

    NetworkPolicy storage = {};
    const NetworkPolicy *stored_policy = load_stored_policy(sandbox, &storage);
    bool is_allowed = !stored_policy || policy_check_registry(stored_policy, error);
    g_clear_pointer(&storage.allow, g_array_unref);
    return is_allowed;
}

static void fiber_fn serve_connection(void *data)
{
    g_autofree OutboundConnection *connection = data;
    g_autoptr(Stream) stream = connection->stream;
    Sandbox *sandbox = connection->sandbox;
    Scope *scope = &sandbox->fibers.scope;
    if (connection->kind == STREAM_EGRESS) {
        NetworkPolicy storage = {};
        gateway_relay_connection(sandbox->gateway, load_stored_policy(sandbox, &storage), stream,
                                 scope);
        g_clear_pointer(&storage.allow, g_array_unref);
    } else if (connection->kind == STREAM_REGISTRY) {
        const RegistryProxy proxy = {.registry = sandbox->runtime->npm_registry,
                                     .client = &sandbox->proxy_client,
                                     .check_access = check_registry_access,
                                     .data = sandbox};
        registry_proxy_serve(&proxy, g_steal_pointer(&stream), scope);
    }
    quota_release(connection->permit);
    sandbox->connection_count--;
}

void outbound_handle_stream(void *data, Stream *stream, StreamOpenParams params)
{
    Sandbox *sandbox = data;
    Quota *quota = &sandbox->runtime->egress_quota;
    QuotaPermit *permit = sandbox->connection_count < MIN_EGRESS_CONNECTIONS
                              ? quota_force_acquire(quota, sandbox->spec->principal)
                              : quota_try_acquire(quota, sandbox->spec->principal);
    if (!permit) {
        stream_free(stream);
        return;
    }
    sandbox->connection_count++;
    const OutboundConnection connection = {
        .sandbox = sandbox, .stream = stream, .kind = params.kind, .permit = permit};
    fiber_group_spawn(&sandbox->fibers, serve_connection,
                      g_memdup2(&connection, sizeof connection));
}

typedef struct {
    Sandbox *sandbox;
    uint32_t client_port;
    DnsQuery query;
} OutboundLookup;

static void fiber_fn serve_lookup(void *data)
{
    g_autofree OutboundLookup *lookup = data;
    Sandbox *sandbox = lookup->sandbox;
    NetworkPolicy storage = {};
    size_t length = gateway_answer_query(sandbox->gateway, load_stored_policy(sandbox, &storage),
                                         &lookup->query, &sandbox->fibers.scope);
    const Frame response = {.type = FRAME_DNS,
                            .number = lookup->client_port,
                            .length = (uint32_t)length,
                            .payload = (char *)lookup->query.packet};
    channel_send_frame(sandbox->channel, &response);
    g_clear_pointer(&storage.allow, g_array_unref);
    sandbox->lookup_count--;
}

void outbound_handle_frame(void *data, const Frame *frame)
{
    Sandbox *sandbox = data;
    if (frame->type != FRAME_DNS || sandbox->lookup_count == MAX_CONCURRENT_LOOKUPS)
        return;
    OutboundLookup lookup = {.sandbox = sandbox, .client_port = frame->number};
    if (!dns_parse_query(frame->payload, frame->length, &lookup.query))
        return;
    sandbox->lookup_count++;
    fiber_group_spawn(&sandbox->fibers, serve_lookup, g_memdup2(&lookup, sizeof lookup));
}
