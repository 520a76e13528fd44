/* The attach stream returns exactly the stdout payloads, and no write ends in a hex digit. */
#include "../lib/target.h"

#include "docker/attach.h"

static void extract_stdout(Input input, GString *output, bool *has_stderr)
{
    while (input.length >= 8) {
        uint8_t stream_type = (uint8_t)*input_read_bytes(&input, 4).bytes;
        uint32_t length;
        memcpy(&length, input_read_bytes(&input, sizeof length).bytes, sizeof length);
        Input payload = input_read_bytes(&input, GUINT32_FROM_BE(length));
        if (stream_type == 1)
            g_string_append_len(output, payload.bytes, (gssize)payload.length);
        else
            *has_stderr |= payload.length > 0;
    }
}

static void fiber_fn check_attach_stream(Input input)
{
    uint8_t split_seed = input_read_byte(&input);
    size_t size = input_read_byte(&input) + 1U;
    g_autoptr(GString) expected = g_string_new(nullptr);
    bool has_stderr = false;
    extract_stdout(input, expected, &has_stderr);

    g_autoptr(GString) written = g_string_new(nullptr);
    g_autoptr(GBytes) padding = g_bytes_new_static("--", 2);
    g_autoptr(Stream) stream =
        attach_stream_new(input_stream_new(input, split_seed, written), padding);
    g_autoptr(GString) actual = g_string_new(nullptr);
    g_autoptr(GError) error = nullptr;
    g_autofree char *buffer = g_malloc(size);
    ssize_t count;
    while ((count = stream_read(stream, buffer, size, nullptr, &error)) > 0)
        g_string_append_len(actual, buffer, count);

    g_assert_true(g_string_equal(actual, expected));
    g_assert_cmpint(count, ==, has_stderr ? -1 : 0);
    g_assert_true(!has_stderr || (error_is(error, ERROR_LOST) && strlen(error->message) <= 1024));

    g_assert_true(stream_write(stream, input.bytes, input.length, nullptr, nullptr));
    bool needs_padding = input.length && g_ascii_isxdigit(input.bytes[input.length - 1]);
    g_string_append_len(g_string_truncate(expected, 0), input.bytes, (gssize)input.length);
    g_assert_true(g_string_equal(written, g_string_append(expected, needs_padding ? "--" : "")));
}

static const Input seeds[] = {
    INPUT("\0\xff\1\0\0\0\0\0\0\3one\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\3two"),
    INPUT("\7\2\1\0\0\0\0\0\0\3out\2\0\0\0\0\0\0\6oops \n"),
    INPUT("\1\0\2\0\0\0\xff\xff\xff\xffnever ends"),
    {},
};

const Target target_attach = {
    .name = "attach",
    .sources = "docker/attach",
    .check = check_attach_stream,
    .seeds = seeds,
    .dictionary = "\1 \2 \3",
};
