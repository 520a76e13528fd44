/* Reading and writing of worker messages, including malformed ones. */
#include "isolate/message.h"

#include <string.h>

/* A stream whose reads return what was written, at most `max_read_bytes` at a time. */
typedef struct {
    Stream stream;
    GString *bytes;
    size_t offset, max_read_bytes;
    unsigned write_count;
    MessageReader reader;
} LoopbackStream;

static ssize_t loopback_read(Stream *stream, void *buffer, size_t size, Scope *, GError **)
{
    LoopbackStream *loopback = (LoopbackStream *)stream;
    size = MIN(MIN(size, loopback->max_read_bytes), loopback->bytes->len - loopback->offset);
    memcpy(buffer, loopback->bytes->str + loopback->offset, size);
    loopback->offset += size;
    return (ssize_t)size;
}

static bool loopback_write(Stream *stream, const void *data, size_t length, Scope *, GError **)
{
    LoopbackStream *loopback = (LoopbackStream *)stream;
    g_string_append_len(loopback->bytes, data, (gssize)length);
    loopback->write_count++;
    return true;
}

static LoopbackStream *loopback_new(const char *bytes, size_t length, size_t max_read_bytes)
{
    static const StreamClass class = {.read = loopback_read, .write = loopback_write};
    LoopbackStream *loopback = g_new0(LoopbackStream, 1);
    loopback->stream.class = &class;
    loopback->bytes = g_string_new_len(bytes, (gssize)length);
    loopback->max_read_bytes = max_read_bytes;
    loopback->reader.stream = &loopback->stream;
    return loopback;
}

static void loopback_free(LoopbackStream *loopback)
{
    g_string_free(loopback->bytes, true);
    g_free(loopback);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LoopbackStream, loopback_free)

static const char sample[] = "\6\0\1\0\4\3\2\1\2\0\0\0\3\0\0\0{}a\0b";

static void test_small_message_uses_one_write(void)
{
    g_autoptr(LoopbackStream) loopback = loopback_new("", 0, 1);
    g_auto(Message) message = {.type = MESSAGE_REQUEST,
                               .tag = 1,
                               .id = 0x01020304,
                               .head = json_object(),
                               .body = g_bytes_new("a\0b", 3)};
    g_assert_true(message_write(&loopback->stream, &message, nullptr, nullptr));
    g_assert_cmpmem(loopback->bytes->str, loopback->bytes->len, sample, sizeof sample - 1);
    g_assert_cmpuint(loopback->write_count, ==, 1);
}

static void assert_round_trip(size_t body_bytes, size_t max_read_bytes)
{
    g_autoptr(LoopbackStream) loopback = loopback_new("", 0, max_read_bytes);
    guint8 *body = g_malloc(body_bytes);
    for (size_t i = 0; i < body_bytes; i++)
        body[i] = (guint8)(i % 251);
    g_auto(Message) sent = {.type = MESSAGE_DONE,
                            .tag = 2,
                            .id = 7,
                            .head = json_pack("[s]", "é"),
                            .body = g_bytes_new_take(body, body_bytes)};
    for (int i = 0; i < 2; i++)
        g_assert_true(message_write(&loopback->stream, &sent, nullptr, nullptr));

    for (int i = 0; i < 2; i++) {
        g_auto(Message) received = {};
        g_assert_true(message_read(&loopback->reader, &received, nullptr, nullptr));
        g_assert_true(received.type == sent.type && received.tag == sent.tag &&
                      received.id == sent.id);
        g_assert_true(json_equal(received.head, sent.head) &&
                      g_bytes_equal(received.body, sent.body));
    }
}

static void test_round_trip_with_any_read_size(void)
{
    static const size_t body_sizes[] = {0, 1, 65535, 65536, 65537, 300000};
    static const size_t read_sizes[] = {1, 17, 65536, SIZE_MAX};
    for (size_t i = 0; i < G_N_ELEMENTS(body_sizes); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(read_sizes); j++)
            assert_round_trip(body_sizes[i], read_sizes[j]);
    }
}

static void assert_read_error(const char *bytes, size_t length, ErrorCode code)
{
    g_autoptr(LoopbackStream) loopback = loopback_new(bytes, length, SIZE_MAX);
    g_auto(Message) message = {};
    g_autoptr(GError) error = nullptr;
    g_assert_false(message_read(&loopback->reader, &message, nullptr, &error));
    g_assert_error(error, SANDPIT_ERROR, (int)code);
}

static void test_truncated_message_is_error_lost(void)
{
    for (size_t length = 0; length < sizeof sample - 1; length++)
        assert_read_error(sample, length, ERROR_LOST);
}

static void test_sizes_are_checked_before_payload_is_read(void)
{
    assert_read_error("\5\0\0\0\0\0\0\0\1\0\0\0\0\0\0\2", 16, ERROR_LIMIT);
    assert_read_error("\5\0\0\0\0\0\0\0\1\0\0\0\xff\xff\xff\xff", 16, ERROR_LIMIT);
}

static void test_head_must_be_json(void)
{
    assert_read_error("\6\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0{", 17, ERROR_INVALID);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/message/small-message-uses-one-write", test_small_message_uses_one_write);
    g_test_add_func("/message/round-trip-with-any-read-size", test_round_trip_with_any_read_size);
    g_test_add_func("/message/truncated-message-is-error-lost",
                    test_truncated_message_is_error_lost);
    g_test_add_func("/message/sizes-are-checked-before-payload-is-read",
                    test_sizes_are_checked_before_payload_is_read);
    g_test_add_func("/message/head-must-be-json", test_head_must_be_json);
    return g_test_run();
}
