#include "server/cluster/peer_rpc.h"

#include "base/units.h"
#include "io/thread_pool.h"

#include <string.h>

constexpr size_t MAX_MESSAGE_BYTES = 512 * MiB;
constexpr int64_t CLOSE_GRACE_MS = 1000; /* for sending the responses of calls that have finished */
static const char CONNECTION_FAILED[] = "the connection failed";

struct PeerConnection {
    PeerHandler *handler;
    void *data;
    FiberGroup calls;
    Scope scope; /* cancelled when the channel closes */
};

static bool fiber_fn send_message(Stream *stream, const json_t *message, Scope *scope,
                                  GError **error)
{
    uint32_t length;
    g_autoptr(GString) bytes = g_string_set_size(g_string_new(nullptr), sizeof length);
    thread_pool_append_json(bytes, message);
    length = GUINT32_TO_BE(bytes->len - sizeof length);
    memcpy(bytes->str, &length, sizeof length);
    return stream_write(stream, bytes->str, bytes->len, scope, error);
}

/* Reads no byte past the message, because the stream may continue as a tunnel. */
static json_t *fiber_fn receive_message(Stream *stream, Scope *scope, GError **error)
{
    uint32_t length;
    if (!stream_read_exactly(stream, &length, sizeof length, scope, error))
        return nullptr;
    length = GUINT32_FROM_BE(length);
    if (length > MAX_MESSAGE_BYTES)
        return fail_null(error, ERROR_LOST, "a peer message of %u bytes is over the limit of %zu",
                         length, MAX_MESSAGE_BYTES);
    g_autofree char *text = g_malloc(length + 1);
    if (!stream_read_exactly(stream, text, length, scope, error))
        return nullptr;
    return thread_pool_parse_json(text, length, error);
}

/* Sends `request`, dispatches notifications, and returns the response, which may be a failure. */
static json_t *fiber_fn exchange_messages(Stream *stream, const json_t *request,
                                          const PeerCallOptions *options, Scope *scope,
                                          GError **error)
{
    if (!send_message(stream, request, scope, error))
        return nullptr;
    for (;;) {
        g_autoptr(json_t) message = receive_message(stream, scope, error);
        const json_t *notification = json_object_get(message, "aside");
        if (!notification)
            return g_steal_pointer(&message);
        if (options->on_notification)
            options->on_notification(options->data, notification);
    }
}

Channel *peer_rpc_open(Stream *transport)
{
    static const ChannelHandlers no_handlers;
    return channel_new(transport, 1, CONNECTION_FAILED, &no_handlers, nullptr);
}

json_t *fiber_fn peer_rpc_call(Channel *channel, const json_t *request,
                               const PeerCallOptions *options, Scope *scope, GError **error)
{
    g_autoptr(Stream) stream =
        channel_open_stream(channel, (StreamOpenParams){.kind = STREAM_REQUESTS});
    g_autoptr(json_t) response = exchange_messages(stream, request, options, scope, error);
    if (!response) {
        if (scope_check(scope, nullptr))
            g_prefix_error(error,
                           "the node was lost during the call, which may or may not have run: ");
        return nullptr;
    }
    const char *failure = json_get_string(response, "failure");
    if (failure)
        return fail_null(error, json_integer_value(json_object_get(response, "code")), "%s",
                         failure);
    json_t *result = json_object_get(response, "value");
    if (!result)
        return fail_null(error, ERROR_LOST, "peer protocol error: the response has no `value`");
    if (options->tunnel)
        *options->tunnel = g_steal_pointer(&stream);
    return json_incref(result);
}

static bool fiber_fn send_to_caller(PeerCall *call, const json_t *message)
{
    g_autoptr(SemaphoreGuard) lock = semaphore_acquire(&call->write_lock, &call->scope, nullptr);
    if (!lock)
        return false;
    return send_message(call->stream, message, &call->scope, nullptr);
}

void fiber_fn peer_rpc_send_notification(PeerCall *call, const json_t *notification)
{
    g_autoptr(json_t) message = json_pack("{s:O}", "aside", notification);
    send_to_caller(call, message);
}

/* The caller sends nothing before the response, so a read that returns means cancellation. */
static void fiber_fn watch_caller(void *data)
{
    PeerCall *call = data;
    char byte;
    stream_read(call->stream, &byte, 1, &call->watcher.scope, nullptr);
    if (!call->watcher.scope.cancelled)
        scope_cancel(&call->scope);
}

/* Runs the handler and sends its response. Returns false if the response could not be sent. */
static bool fiber_fn dispatch_call(PeerCall *call)
{
    fiber_group_init(&call->watcher, &call->scope);
    fiber_group_spawn(&call->watcher, watch_caller, call);
    g_autoptr(GError) error = nullptr;
    json_t *result = call->connection->handler(call->connection->data, call, &error);
    fiber_group_clear(&call->watcher);

    g_autoptr(json_t) response =
        result ? json_pack("{s:o}", "value", result)
               : json_pack("{s:o, s:i}", "failure", json_new_from_text(error->message), "code",
                           error->code);
    return send_to_caller(call, response);
}

static void fiber_fn serve_call(void *data)
{
    g_autofree PeerCall *call = data;
    g_autoptr(Stream) stream = call->stream;
    g_autoptr(json_t) request = receive_message(stream, &call->scope, nullptr);
    call->request = request;
    bool has_responded = request && dispatch_call(call);
    g_autoptr(Stream) tunnel = call->tunnel;
    if (has_responded && tunnel)
        stream_splice(stream, tunnel, &call->scope);
    scope_clear(&call->scope);
}

static void on_stream(void *data, Stream *stream, StreamOpenParams)
{
    PeerConnection *connection = data;
    PeerCall *call = g_new(PeerCall, 1);
    *call = (PeerCall){.connection = connection, .stream = stream};
    scope_init(&call->scope, &connection->calls.scope, NO_TIMEOUT);
    fiber_group_spawn(&connection->calls, serve_call, call);
}

static void on_close(void *data)
{
    PeerConnection *connection = data;
    scope_cancel(&connection->calls.scope);
    scope_cancel(&connection->scope);
}

void fiber_fn peer_rpc_serve(Stream *transport, PeerHandler *handler, void *data, Scope *scope)
{
    static const ChannelHandlers handlers = {
        .on_stream = on_stream, .on_close = on_close, .trusts_peer = true};
    PeerConnection connection = {.handler = handler, .data = data};
    fiber_group_init(&connection.calls, nullptr);
    scope_init(&connection.scope, scope, NO_TIMEOUT);
    Channel *channel = channel_new(transport, 2, CONNECTION_FAILED, &handlers, &connection);
    scope_sleep(&connection.scope, NO_TIMEOUT, nullptr);

    g_auto(Scope) grace_period = {};
    scope_init(&grace_period, nullptr, CLOSE_GRACE_MS);
    fiber_group_wait_in_scope(&connection.calls, &grace_period);
    channel_flush(channel, &grace_period, nullptr);
    channel_free(channel);
    fiber_group_clear(&connection.calls);
    scope_clear(&connection.scope);
}
