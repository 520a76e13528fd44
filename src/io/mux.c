/*
 * One fiber reads frames. It never blocks on a stream, because flow control bounds each stream's
 * receive buffer. A second fiber writes the frames that were buffered since the last loop
 * iteration.
 */
#include "io/mux.h"

#include "base/units.h"

#include <string.h>

/* Stream writers block above the high-water mark. Only a peer that never reads reaches the limit.
 */
constexpr size_t SEND_BUFFER_HIGH_WATER_BYTES = MiB;
constexpr size_t MAX_SEND_BUFFER_BYTES = 16 * MiB;

constexpr unsigned MAX_PEER_STREAMS = 1024;
constexpr unsigned MAX_FULL_WINDOW_STREAMS = 64;

/* A stall is measured in pings and not in elapsed time, because this process can be stopped too. */
constexpr int64_t PING_INTERVAL_MS = 4000;
constexpr unsigned MAX_PINGS = 5;

struct Channel {
    unsigned ref_count; /* held by the owner, each stream and the reading fiber */
    Stream *transport;
    const ChannelHandlers *handlers;
    void *data;
    const char *lost_message;
    char *close_reason; /* nullptr while open */
    FiberGroup fibers;
    GHashTable *streams;
    uint32_t next_stream_id;
    unsigned peer_stream_count, full_window_count;
    GString *send_buffer;
    GString *write_batch; /* the frames being written; swapped with `send_buffer` */
    bool is_writing;
    unsigned waiter_count;     /* fibers that are blocked on a stream */
    unsigned unanswered_pings; /* since the last input from the peer */
    WaitQueue send_buffer_filled, send_buffer_drained;
};

typedef struct {
    Stream stream;
    Channel *channel;
    uint32_t id;
    GString *receive_buffer;
    size_t consumed_bytes;       /* of `receive_buffer` */
    size_t unacknowledged_bytes; /* consumed, but not yet returned as credit */
    size_t window;               /* limit on unread plus unacknowledged bytes */
    uint64_t credit;
    bool has_full_window, sent_fin, received_fin, received_reset;
    WaitQueue readable, writable;
} MuxStream;

static void channel_unref(Channel *channel)
{
    if (--channel->ref_count)
        return;
    g_hash_table_unref(channel->streams);
    g_string_free(channel->send_buffer, true);
    g_string_free(channel->write_batch, true);
    g_free(channel->close_reason);
    g_free(channel);
}

static void wake_stream(void *, void *data, void *)
{
    MuxStream *self = data;
    waitq_wake(&self->readable);
    waitq_wake(&self->writable);
}

static void wake_all_waiters(Channel *channel)
{
    waitq_wake(&channel->send_buffer_drained);
    g_hash_table_foreach(channel->streams, wake_stream, nullptr);
}

void channel_close(Channel *channel, const char *reason)
{
    if (channel->close_reason)
        return;
    channel->close_reason = g_strdup(reason);
    scope_cancel(&channel->fibers.scope);
    wake_all_waiters(channel);
}

static void channel_fail(Channel *channel, const char *detail)
{
    if (channel->close_reason)
        return;
    g_autofree char *reason = g_strdup_printf("%s (%s)", channel->lost_message, detail);
    channel_close(channel, reason);
    if (channel->handlers->on_close)
        channel->handlers->on_close(channel->data);
}

bool channel_is_open(const Channel *channel)
{
    return !channel->close_reason;
}

bool channel_is_stalled(const Channel *channel)
{
    return channel->unanswered_pings > MAX_PINGS;
}

static bool check_open(const Channel *channel, GError **error)
{
    if (channel->close_reason)
        return fail(error, ERROR_LOST, "%s", channel->close_reason);
    if (channel_is_stalled(channel))
        return fail(error, ERROR_LOST,
                    "the container does not answer; check that neither it nor the engine is paused "
                    "or overloaded, and try again");
    return true;
}

static bool fail_with_reset(const MuxStream *self, GError **error)
{
    return fail(error, ERROR_LOST, "stream %u was reset by the peer", self->id);
}

static bool fiber_fn wait_for_peer(Channel *channel, WaitQueue *queue, Scope *scope, GError **error)
{
    channel->waiter_count++;
    bool woken = waitq_wait(queue, scope, error);
    channel->waiter_count--;
    return woken;
}

void channel_send_frame(Channel *channel, const Frame *frame)
{
    if (channel->close_reason)
        return;
    char header[FRAME_HEADER_BYTES];
    frame_write_header(frame, header);
    g_string_append_len(channel->send_buffer, header, sizeof header);
    g_string_append_len(channel->send_buffer, frame->payload, frame->length);
    waitq_wake(&channel->send_buffer_filled);
}

static void send_stream_frame(const MuxStream *self, uint8_t type, const void *payload,
                              size_t length)
{
    const Frame frame = {
        .type = type, .number = self->id, .length = (uint32_t)length, .payload = payload};
    if (!self->received_reset)
        channel_send_frame(self->channel, &frame);
}

static void send_credit(MuxStream *self)
{
    if (self->window < STREAM_WINDOW_BYTES &&
        self->channel->full_window_count < MAX_FULL_WINDOW_STREAMS) {
        self->unacknowledged_bytes += STREAM_WINDOW_BYTES - self->window;
        self->window = STREAM_WINDOW_BYTES;
        self->has_full_window = true;
        self->channel->full_window_count++;
    }
    send_stream_frame(self, FRAME_CREDIT, &(uint32_t){(uint32_t)self->unacknowledged_bytes},
                      sizeof(uint32_t));
    self->unacknowledged_bytes = 0;
}

static ssize_t fiber_fn mux_stream_read(Stream *stream, void *buffer, size_t size, Scope *scope,
                                        GError **error)
{
    MuxStream *self = (MuxStream *)stream;
    fiber_maybe_yield();
    if (!scope_check(scope, error))
        return -1;
    while (self->consumed_bytes == self->receive_buffer->len) {
        if (self->received_fin)
            return 0;
        if (self->received_reset) {
            fail_with_reset(self, error);
            return -1;
        }
        if (!check_open(self->channel, error))
            return -1;
        if (!wait_for_peer(self->channel, &self->readable, scope, error))
            return -1;
    }

    size = MIN(size, self->receive_buffer->len - self->consumed_bytes);
    memcpy(buffer, self->receive_buffer->str + self->consumed_bytes, size);
    self->consumed_bytes += size;
    if (self->consumed_bytes >= self->receive_buffer->len - self->consumed_bytes) {
        g_string_erase(self->receive_buffer, 0, (gssize)self->consumed_bytes);
        self->consumed_bytes = 0;
    }
    self->unacknowledged_bytes += size;
    if (self->unacknowledged_bytes >= self->window / 4)
        send_credit(self);
    return (ssize_t)size;
}

/* Gives a peer that has just been resumed time to answer the outstanding pings. */
static void fiber_fn wait_for_recovery(Channel *channel, Scope *scope)
{
    g_auto(Scope) grace_scope = {};
    scope_init(&grace_scope, scope, PING_INTERVAL_MS);
    while (channel_is_stalled(channel) && channel_is_open(channel) &&
           waitq_wait(&channel->send_buffer_drained, &grace_scope, nullptr))
        continue;
}

static bool fiber_fn mux_stream_write(Stream *stream, const void *data, size_t length, Scope *scope,
                                      GError **error)
{
    MuxStream *self = (MuxStream *)stream;
    Channel *channel = self->channel;
    if (channel_is_stalled(channel))
        wait_for_recovery(channel, scope);
    for (size_t offset = 0; offset < length;) {
        if (!check_open(channel, error))
            return false;
        if (self->received_reset)
            return fail_with_reset(self, error);
        if (self->credit == 0 || channel->send_buffer->len >= SEND_BUFFER_HIGH_WATER_BYTES) {
            WaitQueue *queue = self->credit ? &channel->send_buffer_drained : &self->writable;
            if (!wait_for_peer(channel, queue, scope, error))
                return false;
            continue;
        }
        size_t count = MIN(MIN(length - offset, self->credit), FRAME_MAX_PAYLOAD);
        send_stream_frame(self, FRAME_DATA, (const char *)data + offset, count);
        self->credit -= count;
        offset += count;
    }
    return true;
}

static void mux_stream_shutdown(Stream *stream)
{
    MuxStream *self = (MuxStream *)stream;
    if (!self->sent_fin)
        send_stream_frame(self, FRAME_FIN, nullptr, 0);
    self->sent_fin = true;
}

static bool is_local_stream_id(const Channel *channel, uint32_t id)
{
    return id % 2 == channel->next_stream_id % 2;
}

static void mux_stream_free(Stream *stream)
{
    MuxStream *self = (MuxStream *)stream;
    Channel *channel = self->channel;
    send_stream_frame(self, FRAME_RESET, nullptr, 0);
    g_hash_table_remove(channel->streams, GUINT_TO_POINTER(self->id));
    channel->peer_stream_count -= !is_local_stream_id(channel, self->id);
    channel->full_window_count -= self->has_full_window;
    g_string_free(self->receive_buffer, true);
    g_free(self);
    channel_unref(channel);
}

static MuxStream *mux_stream_new(Channel *channel, uint32_t id, StreamOpenParams params)
{
    static const StreamClass class = {
        .read = mux_stream_read,
        .write = mux_stream_write,
        .shutdown = mux_stream_shutdown,
        .free = mux_stream_free,
    };
    bool is_local = is_local_stream_id(channel, id);
    MuxStream *self = g_new(MuxStream, 1);
    *self = (MuxStream){
        .stream.class = &class,
        .channel = channel,
        .id = id,
        .receive_buffer = g_string_new(nullptr),
        .window = is_local ? STREAM_WINDOW_BYTES : get_initial_credit(params),
        .credit = is_local ? get_initial_credit(params) : STREAM_WINDOW_BYTES,
    };
    g_hash_table_insert(channel->streams, GUINT_TO_POINTER(id), self);
    channel->peer_stream_count += !is_local;
    channel->ref_count++;
    return self;
}

Stream *channel_open_stream(Channel *channel, StreamOpenParams params)
{
    MuxStream *self = mux_stream_new(channel, channel->next_stream_id, params);
    channel->next_stream_id += 2;
    send_stream_frame(self, FRAME_OPEN, &params, sizeof params);
    return &self->stream;
}

bool mux_stream_is_open(const Stream *stream)
{
    const MuxStream *self = (const MuxStream *)stream;
    return channel_is_open(self->channel) && !self->received_fin && !self->received_reset;
}

void mux_stream_send_signal(Stream *stream, int signal)
{
    send_stream_frame((MuxStream *)stream, FRAME_SIGNAL, &(uint32_t){(uint32_t)signal},
                      sizeof(uint32_t));
}

static bool accept_stream(Channel *channel, const Frame *frame)
{
    if (is_local_stream_id(channel, frame->number))
        return false;
    StreamOpenParams params;
    if (!frame_read_struct(frame, &params, sizeof params))
        return false;
    if (channel->handlers->on_stream &&
        (channel->handlers->trusts_peer || channel->peer_stream_count < MAX_PEER_STREAMS))
        channel->handlers->on_stream(
            channel->data, &mux_stream_new(channel, frame->number, params)->stream, params);
    else
        channel_send_frame(channel, &(Frame){.type = FRAME_RESET, .number = frame->number});
    return true;
}

/* Returns false if `frame` violates the protocol. */
static bool handle_frame(Channel *channel, const Frame *frame)
{
    /* Cluster nodes of release 0.1.0 send FRAME_EXEMPT_BYTES as padding. */
    if (frame->type == FRAME_PING || frame->type == FRAME_EXEMPT_BYTES)
        return true;
    if (frame->type == FRAME_DNS || frame->type == FRAME_SIGNAL) {
        if (channel->handlers->on_frame)
            channel->handlers->on_frame(channel->data, frame);
        return true;
    }
    MuxStream *self = g_hash_table_lookup(channel->streams, GUINT_TO_POINTER(frame->number));
    if (frame->type == FRAME_OPEN)
        return self ? false : accept_stream(channel, frame);
    if (!self) /* freed here; the peer has not received our FRAME_RESET yet */
        return frame->type >= FRAME_DATA && frame->type <= FRAME_RESET;

    switch (frame->type) {
    case FRAME_DATA:
        size_t unread_bytes = self->receive_buffer->len - self->consumed_bytes;
        if (unread_bytes + self->unacknowledged_bytes + frame->length > self->window)
            return false;
        g_string_append_len(self->receive_buffer, frame->payload, frame->length);
        waitq_wake(&self->readable);
        return true;
    case FRAME_CREDIT:
        uint32_t credit;
        if (!frame_read_struct(frame, &credit, sizeof credit))
            return false;
        self->credit += credit;
        waitq_wake(&self->writable);
        return true;
    case FRAME_FIN:
    case FRAME_RESET:
        *(frame->type == FRAME_FIN ? &self->received_fin : &self->received_reset) = true;
        wake_stream(nullptr, self, nullptr);
        return true;
    default:
        return false;
    }
}

static void fiber_fn write_frames(void *data)
{
    Channel *channel = data;
    Scope *scope = &channel->fibers.scope;
    do {
        while (channel->send_buffer->len) {
            GString *batch = channel->send_buffer;
            channel->send_buffer = g_string_truncate(channel->write_batch, 0);
            channel->write_batch = batch;
            channel->is_writing = true;
            waitq_wake(&channel->send_buffer_drained);
            /* The reading fiber reports the failure, after it has handled the remaining input. */
            if (!stream_write(channel->transport, batch->str, batch->len, scope, nullptr))
                return;
        }
        channel->is_writing = false;
        waitq_wake(&channel->send_buffer_drained);
    } while (waitq_wait(&channel->send_buffer_filled, scope, nullptr));
}

static void handle_ping_timeout(Channel *channel)
{
    if (!channel->waiter_count || channel_is_stalled(channel))
        return;
    channel->unanswered_pings++;
    if (channel_is_stalled(channel))
        wake_all_waiters(channel);
    else
        channel_send_frame(channel, &(Frame){.type = FRAME_PING});
}

static void fiber_fn read_frames(Channel *channel)
{
    g_autofree FrameParser *parser = frame_parser_init(g_new(FrameParser, 1));
    while (channel_is_open(channel)) {
        Frame frame;
        ParseResult result = frame_parser_next(parser, &frame);
        if (result == PARSE_INVALID)
            channel_fail(channel, "protocol error: oversized frame");
        else if (result == PARSE_FRAME && !handle_frame(channel, &frame))
            channel_fail(channel, "protocol error: unexpected frame");
        else if (channel->send_buffer->len > MAX_SEND_BUFFER_BYTES)
            channel_fail(channel, "protocol error: the peer sends but does not read");
        if (result != PARSE_NEED_MORE)
            continue;

        size_t size;
        char *space = frame_parser_get_space(parser, &size);
        g_autoptr(GError) error = nullptr;
        g_auto(Scope) ping_scope = {};
        scope_init(&ping_scope, &channel->fibers.scope,
                   channel->handlers->sends_pings ? PING_INTERVAL_MS : NO_TIMEOUT);
        ssize_t count = stream_read(channel->transport, space, size, &ping_scope, &error);
        if (count > 0) {
            parser->end += (size_t)count;
            if (channel_is_stalled(channel))
                wake_all_waiters(channel);
            channel->unanswered_pings = 0;
        } else if (error_is(error, ERROR_TIMEOUT)) {
            handle_ping_timeout(channel);
        } else {
            channel_fail(channel, error ? error->message : "the connection closed");
        }
    }
}

static void fiber_fn run_channel(void *data)
{
    Channel *channel = data;
    fiber_group_spawn(&channel->fibers, write_frames, channel);
    read_frames(channel);
    fiber_group_clear(&channel->fibers);
    stream_free(channel->transport);
    channel_unref(channel);
}

Channel *channel_new(Stream *transport, uint32_t first_stream_id, const char *lost_message,
                     const ChannelHandlers *handlers, void *data)
{
    Channel *channel = g_new(Channel, 1);
    *channel = (Channel){
        .ref_count = 2,
        .transport = transport,
        .handlers = handlers,
        .data = data,
        .lost_message = lost_message,
        .streams = g_hash_table_new(nullptr, nullptr),
        .next_stream_id = first_stream_id,
        .send_buffer = g_string_new(nullptr),
        .write_batch = g_string_new(nullptr),
    };
    fiber_group_init(&channel->fibers, nullptr);
    fiber_spawn(run_channel, channel);
    return channel;
}

bool fiber_fn channel_flush(Channel *channel, Scope *scope, GError **error)
{
    while (channel->send_buffer->len || channel->is_writing) {
        if (!check_open(channel, error))
            return false;
        if (!waitq_wait(&channel->send_buffer_drained, scope, error))
            return false;
    }
    return true;
}

void channel_free(Channel *channel)
{
    channel_close(channel, channel->lost_message);
    channel_unref(channel);
}
