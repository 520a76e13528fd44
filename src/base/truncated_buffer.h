/* A buffer that keeps the head and tail of arbitrarily long output in bounded memory. */
#pragma once

#include <glib.h>
#include <stdint.h>

typedef struct {
    GString *data; /* the head, followed by the most recent bytes */
    size_t max_bytes;
    uint64_t total_bytes;
} TruncatedBuffer;

void truncated_buffer_init(TruncatedBuffer *buffer, size_t max_bytes);
void truncated_buffer_clear(TruncatedBuffer *buffer);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TruncatedBuffer, truncated_buffer_clear)

void truncated_buffer_append(TruncatedBuffer *buffer, const char *bytes, size_t length);

static inline bool truncated_buffer_is_truncated(const TruncatedBuffer *buffer)
{
    return buffer->total_bytes > buffer->max_bytes;
}

/*
 * Appends the contents to `out` as valid UTF-8. If they are truncated, a line between the head and
 * the tail gives the omitted and total byte counts, followed by `notice` unless it is nullptr.
 */
void truncated_buffer_format(const TruncatedBuffer *buffer, const char *notice, GString *out);
