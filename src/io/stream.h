/*
 * A bidirectional byte stream: a socket, a pipe, or one stream of a channel. One fiber may read
 * while another writes. Free a stream only when no read or write is in progress.
 */
#pragma once

#include "io/scope.h"

typedef struct Stream Stream;

typedef struct {
    ssize_t fiber_fn (*read)(Stream *, void *buffer, size_t size, Scope *, GError **);
    bool fiber_fn (*write)(Stream *, const void *data, size_t length, Scope *, GError **);
    void (*shutdown)(Stream *);
    void (*free)(Stream *);
} StreamClass;

struct Stream {
    const StreamClass *class;
};

/* Reads at least one byte. Returns 0 at end of stream, and -1 on error. */
static inline ssize_t fiber_fn stream_read(Stream *stream, void *buffer, size_t size, Scope *scope,
                                           GError **error)
{
    return stream->class->read(stream, buffer, size, scope, error);
}

/* Writes all of `data`. */
static inline bool fiber_fn stream_write(Stream *stream, const void *data, size_t length,
                                         Scope *scope, GError **error)
{
    return stream->class->write(stream, data, length, scope, error);
}

/* Closes the write side. The peer reads end of stream. */
static inline void stream_shutdown(Stream *stream)
{
    stream->class->shutdown(stream);
}

static inline void stream_free(Stream *stream)
{
    stream->class->free(stream);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stream, stream_free)

/* End of stream before `size` bytes is ERROR_LOST. */
bool fiber_fn stream_read_exactly(Stream *stream, void *buffer, size_t size, Scope *scope,
                                  GError **error);

/*
 * Appends to `out` until end of stream. Fails with ERROR_LIMIT if `out` would exceed `max_bytes`.
 */
bool fiber_fn stream_read_all(Stream *stream, GString *out, size_t max_bytes, Scope *scope,
                              GError **error);

/* Copies in both directions until both have ended or either fails. */
void fiber_fn stream_splice(Stream *a, Stream *b, Scope *scope);

/* Reads a stream line by line. */
typedef struct {
    Stream *stream;
    size_t max_bytes; /* per line */

    /* private */
    char *buffer;
    size_t start, end;
} LineReader;

/*
 * Returns the next line without its LF or CRLF. At end of stream, returns nullptr and sets no
 * error. A line above `max_bytes` is skipped with ERROR_LIMIT, and reading can continue.
 */
GString *fiber_fn line_reader_read_line(LineReader *reader, Scope *scope, GError **error);

void line_reader_clear(LineReader *reader);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(LineReader, line_reader_clear)
