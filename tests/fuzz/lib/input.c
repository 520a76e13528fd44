#include "target.h"

Input input_read_bytes(Input *input, size_t length)
{
    Input prefix = {.bytes = input->bytes, .length = MIN(length, input->length)};
    input->bytes += prefix.length;
    input->length -= prefix.length;
    return prefix;
}

uint8_t input_read_byte(Input *input)
{
    return input->length ? (uint8_t)*input_read_bytes(input, 1).bytes : 0;
}

char *input_read_line(Input *input)
{
    const char *end = memchr(input->bytes, '\n', input->length);
    Input line = input_read_bytes(input, end ? (size_t)(end - input->bytes) : input->length);
    input_read_byte(input);
    return g_strndup(line.bytes, line.length);
}

bool input_read_frame(Input *input, Frame *frame)
{
    uint32_t words[2];
    if (input->length < sizeof words)
        return false;
    memcpy(words, input->bytes, sizeof words);
    *frame = (Frame){.type = words[1] >> 24,
                     .number = words[0],
                     .length = words[1] & 0xffffff,
                     .payload = input->bytes + sizeof words};
    if (frame->length <= FRAME_MAX_PAYLOAD && frame->length > input->length - sizeof words)
        return false;
    input_read_bytes(input, sizeof words + frame->length);
    return true;
}

Input input_read_chunk(Input *input, uint8_t *split_seed, size_t max_length)
{
    if (*split_seed == 0)
        return input_read_bytes(input, max_length);
    *split_seed = (uint8_t)(*split_seed * 19 % 257 % 255 + 1);
    return input_read_bytes(input, MIN(max_length, *split_seed % 16 + 1U));
}

typedef struct {
    Stream stream;
    Input remaining;
    uint8_t split_seed;
    GString *written;
} InputStream;

static ssize_t fiber_fn read_chunk(Stream *stream, void *buffer, size_t size, Scope *, GError **)
{
    InputStream *self = (InputStream *)stream;
    Input chunk = input_read_chunk(&self->remaining, &self->split_seed, size);
    memcpy(buffer, chunk.bytes, chunk.length);
    return (ssize_t)chunk.length;
}

static bool fiber_fn record_write(Stream *stream, const void *data, size_t length, Scope *,
                                  GError **)
{
    InputStream *self = (InputStream *)stream;
    if (self->written)
        g_string_append_len(self->written, data, (gssize)length);
    return true;
}

static void ignore_shutdown(Stream *)
{
}

static void free_stream(Stream *stream)
{
    g_free(stream);
}

Stream *input_stream_new(Input input, uint8_t split_seed, GString *written)
{
    static const StreamClass class = {.read = read_chunk,
                                      .write = record_write,
                                      .shutdown = ignore_shutdown,
                                      .free = free_stream};
    const InputStream stream = {
        .stream.class = &class, .remaining = input, .split_seed = split_seed, .written = written};
    return g_memdup2(&stream, sizeof stream);
}
