/*
 * Both ends of a channel on a socket pair, and one end against a peer that violates the protocol.
 */
#include "io/mux.h"
#include "io/fd.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>

constexpr int64_t TIMEOUT_MS = 60'000;

typedef struct {
    Channel *local;
    Stream *remote; /* the peer's socket */
    GQueue accepted;
    Scope scope;
} Fixture;

static void accept_stream(void *streams, Stream *stream, StreamOpenParams)
{
    g_queue_push_tail(streams, stream);
}

static const ChannelHandlers handlers = {.on_stream = accept_stream};

static void fixture_init(Fixture *fixture)
{
    int fds[2];
    g_assert_no_errno(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
    *fixture = (Fixture){
        .local = channel_new(fd_stream_new(fds[0]), 1, "lost", &handlers, &fixture->accepted),
        .remote = fd_stream_new(fds[1])};
    scope_init(&fixture->scope, nullptr, TIMEOUT_MS);
}

static void fixture_clear(Fixture *fixture)
{
    g_queue_clear_full(&fixture->accepted, (GDestroyNotify)stream_free);
    g_clear_pointer(&fixture->remote, stream_free);
    channel_free(fixture->local);
    scope_clear(&fixture->scope);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Fixture, fixture_clear)

typedef struct {
    Stream *stream;
    const GString *bytes;
    bool is_done;
} Sender;

static void fiber_fn send_all_bytes(void *data)
{
    Sender *sender = data;
    g_assert_true(
        stream_write(sender->stream, sender->bytes->str, sender->bytes->len, nullptr, nullptr));
    stream_shutdown(sender->stream);
    sender->is_done = true;
}

static void fiber_fn test_stalled_stream_does_not_block_others()
{
    g_auto(Fixture) fixture;
    fixture_init(&fixture);
    g_autoptr(Channel) remote =
        channel_new(g_steal_pointer(&fixture.remote), 2, "lost", &handlers, &fixture.accepted);
    g_autoptr(GString) bytes = g_string_new(nullptr);
    for (unsigned i = 0; bytes->len < 5 * (size_t)STREAM_WINDOW_BYTES; i++)
        g_string_append_printf(bytes, "%u ", i);

    g_autoptr(Stream) first =
        channel_open_stream(fixture.local, (StreamOpenParams){.kind = STREAM_TUNNEL});
    g_autoptr(Stream) second =
        channel_open_stream(fixture.local, (StreamOpenParams){.kind = STREAM_TUNNEL});
    Sender stalled = {.stream = first, .bytes = bytes};
    Sender active = {.stream = second, .bytes = bytes};
    g_auto(FiberGroup) senders;
    fiber_group_init(&senders, nullptr);
    fiber_group_spawn(&senders, send_all_bytes, &stalled);
    fiber_group_spawn(&senders, send_all_bytes, &active);
    while (fixture.accepted.length < 2)
        g_assert_true(scope_sleep(&fixture.scope, 1, nullptr));

    for (guint i = 2; i > 0; i--) {
        g_assert_false(stalled.is_done);
        g_autoptr(GString) received = g_string_new(nullptr);
        g_assert_true(stream_read_all(g_queue_peek_nth(&fixture.accepted, i - 1), received,
                                      SIZE_MAX, &fixture.scope, nullptr));
        g_assert_true(g_string_equal(received, bytes));
    }
}

static void fiber_fn echo_stream(void *data)
{
    g_autoptr(Stream) stream = data;
    g_autoptr(GString) bytes = g_string_new(nullptr);
    g_assert_true(stream_read_all(stream, bytes, SIZE_MAX, nullptr, nullptr));
    g_assert_true(stream_write(stream, bytes->str, bytes->len, nullptr, nullptr));
    stream_shutdown(stream);
}

static void accept_echo(void *fibers, Stream *stream, StreamOpenParams)
{
    fiber_group_spawn(fibers, echo_stream, stream);
}

typedef struct {
    Fixture *fixture;
    guint32 seed;
} EchoClient;

/* Writes and reads chunks of random size, and yields at random points. */
static void fiber_fn run_echo_client(void *data)
{
    const EchoClient *client = data;
    Scope *scope = &client->fixture->scope;
    g_autoptr(GRand) random = g_rand_new_with_seed(client->seed);
    size_t length = g_rand_int(random) % (1U << g_rand_int_range(random, 0, 22));
    g_autofree char *sent = g_malloc(length + 1), *received = g_malloc(length + 1);
    for (size_t i = 0; i < length; i++)
        sent[i] = (char)g_rand_int(random);

    StreamOpenParams params = {.kind = g_rand_boolean(random) ? STREAM_EGRESS : STREAM_TUNNEL};
    g_autoptr(Stream) stream = channel_open_stream(client->fixture->local, params);
    for (size_t offset = 0, count; offset < length; offset += count) {
        count = 1 + g_rand_int(random) % (length - offset);
        g_assert_true(stream_write(stream, sent + offset, count, scope, nullptr));
        if (g_rand_boolean(random))
            fiber_yield();
    }
    stream_shutdown(stream);
    for (size_t offset = 0, count; offset < length; offset += count) {
        count = 1 + g_rand_int(random) % (length - offset);
        g_assert_true(stream_read_exactly(stream, received + offset, count, scope, nullptr));
    }
    g_assert_cmpint(stream_read(stream, received, 1, scope, nullptr), ==, 0);
    g_assert_true(memcmp(sent, received, length) == 0);
}

static void fiber_fn test_concurrent_streams_are_independent()
{
    static const ChannelHandlers echo_handlers = {.on_stream = accept_echo};
    g_auto(Fixture) fixture;
    fixture_init(&fixture);
    g_auto(FiberGroup) fibers;
    fiber_group_init(&fibers, nullptr);
    g_autoptr(Channel) remote =
        channel_new(g_steal_pointer(&fixture.remote), 2, "lost", &echo_handlers, &fibers);
    EchoClient clients[200];
    for (guint32 seed = 0; seed < G_N_ELEMENTS(clients); seed++) {
        clients[seed] = (EchoClient){.fixture = &fixture, .seed = seed};
        fiber_group_spawn(&fibers, run_echo_client, &clients[seed]);
    }
    fiber_group_wait(&fibers);
    g_assert_true(channel_is_open(fixture.local) && channel_is_open(remote));
}

static void fiber_fn send_frame(Fixture *fixture, const Frame *frame)
{
    char header[FRAME_HEADER_BYTES];
    frame_write_header(frame, header);
    if (stream_write(fixture->remote, header, sizeof header, &fixture->scope, nullptr) &&
        frame->payload)
        stream_write(fixture->remote, frame->payload, frame->length, &fixture->scope, nullptr);
}

static void fiber_fn assert_channel_closes(Fixture *fixture, Stream *stream)
{
    while (channel_is_open(fixture->local))
        g_assert_true(scope_sleep(&fixture->scope, 1, nullptr));
    g_autoptr(GString) received = g_string_new(nullptr);
    g_autoptr(GError) error = nullptr;
    g_assert_false(stream_read_all(stream, received, STREAM_WINDOW_BYTES, &fixture->scope, &error));
    g_assert_true(error_is(error, ERROR_LOST) && strstr(error->message, "protocol"));
}

static void fiber_fn test_window_overflow_closes_the_channel()
{
    g_auto(Fixture) fixture;
    fixture_init(&fixture);
    g_autoptr(Stream) stream =
        channel_open_stream(fixture.local, (StreamOpenParams){.kind = STREAM_TUNNEL});
    static const char payload[FRAME_MAX_PAYLOAD];
    for (size_t sent = 0; sent <= STREAM_WINDOW_BYTES; sent += sizeof payload)
        send_frame(&fixture, &(Frame){.type = FRAME_DATA,
                                      .number = 1,
                                      .length = sizeof payload,
                                      .payload = payload});
    assert_channel_closes(&fixture, stream);
}

static void fiber_fn test_malformed_frame_closes_the_channel()
{
    static const Frame malformed[] = {
        {.type = 0, .number = 1},
        {.type = UINT8_MAX, .number = 7},
        {.type = FRAME_DATA, .number = 1, .length = FRAME_MAX_PAYLOAD + 1},
        {.type = FRAME_CREDIT, .number = 1, .length = 1, .payload = "x"},
        {.type = FRAME_OPEN, .number = 3, .length = sizeof(StreamOpenParams), .payload = "ours"},
        {.type = FRAME_OPEN, .number = 2, .length = 1, .payload = "x"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(malformed); i++) {
        g_auto(Fixture) fixture;
        fixture_init(&fixture);
        g_autoptr(Stream) stream =
            channel_open_stream(fixture.local, (StreamOpenParams){.kind = STREAM_TUNNEL});
        send_frame(&fixture, &malformed[i]);
        assert_channel_closes(&fixture, stream);
    }
}

static void fiber_fn run_tests(void *status)
{
    *(int *)status = g_test_run();
    scope_sleep(nullptr, 1, nullptr); /* lets the channels' fibers finish */
}

int main(int argc, char **argv)
{
    (void)signal(SIGPIPE, SIG_IGN);
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/channel/stalled-stream-does-not-block-others",
                    test_stalled_stream_does_not_block_others);
    g_test_add_func("/channel/concurrent-streams-are-independent",
                    test_concurrent_streams_are_independent);
    g_test_add_func("/channel/window-overflow-closes-the-channel",
                    test_window_overflow_closes_the_channel);
    g_test_add_func("/channel/malformed-frame-closes-the-channel",
                    test_malformed_frame_closes_the_channel);
    int status = 1;
    fiber_run_main(run_tests, &status);
    return status;
}
