/*
 * The agent's end of the channel. Every stream is a socket here: a TCP connection, or one end of a
 * socket pair whose other end a forked child serves with blocking code. This loop only moves bytes,
 * so no child or peer can stall it.
 *
 * Writes to the channel block, which is safe because the manager always reads it.
 */
#include "agent/multiplexer.h"

#include "agent/disk_counters.h"
#include "agent/listeners.h"
#include "agent/loopback.h"
#include "agent/monotonic_clock.h"
#include "agent/record_io.h"
#include "agent/requests.h"
#include "agent/service.h"
#include "agent/supervisor.h"
#include "fs/alloc.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/socket.h>

constexpr size_t MAX_STREAMS = 4096;
constexpr size_t RESERVED_DESCRIPTORS = 64; /* the disk monitor needs one per directory level */
constexpr int IDLE_DELAY_MS = 5;
constexpr int LISTENER_RETRY_MS = 200;
constexpr int CONNECT_RETRY_MS = 10;
constexpr int64_t REOPEN_TIMEOUT_MS = 5000;

/* In any state but STATE_CONNECTED, data from the manager is buffered. */
typedef enum {
    STATE_CONNECTED,
    STATE_AWAITING_SERVICE, /* a tunnel to a running service whose port is closed */

    /* The steps of an outbound connection (wire/relay.h). */
    STATE_AWAITING_STATUS,      /* the manager's first status */
    STATE_AWAITING_CLIENT,      /* `fd` is still the client's temporary connection */
    STATE_AWAITING_DESTINATION, /* the manager's second status */
} StreamState;

typedef struct {
    uint32_t id;
    int fd; /* -1 once closed */
    StreamState state;
    uint16_t port;        /* for STATE_AWAITING_SERVICE */
    RelayEndpoint client; /* for STATE_AWAITING_DESTINATION */
    int gate_fd; /* for STATE_AWAITING_CLIENT and STATE_AWAITING_DESTINATION; otherwise -1 */
    int64_t deadline_ms; /* for STATE_AWAITING_SERVICE */
    bool is_process;
    pid_t server_pid;            /* the child that serves the stream, or 0 */
    size_t credit_bytes;         /* how much more the agent may send */
    size_t unacknowledged_bytes; /* written to `fd`, and not yet returned as credit */
    char *pending;               /* received, and not yet accepted by `fd` */
    size_t pending_bytes;
    bool sent_fin, received_fin, received_reset;
    bool is_write_closed; /* `fd` accepts no more data */
} SocketStream;

static SocketStream streams[MAX_STREAMS];
static size_t stream_count, max_streams;

/* Forked when the loop is idle after a process stream closes, so the next command needs no fork. */
static SocketStream idle_supervisor = {.fd = -1};
static bool should_prefork_supervisor;

static char chunk[FRAME_MAX_PAYLOAD];

static void send_frame_to_manager(uint8_t type, uint32_t number, const void *payload, size_t length)
{
    if (!frame_send(STDOUT_FILENO, type, number, payload, length))
        _exit(0);
}

static SocketStream *add_stream(uint32_t id, int fd)
{
    streams[stream_count] =
        (SocketStream){.id = id, .fd = fd, .gate_fd = -1, .credit_bytes = STREAM_WINDOW_BYTES};
    return &streams[stream_count++];
}

static SocketStream *find_stream(uint32_t id)
{
    for (size_t i = 0; i < stream_count; i++) {
        if (streams[i].id == id && streams[i].fd >= 0)
            return &streams[i];
    }
    return nullptr;
}

static void close_stream(SocketStream *stream)
{
    if (!stream->received_reset)
        send_frame_to_manager(FRAME_RESET, stream->id, nullptr, 0);
    should_prefork_supervisor |= stream->is_process;
    close(stream->fd);
    close_fd(&stream->gate_fd);
    free(stream->pending);
    *stream = (SocketStream){.fd = -1};
}

static void close_stream_if_done(SocketStream *stream)
{
    if ((stream->received_fin || stream->is_write_closed) && !stream->pending_bytes &&
        (stream->sent_fin || stream->received_reset))
        close_stream(stream);
}

/* Returns the number of bytes consumed. Data for a closed socket is discarded. */
static size_t write_socket_bytes(SocketStream *stream, const char *bytes, size_t length)
{
    ssize_t written = write(stream->fd, bytes, length);
    stream->is_write_closed = written < 0 && errno != EAGAIN;
    size_t consumed = stream->is_write_closed ? length : (size_t)MAX(written, 0);
    stream->unacknowledged_bytes += consumed;
    if (stream->unacknowledged_bytes >= STREAM_WINDOW_BYTES / 4) {
        uint32_t credit = (uint32_t)stream->unacknowledged_bytes;
        send_frame_to_manager(FRAME_CREDIT, stream->id, &credit, sizeof credit);
        stream->unacknowledged_bytes = 0;
    }
    return consumed;
}

static void flush_stream(SocketStream *stream)
{
    if (stream->state != STATE_CONNECTED) {
        /* An outbound connection still has to deliver the data that it has received. */
        if (stream->received_reset &&
            (stream->state == STATE_AWAITING_SERVICE || !stream->pending_bytes))
            close_stream(stream);
        return;
    }
    if (stream->pending_bytes) {
        size_t consumed = write_socket_bytes(stream, stream->pending, stream->pending_bytes);
        stream->pending_bytes -= consumed;
        memmove(stream->pending, stream->pending + consumed, stream->pending_bytes);
    }
    if (stream->received_fin && !stream->pending_bytes)
        shutdown(stream->fd, SHUT_WR);
    close_stream_if_done(stream);
}

static void write_or_buffer_bytes(SocketStream *stream, const char *bytes, size_t length)
{
    bool can_write = stream->state == STATE_CONNECTED && !stream->pending_bytes;
    size_t consumed = can_write ? write_socket_bytes(stream, bytes, length) : 0;
    if (consumed == length)
        return;
    stream->pending = xrealloc(stream->pending, stream->pending_bytes + length - consumed);
    memcpy(stream->pending + stream->pending_bytes, bytes + consumed, length - consumed);
    stream->pending_bytes += length - consumed;
}

static void forward_to_manager(SocketStream *stream)
{
    ssize_t count = read(stream->fd, chunk, MIN(sizeof chunk, stream->credit_bytes));
    if (count > 0) {
        stream->credit_bytes -= (size_t)count;
        send_frame_to_manager(FRAME_DATA, stream->id, chunk, (size_t)count);
    } else if (count == 0) {
        stream->sent_fin = true;
        send_frame_to_manager(FRAME_FIN, stream->id, nullptr, 0);
        close_stream_if_done(stream);
    } else if (errno != EAGAIN) {
        close_stream(stream);
    }
}

/* Runs `serve` in a child with one end of a socket pair as STREAM_FD. Returns the other end. */
static int fork_server(void (*serve)(void), pid_t *pid)
{
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) != 0)
        return -1;
    *pid = fork();
    if (*pid == 0) {
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            dup2(fds[1], fd);
        closefrom(STDERR_FILENO + 1);
        (void)signal(SIGCHLD, SIG_DFL);
        serve();
        _exit(0);
    }
    if (*pid < 0) {
        static const char message[] = "the sandbox is at its limit of processes or memory";
        frame_send(fds[1], RECORD_ERROR, EAGAIN, message, sizeof message - 1);
    }
    close(fds[1]);
    fcntl(fds[0], F_SETFL, O_NONBLOCK);
    return fds[0];
}

static int acquire_supervisor(pid_t *pid)
{
    int fd = idle_supervisor.fd;
    idle_supervisor.fd = -1;
    *pid = idle_supervisor.server_pid;
    if (fd >= 0 && poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 0)
        return fd;
    close_fd(&fd); /* readable means that the idle supervisor was killed, or its fork failed */
    return fork_server(supervisor_serve, pid);
}

/* Replaces the stream's socket with the connected `fd`, and writes the buffered data to it. */
static void set_connected(SocketStream *stream, int fd)
{
    close(stream->fd);
    close_fd(&stream->gate_fd);
    stream->fd = fd;
    stream->state = STATE_CONNECTED;
    flush_stream(stream);
}

static uint8_t take_pending_byte(SocketStream *stream)
{
    uint8_t byte = (uint8_t)stream->pending[0];
    memmove(stream->pending, stream->pending + 1, --stream->pending_bytes);
    stream->unacknowledged_bytes++;
    return byte;
}

static void handle_first_status(SocketStream *stream)
{
    if (stream->pending[0] != EINPROGRESS) {
        stream->state = STATE_CONNECTED;
        flush_stream(stream);
        return;
    }
    const RelayEndpoint gate = loopback_get_gate_endpoint(stream->id);
    uint8_t reply[1 + sizeof gate] = {take_pending_byte(stream)};
    memcpy(reply + 1, &gate, sizeof gate);
    stream->state = STATE_AWAITING_CLIENT;
    stream->gate_fd = loopback_open_gate(gate);
    if (stream->gate_fd < 0 || write(stream->fd, reply, sizeof reply) != sizeof reply)
        close_stream(stream);
}

static void handle_second_status(SocketStream *stream)
{
    bool has_accepted = take_pending_byte(stream) == 0;
    const RelayEndpoint gate = loopback_get_gate_endpoint(stream->id);
    int fd = has_accepted ? loopback_accept_at_gate(gate, stream->client) : -1;
    if (fd >= 0)
        set_connected(stream, fd);
    else
        close_stream(stream);
}

/* Takes the steps of an outbound connection for which the manager's status has arrived. */
static void advance_outbound_connection(SocketStream *stream)
{
    if (stream->pending_bytes && stream->state == STATE_AWAITING_STATUS)
        handle_first_status(stream);
    else if (stream->pending_bytes && stream->state == STATE_AWAITING_DESTINATION)
        handle_second_status(stream);
}

static void receive_client_endpoint(SocketStream *stream)
{
    if (read(stream->fd, &stream->client, sizeof stream->client) != sizeof stream->client) {
        close_stream(stream);
        return;
    }
    stream->state = STATE_AWAITING_DESTINATION;
    advance_outbound_connection(stream);
}

/* Dev servers close their port and open it again, at startup and on each reload. */
static void retry_tunnel(SocketStream *stream)
{
    int fd = loopback_connect(stream->port);
    if (fd >= 0)
        set_connected(stream, fd);
    else if (get_monotonic_ms() >= stream->deadline_ms || !service_is_running(stream->port))
        close_stream(stream);
}

/* Returns whether any tunnel still awaits its service. */
static bool retry_tunnels(void)
{
    static int64_t next_retry_ms;
    int64_t now_ms = get_monotonic_ms();
    bool is_due = now_ms >= next_retry_ms, is_any_waiting = false;
    if (is_due)
        next_retry_ms = now_ms + CONNECT_RETRY_MS;
    for (SocketStream *stream = streams; stream < streams + stream_count; stream++) {
        if (is_due && stream->state == STATE_AWAITING_SERVICE)
            retry_tunnel(stream);
        is_any_waiting |= stream->state == STATE_AWAITING_SERVICE;
    }
    return is_any_waiting;
}

/* Until the service listens, the returned descriptor is an unconnected placeholder. */
static int open_tunnel(uint16_t port, StreamState *state)
{
    int fd = loopback_connect(port);
    if (fd >= 0 || !service_is_running(port))
        return fd;
    *state = STATE_AWAITING_SERVICE;
    return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

static void open_stream(const Frame *frame)
{
    StreamOpenParams params;
    StreamState state = STATE_CONNECTED;
    pid_t server_pid = 0;
    int fd = -1;
    if (frame_read_struct(frame, &params, sizeof params) && stream_count < max_streams)
        fd = params.kind == STREAM_TUNNEL    ? open_tunnel(params.port, &state)
             : params.kind == STREAM_PROCESS ? acquire_supervisor(&server_pid)
                                             : fork_server(requests_serve, &server_pid);
    if (fd < 0) {
        send_frame_to_manager(FRAME_RESET, frame->number, nullptr, 0);
        return;
    }
    SocketStream *stream = add_stream(frame->number, fd);
    stream->state = state;
    stream->port = params.port;
    stream->deadline_ms = get_monotonic_ms() + REOPEN_TIMEOUT_MS;
    stream->server_pid = MAX(server_pid, 0);
    stream->is_process = params.kind == STREAM_PROCESS;
}

static bool has_live_server(const SocketStream *stream)
{
    return stream->server_pid && !stream->sent_fin;
}

/* User code may have sent SIGSTOP to the child. */
static void resume_server(const SocketStream *stream)
{
    if (has_live_server(stream))
        kill(stream->server_pid, SIGCONT);
}

static void handle_stream_frame(const Frame *frame)
{
    SocketStream *stream = find_stream(frame->number);
    if (!stream)
        return;
    uint32_t value;
    switch (frame->type) {
    case FRAME_DATA:
        if (!stream->is_process)
            resume_server(stream);
        write_or_buffer_bytes(stream, frame->payload, frame->length);
        if (stream->state == STATE_CONNECTED)
            close_stream_if_done(stream);
        else
            advance_outbound_connection(stream);
        break;
    case FRAME_CREDIT:
        if (frame_read_struct(frame, &value, sizeof value))
            stream->credit_bytes += value;
        break;
    case FRAME_SIGNAL:
        if (frame_read_struct(frame, &value, sizeof value) && has_live_server(stream))
            supervisor_send_signal(stream->server_pid, (int)value);
        break;
    case FRAME_FIN:
        stream->received_fin = true;
        flush_stream(stream);
        break;
    default:
        stream->received_reset = true;
        if (stream->received_fin)
            flush_stream(stream);
        else
            close_stream(stream);
    }
}

static void handle_frame(const Frame *frame)
{
    switch (frame->type) {
    case FRAME_OPEN:
        open_stream(frame);
        break;
    case FRAME_TAKE_LISTENERS:
        listeners_take();
        break;
    case FRAME_PING:
        for (size_t i = 0; i < stream_count; i++)
            resume_server(&streams[i]);
        send_frame_to_manager(FRAME_PING, 0, nullptr, 0);
        break;
    case FRAME_EXEMPT_BYTES:
        disk_counters->exempt_bytes += frame->number;
        break;
    case FRAME_DNS:
        loopback_send(listeners[DNS_LISTENER_INDEX].fd, (uint16_t)frame->number, frame->payload,
                      frame->length);
        break;
    case FRAME_PADDING:
        break;
    default:
        handle_stream_frame(frame);
    }
}

static void receive_datagram(const LocalListener *listener)
{
    uint16_t port;
    ssize_t length = loopback_receive(listener->fd, chunk, sizeof chunk, &port);
    if (length > 0)
        send_frame_to_manager(FRAME_DNS, port, chunk, (size_t)length);
    else if (length == 0 && getpid() != 1)
        listeners_release();
}

static void accept_connection(const LocalListener *listener)
{
    static uint32_t last_id;
    int fd = accept4(listener->fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return;
    last_id += 2;
    const StreamOpenParams params = {.kind = listener->stream_kind};
    SocketStream *stream = add_stream(last_id, fd);
    stream->credit_bytes = get_initial_credit(params);
    stream->state = params.kind == STREAM_EGRESS ? STATE_AWAITING_STATUS : STATE_CONNECTED;
    send_frame_to_manager(FRAME_OPEN, last_id, &params, sizeof params);
}

static struct pollfd make_poll_fd(const SocketStream *stream)
{
    if (stream->state == STATE_AWAITING_SERVICE || stream->state == STATE_AWAITING_DESTINATION)
        return (struct pollfd){.fd = -1};
    if (stream->state == STATE_AWAITING_CLIENT)
        return (struct pollfd){.fd = stream->fd, .events = POLLIN};
    bool can_forward = stream->credit_bytes && !stream->sent_fin && !stream->received_reset;
    short events = (short)((can_forward ? POLLIN : 0) | (stream->pending_bytes ? POLLOUT : 0));
    return (struct pollfd){.fd = events ? stream->fd : -1, .events = events};
}

static bool is_ready(struct pollfd poll_fd, short event)
{
    return poll_fd.events & event && poll_fd.revents & (event | POLLERR | POLLHUP);
}

static void remove_closed_streams(void)
{
    for (size_t i = stream_count; i > 0; i--) {
        if (streams[i - 1].fd < 0)
            streams[i - 1] = streams[--stream_count];
    }
}

/*
 * Many engines set a soft limit of 1,024 descriptors. User processes inherit the raised limit, as
 * they hold the other end of each connection. Returns the number of streams that it allows.
 */
static size_t raise_descriptor_limit(void)
{
    constexpr size_t REQUIRED_COUNT = MAX_STREAMS + RESERVED_DESCRIPTORS;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= REQUIRED_COUNT)
        return MAX_STREAMS;
    limit.rlim_cur = MIN(limit.rlim_max, REQUIRED_COUNT);
    setrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur - MIN(RESERVED_DESCRIPTORS, limit.rlim_cur / 2);
}

int multiplexer_run(void)
{
    static FrameParser parser;
    static struct pollfd poll_fds[1 + LISTENER_COUNT + MAX_STREAMS];
    struct pollfd *listener_fds = poll_fds + 1, *stream_fds = listener_fds + LISTENER_COUNT;
    poll_fds[0] = (struct pollfd){.fd = STDIN_FILENO, .events = POLLIN};
    max_streams = raise_descriptor_limit();

    for (;;) {
        bool has_waiting_tunnel = retry_tunnels();
        remove_closed_streams();
        bool needs_prefork = should_prefork_supervisor && idle_supervisor.fd < 0;
        int timeout_ms = !listeners_open() ? LISTENER_RETRY_MS : needs_prefork ? IDLE_DELAY_MS : -1;
        if (has_waiting_tunnel)
            timeout_ms = CONNECT_RETRY_MS;
        for (size_t i = 0; i < LISTENER_COUNT; i++)
            listener_fds[i] = (struct pollfd){
                .fd = listeners[i].fd, .events = stream_count < max_streams / 2 ? POLLIN : 0};
        for (size_t i = 0; i < stream_count; i++)
            stream_fds[i] = make_poll_fd(&streams[i]);
        int ready_count = poll(poll_fds, 1 + LISTENER_COUNT + stream_count, timeout_ms);
        if (ready_count == 0 && needs_prefork) {
            should_prefork_supervisor = false;
            idle_supervisor.fd = fork_server(supervisor_serve, &idle_supervisor.server_pid);
        }
        if (ready_count <= 0)
            continue;

        for (size_t i = 0; i < stream_count; i++) {
            if (is_ready(stream_fds[i], POLLOUT))
                flush_stream(&streams[i]);
            if (!is_ready(stream_fds[i], POLLIN) || streams[i].fd < 0)
                continue;
            if (streams[i].state == STATE_AWAITING_CLIENT)
                receive_client_endpoint(&streams[i]);
            else
                forward_to_manager(&streams[i]);
        }
        for (size_t i = 0; i < LISTENER_COUNT; i++) {
            if (listener_fds[i].revents && i == DNS_LISTENER_INDEX)
                receive_datagram(&listeners[i]);
            else if (listener_fds[i].revents)
                accept_connection(&listeners[i]);
        }
        if (!poll_fds[0].revents)
            continue;
        if (!frame_read_input(STDIN_FILENO, &parser))
            return 0;

        Frame frame;
        ParseResult result;
        while ((result = frame_parser_next(&parser, &frame)) == PARSE_FRAME)
            handle_frame(&frame);
        if (result == PARSE_INVALID)
            return 1;
    }
}
