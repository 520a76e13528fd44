/*
 * A channel multiplexes streams over one transport (wire/protocol.h). The peer is untrusted: its
 * input uses bounded memory, and a protocol violation closes only its own channel.
 */
#pragma once

#include "io/stream.h"
#include "wire/protocol.h"

typedef struct Channel Channel;

/* Each callback may be nullptr. None may yield, and none is called after the channel has closed. */
typedef struct {
    /* Takes ownership of a stream that the peer opened. */
    void (*on_stream)(void *data, Stream *stream, StreamOpenParams params);
    void (*on_frame)(void *data, const Frame *frame); /* for FRAME_DNS and FRAME_SIGNAL */
    void (*on_close)(void *data);                     /* not called by channel_close() */
    bool trusts_peer; /* do not limit the number of streams that the peer opens */
    bool sends_pings; /* the peer is an agent, which can stall; see channel_is_stalled() */
} ChannelHandlers;

/*
 * Takes ownership of `transport`. Every write to it ends on a frame boundary. `first_stream_id` is
 * 1 on one side and 2 on the other. `lost_message` is the streams' error message if the transport
 * fails. `lost_message` and `handlers` must outlive the channel.
 */
Channel *channel_new(Stream *transport, uint32_t first_stream_id, const char *lost_message,
                     const ChannelHandlers *handlers, void *data);

/* Each stream then returns its buffered input, and fails with ERROR_LOST and `reason`. */
void channel_close(Channel *channel, const char *reason);
bool channel_is_open(const Channel *channel);

/*
 * Whether the peer has answered no ping for 20 s while a fiber waited for it. Streams then fail
 * with ERROR_LOST, but the channel stays open and recovers when the peer responds.
 */
bool channel_is_stalled(const Channel *channel);

/* Waits until all buffered frames have been written to the transport. */
bool fiber_fn channel_flush(Channel *channel, Scope *scope, GError **error);

/* Also closes the channel. Its streams stay valid until they are freed. */
void channel_free(Channel *channel);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Channel, channel_free)

/* On a closed channel, returns a stream whose reads and writes fail. */
Stream *channel_open_stream(Channel *channel, StreamOpenParams params);

/* Sends a frame that does not belong to a stream. */
void channel_send_frame(Channel *channel, const Frame *frame);

/* Whether the peer can still send on `stream`. */
bool mux_stream_is_open(const Stream *stream);
void mux_stream_send_signal(Stream *stream, int signal);
