/*
 * Compares the manager's end of a channel with a model of the protocol. The input is a script of
 * the peer's frames and the manager's stream operations. After each step, the channel must be open
 * if and only if the peer has followed the protocol. Each stream must return exactly its own bytes,
 * and no data may be sent without credit.
 */
#include "../lib/target.h"

#include "io/mux.h"

constexpr int MAX_STEPS = 64;
constexpr unsigned MAX_PEER_STREAMS = 1024;
constexpr size_t BULK_UNIT = FRAME_MAX_PAYLOAD / 128;

typedef struct {
    uint32_t number;
    Stream *stream;
    GString *unread;
    int64_t peer_credit;
    uint64_t credit; /* for the manager's writes */
    size_t unsent;   /* bytes written to the stream but not yet seen on the transport */
    bool received_fin, received_reset;
} ModelStream;

typedef struct {
    Stream transport;
    GString *inbound, *sent;
    WaitQueue reader;
    bool peer_closed, is_transport_freed;
    Channel *channel;
    unsigned control_frame_count, close_count;

    /* The model. */
    GString *unparsed;
    GPtrArray *streams;
    GQueue unaccepted;
    uint32_t next_number;
    unsigned peer_stream_count, expected_control_frame_count;
    bool is_broken;
} Fixture;

static ssize_t fiber_fn transport_read(Stream *stream, void *buffer, size_t size, Scope *scope,
                                       GError **error)
{
    Fixture *fixture = (Fixture *)stream;
    while (!fixture->inbound->len && !fixture->peer_closed) {
        if (!waitq_wait(&fixture->reader, scope, error))
            return -1;
    }
    size = MIN(size, fixture->inbound->len);
    memcpy(buffer, fixture->inbound->str, size);
    g_string_erase(fixture->inbound, 0, (gssize)size);
    return (ssize_t)size;
}

static bool fiber_fn transport_write(Stream *stream, const void *data, size_t length, Scope *,
                                     GError **)
{
    return g_string_append_len(((Fixture *)stream)->sent, data, (gssize)length);
}

static void transport_free(Stream *stream)
{
    ((Fixture *)stream)->is_transport_freed = true;
}

static void on_stream(void *data, Stream *stream, StreamOpenParams)
{
    ModelStream *model = g_queue_pop_head(&((Fixture *)data)->unaccepted);
    g_assert_nonnull(model);
    model->stream = stream;
}

static void on_frame(void *fixture, const Frame *)
{
    ((Fixture *)fixture)->control_frame_count++;
}

static void on_close(void *fixture)
{
    ((Fixture *)fixture)->close_count++;
}

static ModelStream *add_stream(Fixture *fixture, uint32_t number, StreamOpenParams params,
                               Stream *stream)
{
    ModelStream *model = g_new(ModelStream, 1);
    *model = (ModelStream){.number = number, .stream = stream, .unread = g_string_new(nullptr)};
    model->credit = number % 2 ? get_initial_credit(params) : STREAM_WINDOW_BYTES;
    model->peer_credit = number % 2 ? STREAM_WINDOW_BYTES : get_initial_credit(params);
    g_ptr_array_add(fixture->streams, model);
    fixture->peer_stream_count += number % 2 == 0;
    return model;
}

static void model_stream_free(void *data)
{
    ModelStream *model = data;
    stream_free(model->stream);
    g_string_free(model->unread, true);
    g_free(model);
}

static ModelStream *find_stream(const Fixture *fixture, uint32_t number)
{
    for (guint i = 0; i < fixture->streams->len; i++) {
        if (((ModelStream *)fixture->streams->pdata[i])->number == number)
            return fixture->streams->pdata[i];
    }
    return nullptr;
}

static uint32_t get_credit_amount(const Frame *credit)
{
    uint32_t amount;
    memcpy(&amount, credit->payload, sizeof amount);
    return amount;
}

/* Returns false if `frame` violates the protocol. */
static bool apply_frame_to_model(Fixture *fixture, const Frame *frame)
{
    ModelStream *model = find_stream(fixture, frame->number);
    StreamOpenParams params;
    switch (frame->length <= FRAME_MAX_PAYLOAD ? frame->type : 0) {
    case FRAME_PING:
    case FRAME_EXEMPT_BYTES:
        return true;
    case FRAME_DNS:
    case FRAME_SIGNAL:
        fixture->expected_control_frame_count++;
        return true;
    case FRAME_OPEN:
        if (model || frame->number % 2 || !frame_read_struct(frame, &params, sizeof params))
            return false;
        if (fixture->peer_stream_count < MAX_PEER_STREAMS)
            g_queue_push_tail(&fixture->unaccepted,
                              add_stream(fixture, frame->number, params, nullptr));
        return true;
    case FRAME_DATA:
        if (!model)
            return true;
        model->peer_credit -= frame->length;
        if (model->peer_credit < 0)
            return false;
        g_string_append_len(model->unread, frame->payload, frame->length);
        return true;
    case FRAME_CREDIT:
        if (model && frame->length == sizeof(uint32_t))
            model->credit += get_credit_amount(frame);
        return !model || frame->length == sizeof(uint32_t);
    case FRAME_FIN:
    case FRAME_RESET:
        if (model)
            *(frame->type == FRAME_FIN ? &model->received_fin : &model->received_reset) = true;
        return true;
    default:
        return false;
    }
}

static void send_peer_bytes(Fixture *fixture, Input bytes)
{
    g_string_append_len(fixture->inbound, bytes.bytes, (gssize)bytes.length);
    g_string_append_len(fixture->unparsed, bytes.bytes, (gssize)bytes.length);
    Input rest = {.bytes = fixture->unparsed->str, .length = fixture->unparsed->len};
    for (Frame frame; !fixture->is_broken && input_read_frame(&rest, &frame);)
        fixture->is_broken = !apply_frame_to_model(fixture, &frame);
    g_string_erase(fixture->unparsed, 0, rest.bytes - fixture->unparsed->str);
}

static void send_peer_frame(Fixture *fixture, uint8_t type, uint32_t number, Input payload)
{
    char header[FRAME_HEADER_BYTES];
    frame_write_header(&(Frame){.type = type, .number = number, .length = (uint32_t)payload.length},
                       header);
    send_peer_bytes(fixture, (Input){.bytes = header, .length = sizeof header});
    send_peer_bytes(fixture, payload);
}

static void check_sent_frames(Fixture *fixture)
{
    Input rest = {.bytes = fixture->sent->str, .length = fixture->sent->len};
    for (Frame frame; input_read_frame(&rest, &frame);) {
        ModelStream *model = find_stream(fixture, frame.number);
        g_assert_true(frame.type >= FRAME_OPEN && frame.type <= FRAME_RESET);
        g_assert_cmpuint(frame.length, <=, FRAME_MAX_PAYLOAD);
        if (frame.type == FRAME_DATA)
            model->unsent -= frame.length;
        if (frame.type == FRAME_CREDIT) {
            model->peer_credit += get_credit_amount(&frame);
            g_assert_cmpuint(model->peer_credit + model->unread->len, <=, STREAM_WINDOW_BYTES);
        }
    }
    g_assert_cmpuint(rest.length, ==, 0);
    g_string_truncate(fixture->sent, 0);
}

/* Runs the channel's fibers until they block, then compares the channel with the model. */
static void fiber_fn run_until_idle(Fixture *fixture)
{
    waitq_wake(&fixture->reader);
    do
        fiber_yield();
    while (channel_is_open(fixture->channel) && (fixture->inbound->len || !fixture->reader.length));
    channel_flush(fixture->channel, nullptr, nullptr);
    check_sent_frames(fixture);
    g_assert_true(channel_is_open(fixture->channel) == !fixture->is_broken);
    g_assert_cmpuint(fixture->close_count, ==, fixture->is_broken);
    g_assert_cmpuint(fixture->control_frame_count, ==, fixture->expected_control_frame_count);
    g_assert_cmpuint(fixture->unaccepted.length, ==, 0);
}

static Input get_bulk_payload(size_t units)
{
    static char bytes[UINT8_MAX * BULK_UNIT];
    if (!bytes[1]) {
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (char)(i % 251);
    }
    return (Input){.bytes = bytes, .length = units * BULK_UNIT};
}

static void fiber_fn check_read(const Fixture *fixture, ModelStream *model, size_t size)
{
    if (!model->unread->len && !model->received_fin && !model->received_reset &&
        !fixture->is_broken) {
        g_assert_true(mux_stream_is_open(model->stream)); /* a read would block */
        return;
    }
    g_autofree char *buffer = g_malloc(size);
    g_autoptr(GError) error = nullptr;
    ssize_t expected = model->unread->len    ? (ssize_t)MIN(size, model->unread->len)
                       : model->received_fin ? 0
                                             : -1;
    g_assert_cmpint(stream_read(model->stream, buffer, size, nullptr, &error), ==, expected);
    g_assert_true(expected < 0 ? error_is(error, ERROR_LOST)
                               : memcmp(buffer, model->unread->str, (size_t)expected) == 0);
    g_string_erase(model->unread, 0, MAX(expected, 0));
}

/*
 * The scope is cancelled, so the write uses the available credit and then fails without blocking.
 */
static void fiber_fn check_write(Fixture *fixture, ModelStream *model, Input bytes)
{
    g_auto(Scope) cancelled_scope = {};
    scope_init(&cancelled_scope, nullptr, NO_TIMEOUT);
    scope_cancel(&cancelled_scope);
    model->unsent = model->received_reset ? 0 : MIN(bytes.length, model->credit);
    model->credit -= model->unsent;
    bool is_complete = model->unsent == bytes.length;
    g_assert_true(stream_write(model->stream, bytes.bytes, bytes.length, &cancelled_scope,
                               nullptr) == is_complete);
    run_until_idle(fixture);
    g_assert_cmpuint(model->unsent, ==, 0);
}

/* A step is an opcode letter, a stream id and a size. Some add a frame type or `size` bytes. */
static void fiber_fn run_step(Fixture *fixture, Input *script)
{
    uint8_t step = input_read_byte(script), number = input_read_byte(script),
            size = input_read_byte(script);
    ModelStream *model = find_stream(fixture, number);
    if (step == 'f') {
        uint8_t type = input_read_byte(script);
        send_peer_frame(fixture, type, number, input_read_bytes(script, size));
    } else if (step == 'b') {
        send_peer_frame(fixture, FRAME_DATA, number, get_bulk_payload(size));
    } else if (step == 'm' && fixture->streams->len < MAX_PEER_STREAMS) {
        for (uint32_t i = 0; i < 5U * size; i++)
            send_peer_frame(fixture, FRAME_OPEN, (number + 1U) << 16 | 2 * i, (Input)INPUT("many"));
    } else if (step == 'h') {
        fixture->peer_closed = fixture->is_broken = true;
    } else if (step == 'o') {
        add_stream(fixture, fixture->next_number, (StreamOpenParams){.kind = size},
                   channel_open_stream(fixture->channel, (StreamOpenParams){.kind = size}));
        fixture->next_number += 2;
    } else if (step == 'r' && model) {
        check_read(fixture, model, size * size * 4U + 1);
    } else if (step == 'w' && model) {
        check_write(fixture, model, get_bulk_payload(size));
    } else if (step == 'e' && model) {
        stream_shutdown(model->stream);
    } else if (step == 'x' && model) {
        fixture->peer_stream_count -= number % 2 == 0;
        g_ptr_array_remove(fixture->streams, model);
    } else {
        send_peer_bytes(fixture, input_read_bytes(script, size));
    }
    run_until_idle(fixture);
}

static void fiber_fn check_input(Input script)
{
    static const StreamClass class = {
        .read = transport_read, .write = transport_write, .free = transport_free};
    static const ChannelHandlers handlers = {
        .on_stream = on_stream, .on_frame = on_frame, .on_close = on_close};
    g_autoptr(GString) inbound = g_string_new(nullptr), sent = g_string_new(nullptr),
                       unparsed = g_string_new(nullptr);
    Fixture fixture = {.transport.class = &class,
                       .inbound = inbound,
                       .sent = sent,
                       .unparsed = unparsed,
                       .next_number = 1};
    fixture.streams = g_ptr_array_new_with_free_func(model_stream_free);
    fixture.channel = channel_new(&fixture.transport, 1, "lost", &handlers, &fixture);

    for (int i = 0; i < MAX_STEPS && script.length && !fixture.is_broken; i++)
        run_step(&fixture, &script);

    /* After the channel closes, each stream returns its buffered input and then ends. */
    channel_free(fixture.channel);
    fixture.is_broken = true;
    for (guint i = 0; i < fixture.streams->len; i++) {
        ModelStream *model = fixture.streams->pdata[i];
        check_read(&fixture, model, model->unread->len + 1);
        check_read(&fixture, model, 1);
    }
    g_ptr_array_unref(fixture.streams);
    while (!fixture.is_transport_freed)
        fiber_yield();
}

/* clang-format off */
static const Input seeds[] = {
    INPUT("o\0\1" "f\1\5\2hello" "r\1\1" "w\1\2" "e\1\0" "f\1\0\4" "r\1\1" "r\1\1" "x\1\0"),
    INPUT("f\2\4\1open" "b\2\x80" "b\2\x80" "r\2\xff" "b\2\x80" "b\2\x80" "b\2\x80" "b\2\x80"),
    INPUT("o\0\1" "w\1\xff" "w\1\xff" "w\1\xff" "f\1\4\3\0\0\1\0" "w\1\xff" "f\1\0\5" "w\1\1"),
    INPUT("o\0\1" "-\0\5\1\0\0\0\2" "-\0\4\0\0\2a" "-\0\1b" "f\0\3\11dns" "h\0\0"),
    INPUT("f\2\4\1\4\0\0\0" "b\2\40" "r\2\xff" "b\2\x80" "x\2\0" "f\2\4\1\5\0\0\0" "b\2\41"),
    INPUT("m\0\xff" "f\2\4\1open" "f\2\1\2a"),
    {},
};
/* clang-format on */

const Target target_channel = {
    .name = "channel",
    .sources = "io/mux wire/frame",
    .check = check_input,
    .seeds = seeds,
    .dictionary = "o\1\1 r\1\xff w\1\xff b\1\x80 b\2\x7f x\1\1 x\2\1 f\2\4\1open",
};
