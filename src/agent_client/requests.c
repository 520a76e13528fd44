#include "agent_client/requests.h"

#include <string.h>

static void fiber_fn begin_request(AgentExchange *exchange, AgentClient *client,
                                   AgentRequest request, Scope *scope)
{
    *exchange = (AgentExchange){.client = client, .scope = scope};
    if (!agent_client_is_open(client)) {
        agent_client_clear(client);
        client->records = records_new(
            channel_open_stream(client->channel, (StreamOpenParams){.kind = STREAM_REQUESTS}));
    }
    size_t length;
    g_autofree char *payload = request_encode(request, &length);
    records_send(client->records, RECORD_REQUEST, request.type, payload, length, scope,
                 &exchange->error);
}

/* For a request without a body. `reply` may be null. */
static bool fiber_fn send_request(AgentClient *client, AgentRequest request, GString *reply,
                                  Scope *scope, GError **error)
{
    g_auto(AgentExchange) exchange = {};
    begin_request(&exchange, client, request, scope);
    exchange.reply = reply;
    return exchange_finish(&exchange, error);
}

static bool fiber_fn send_request_with_body(AgentClient *client, AgentRequest request,
                                            const void *body, size_t length, Scope *scope,
                                            GError **error)
{
    g_auto(AgentExchange) exchange = {};
    begin_request(&exchange, client, request, scope);
    exchange_write(&exchange, body, length);
    exchange_end_body(&exchange);
    return exchange_finish(&exchange, error);
}

/* For a request whose reply is one value of `size` bytes. */
static bool fiber_fn request_value(AgentClient *client, AgentRequest request, void *value,
                                   size_t size, Scope *scope, GError **error)
{
    g_autoptr(GString) reply = g_string_new(nullptr);
    if (!send_request(client, request, reply, scope, error))
        return false;
    if (reply->len != size)
        return fail(error, ERROR_LOST,
                    "agent protocol error: the reply to request type %u has %zu bytes, not %zu",
                    request.type, reply->len, size);
    memcpy(value, reply->str, size);
    return true;
}

bool fiber_fn agent_stat_path(AgentClient *client, const char *path, PathInfo *info, Scope *scope,
                              GError **error)
{
    const AgentRequest request = {.type = REQUEST_STAT, .path = path};
    return request_value(client, request, info, sizeof *info, scope, error);
}

bool fiber_fn agent_read_file(AgentClient *client, const char *path, GString *content, Scope *scope,
                              GError **error)
{
    const AgentRequest request = {.type = REQUEST_READ, .path = path};
    return send_request(client, request, content, scope, error);
}

bool fiber_fn agent_remove_path(AgentClient *client, const char *path, Scope *scope, GError **error)
{
    const AgentRequest request = {.type = REQUEST_REMOVE, .path = path};
    return send_request(client, request, nullptr, scope, error);
}

void fiber_fn agent_begin_pack(AgentExchange *exchange, AgentClient *client, const char *path,
                               const char *name, Scope *scope)
{
    const AgentRequest request = {.type = REQUEST_PACK, .path = path, .name = name};
    begin_request(exchange, client, request, scope);
}

void fiber_fn agent_begin_unpack(AgentExchange *exchange, AgentClient *client,
                                 const char *directory, UnpackModes modes, Scope *scope)
{
    const AgentRequest request = {
        .type = REQUEST_UNPACK, .path = directory, .params.unpack_modes = modes};
    begin_request(exchange, client, request, scope);
}

bool fiber_fn agent_link_set(AgentClient *client, const char *alias, LinkParams params,
                             GString *manifest, Scope *scope, GError **error)
{
    const AgentRequest request = {.type = REQUEST_LINK, .alias = alias, .params.link = params};
    return send_request(client, request, manifest, scope, error);
}

bool fiber_fn agent_add_alias(AgentClient *client, const char *alias, const char *set_id,
                              Scope *scope, GError **error)
{
    const AgentRequest request = {.type = REQUEST_ALIAS, .alias = alias, .set_id = set_id};
    return send_request(client, request, nullptr, scope, error);
}

void fiber_fn agent_begin_publish(AgentExchange *exchange, AgentClient *client, const char *alias,
                                  const char *set_id, const char *manifest,
                                  uint64_t max_store_bytes, Scope *scope)
{
    const AgentRequest request = {.type = REQUEST_PUBLISH,
                                  .alias = alias,
                                  .set_id = set_id,
                                  .manifest = manifest,
                                  .params.max_store_bytes = max_store_bytes};
    begin_request(exchange, client, request, scope);
}

bool fiber_fn agent_commit_set(AgentClient *client, const char *set_id, Scope *scope,
                               GError **error)
{
    const AgentRequest request = {.type = REQUEST_COMMIT_SET, .set_id = set_id};
    return send_request(client, request, nullptr, scope, error);
}

bool fiber_fn agent_prune_store(AgentClient *client, PruneResult *result, Scope *scope,
                                GError **error)
{
    const AgentRequest request = {.type = REQUEST_PRUNE};
    return request_value(client, request, result, sizeof *result, scope, error);
}

bool fiber_fn agent_list_services(AgentClient *client, ServiceQuery query, size_t max_count,
                                  ServiceHandler *handler, void *data, Scope *scope, GError **error)
{
    g_auto(AgentExchange) exchange = {};
    const AgentRequest request = {.type = REQUEST_SERVICES, .params.services = query};
    begin_request(&exchange, client, request, scope);
    for (size_t i = 0; i < max_count; i++) {
        const void *bytes;
        ServiceStatus status;
        ssize_t length = exchange_read(&exchange, &bytes);
        if (length < (ssize_t)sizeof status)
            break;
        memcpy(&status, bytes, sizeof status);
        status.description[sizeof status.description - 1] = '\0';
        size_t log_length = MIN((size_t)length - sizeof status, query.max_log_bytes);
        if (!handler(data, &status, (const char *)bytes + sizeof status, log_length, error))
            return false;
    }
    return exchange_finish(&exchange, error);
}

bool fiber_fn agent_stop_service(AgentClient *client, uint16_t port, Scope *scope, GError **error)
{
    const AgentRequest request = {.type = REQUEST_STOP_SERVICE, .params.port = port};
    return send_request(client, request, nullptr, scope, error);
}

bool fiber_fn agent_watch_workspace(AgentClient *client, const char *directory_id,
                                    WatchParams params, GString *listing, Scope *scope,
                                    GError **error)
{
    const AgentRequest request = {
        .type = REQUEST_WATCH, .directory_id = directory_id, .params.watch = params};
    return send_request(client, request, listing, scope, error);
}

bool fiber_fn agent_create_checkpoint(AgentClient *client, CheckpointParams params, Scope *scope,
                                      GError **error)
{
    const AgentRequest request = {.type = REQUEST_CHECKPOINT, .params.checkpoint = params};
    return send_request(client, request, nullptr, scope, error);
}

bool fiber_fn agent_drop_checkpoint(AgentClient *client, uint8_t checkpoint_id, Scope *scope,
                                    GError **error)
{
    const AgentRequest request = {.type = REQUEST_DROP_CHECKPOINT,
                                  .params.checkpoint.id = checkpoint_id};
    return send_request(client, request, nullptr, scope, error);
}

void fiber_fn agent_begin_collect(AgentExchange *exchange, AgentClient *client,
                                  CheckpointParams params, Scope *scope)
{
    const AgentRequest request = {.type = REQUEST_COLLECT, .params.checkpoint = params};
    begin_request(exchange, client, request, scope);
}

void fiber_fn agent_begin_pull(AgentExchange *exchange, AgentClient *client, Scope *scope)
{
    begin_request(exchange, client, (AgentRequest){.type = REQUEST_PULL}, scope);
}

bool fiber_fn agent_pull_paths(AgentClient *client, GString *paths, Scope *scope, GError **error)
{
    return send_request(client, (AgentRequest){.type = REQUEST_PULL}, paths, scope, error);
}

bool fiber_fn agent_requeue_paths(AgentClient *client, const TarBuffer *paths, Scope *scope,
                                  GError **error)
{
    const AgentRequest request = {.type = REQUEST_REQUEUE_PATHS};
    return send_request_with_body(client, request, paths->bytes, paths->length, scope, error);
}

void fiber_fn agent_begin_push(AgentExchange *exchange, AgentClient *client, PushParams params,
                               Scope *scope)
{
    const AgentRequest request = {.type = REQUEST_PUSH, .params.push = params};
    begin_request(exchange, client, request, scope);
}

bool fiber_fn agent_get_file_time(AgentClient *client, int64_t *time_ns, Scope *scope,
                                  GError **error)
{
    const AgentRequest request = {.type = REQUEST_TIME};
    return request_value(client, request, time_ns, sizeof *time_ns, scope, error);
}
