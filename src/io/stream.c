#include "io/stream.h"

#include "base/units.h"

#include <string.h>

constexpr size_t CHUNK_BYTES = 128 * KiB;

bool fiber_fn stream_read_exactly(Stream *stream, void *buffer, size_t size, Scope *scope,
                                  GError **error)
{
    for (size_t offset = 0; offset < size;) {
        ssize_t count = stream_read(stream, (char *)buffer + offset, size - offset, scope, error);
        if (count < 0)
            return false;
        if (count == 0)
            return fail(error, ERROR_LOST, "the connection closed");
        offset += (size_t)count;
    }
    return true;
}

bool fiber_fn stream_read_all(Stream *stream, GString *out, size_t max_bytes, Scope *scope,
                              GError **error)
{
    g_autofree char *chunk = g_malloc(CHUNK_BYTES);
    ssize_t count;
    while ((count = stream_read(stream, chunk, CHUNK_BYTES, scope, error)) > 0) {
        if (out->len + (size_t)count > max_bytes)
            return fail(error, ERROR_LIMIT, "received more than %zu bytes", max_bytes);
        g_string_append_len(out, chunk, count);
    }
    return count == 0;
}

typedef struct {
    Stream *from, *to;
    Scope *scope;
    unsigned *active_count; /* directions that are still copying */
} Pump;

static void fiber_fn run_pump(void *data)
{
    constexpr int64_t REPLY_GRACE_MS = 5000;
    const Pump *self = data;
    g_autofree char *chunk = g_malloc(CHUNK_BYTES);
    ssize_t count;
    while ((count = stream_read(self->from, chunk, CHUNK_BYTES, self->scope, nullptr)) > 0) {
        if (!stream_write(self->to, chunk, (size_t)count, self->scope, nullptr))
            break;
    }
    if (count == 0)
        stream_shutdown(self->to);
    --*self->active_count;

    /* After a failed write, a reply from that peer may still be in transit. */
    if (count > 0 && *self->active_count)
        scope_sleep(self->scope, REPLY_GRACE_MS, nullptr);
    if (count != 0 || !*self->active_count)
        scope_cancel(self->scope);
}

void fiber_fn stream_splice(Stream *a, Stream *b, Scope *scope)
{
    g_auto(FiberGroup) pumps;
    fiber_group_init(&pumps, scope);
    unsigned active_count = 2;
    Pump forward = {.from = a, .to = b, .scope = &pumps.scope, .active_count = &active_count};
    Pump backward = {.from = b, .to = a, .scope = &pumps.scope, .active_count = &active_count};
    fiber_group_spawn(&pumps, run_pump, &backward);
    run_pump(&forward);
    fiber_group_wait(&pumps);
}

GString *fiber_fn line_reader_read_line(LineReader *reader, Scope *scope, GError **error)
{
    if (!reader->buffer)
        reader->buffer = g_malloc(CHUNK_BYTES);

    g_autoptr(GString) line = g_string_new(nullptr);
    size_t length = 0;
    for (const char *newline = nullptr; !newline;) {
        if (reader->start == reader->end) {
            ssize_t count = stream_read(reader->stream, reader->buffer, CHUNK_BYTES, scope, error);
            if (count < 0 || (count == 0 && length == 0))
                return nullptr;
            if (count == 0)
                break;
            reader->start = 0;
            reader->end = (size_t)count;
        }
        const char *segment = reader->buffer + reader->start;
        newline = memchr(segment, '\n', reader->end - reader->start);
        size_t segment_length = newline ? (size_t)(newline - segment) : reader->end - reader->start;
        reader->start += segment_length + (newline != nullptr);
        length += segment_length;
        if (length <= reader->max_bytes)
            g_string_append_len(line, segment, (gssize)segment_length);
    }

    if (length > reader->max_bytes)
        return fail_null(error, ERROR_LIMIT, "a line of %zu bytes is over the limit of %zu", length,
                         reader->max_bytes);
    if (length && line->str[length - 1] == '\r')
        g_string_truncate(line, length - 1);
    return g_steal_pointer(&line);
}

void line_reader_clear(LineReader *reader)
{
    g_clear_pointer(&reader->buffer, g_free);
}
