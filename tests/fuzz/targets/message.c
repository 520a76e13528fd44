/* Worker messages: every message that is read can be written and read again, with any chunking. */
#include "../lib/target.h"

#include "isolate/message.h"

static size_t count_values(json_t *value)
{
    const char *key;
    size_t i, count = value != nullptr;
    json_t *child;
    json_object_foreach (value, key, child)
        count += count_values(child);
    json_array_foreach (value, i, child)
        count += count_values(child);
    return count;
}

/* Writes each message in `input` to `out`, and returns the code of the error that stops reading. */
static int fiber_fn copy_messages(Input input, uint8_t split_seed, GString *out)
{
    g_autoptr(Stream) stream = input_stream_new(input, split_seed, out);
    g_autofree MessageReader *reader = g_new(MessageReader, 1);
    reader->stream = stream;
    reader->start = reader->end = 0;
    for (;;) {
        g_auto(Message) message = {};
        g_autoptr(GError) error = nullptr;
        if (!message_read(reader, &message, nullptr, &error))
            return error->code;
        g_autofree char *head = json_print(message.head);
        g_assert_cmpuint(message.size, <=, input.length);
        g_assert_cmpuint(count_values(message.head), <=, json_count_values(head, strlen(head)));
        g_assert_true(message_write(stream, &message, nullptr, nullptr));
    }
}

static void fiber_fn check_input(Input input)
{
    uint8_t split_seed = input_read_byte(&input);
    g_autoptr(GString) unsplit = g_string_new(nullptr), split = g_string_new(nullptr),
                       recopied = g_string_new(nullptr);
    g_assert_cmpint(copy_messages(input, 0, unsplit), ==, copy_messages(input, split_seed, split));
    g_assert_true(g_string_equal(unsplit, split));
    g_assert_cmpint(copy_messages(input_from_string(unsplit), 0, recopied), ==, ERROR_LOST);
    g_assert_cmpuint(recopied->len, <=, unsplit->len);
}

static const Input seeds[] = {
    INPUT("\1\5\0\1\0\0\0\0\0\0\0\0\0\3\0\0\0log\10\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"),
    INPUT("\2\6\0\0\0\1\0\0\0\33\0\0\0\1\0\0\0{\"a\":[1.5,\"\\ud83d,\",-0,{}]}b"),
    {},
};

const Target target_message = {
    .name = "message",
    .sources = "isolate/message",
    .check = check_input,
    .seeds = seeds,
    .dictionary = "\\ud83d \\u0000 [] {} \\\" 1e400 99999999999999999999",
};
