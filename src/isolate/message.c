#include "isolate/message.h"

#include "base/units.h"
#include "io/thread_pool.h"

#include <stdckdint.h>
#include <string.h>

/* A body up to this size is copied after the header, so that the message needs only one write. */
constexpr size_t MAX_COALESCED_BYTES = 64 * KiB;

/* The largest legitimate head is the header list of a fetch request. */
constexpr int MAX_HEAD_VALUES = 20'000;

typedef struct {
    uint16_t type, tag;
    uint32_t id, head_bytes, body_bytes;
} MessageHeader;

static_assert(sizeof(MessageHeader) == 16);

void message_clear(Message *message)
{
    g_clear_pointer(&message->head, json_decref);
    g_clear_pointer(&message->body, g_bytes_unref);
}

static bool fiber_fn read_buffered_bytes(MessageReader *reader, void *out, size_t size,
                                         Scope *scope, GError **error)
{
    for (char *next = out; size > 0;) {
        if (reader->start == reader->end) {
            if (size >= sizeof reader->buffer)
                return stream_read_exactly(reader->stream, next, size, scope, error);
            ssize_t count =
                stream_read(reader->stream, reader->buffer, sizeof reader->buffer, scope, error);
            if (count < 0)
                return false;
            if (count == 0)
                return fail(error, ERROR_LOST, "the worker closed its output");
            reader->start = 0;
            reader->end = (size_t)count;
        }
        size_t count = MIN(size, reader->end - reader->start);
        memcpy(next, reader->buffer + reader->start, count);
        reader->start += count;
        next += count;
        size -= count;
    }
    return true;
}

bool fiber_fn message_read(MessageReader *reader, Message *message, Scope *scope, GError **error)
{
    MessageHeader header;
    if (!read_buffered_bytes(reader, &header, sizeof header, scope, error))
        return false;
    size_t head_bytes = GUINT32_FROM_LE(header.head_bytes);
    size_t body_bytes = GUINT32_FROM_LE(header.body_bytes);
    size_t size;
    if (ckd_add(&size, head_bytes, body_bytes) || size > MESSAGE_MAX_BYTES)
        return fail(error, ERROR_LIMIT, "a message exceeds the limit of %zu bytes",
                    MESSAGE_MAX_BYTES);

    g_autofree char *head_text = g_malloc(head_bytes);
    if (!read_buffered_bytes(reader, head_text, head_bytes, scope, error))
        return false;
    g_autofree char *body = g_malloc(body_bytes);
    if (!read_buffered_bytes(reader, body, body_bytes, scope, error))
        return false;

    if (json_count_values(head_text, head_bytes) > MAX_HEAD_VALUES)
        return fail(error, ERROR_INVALID, "a message head exceeds the limit of %d JSON values",
                    MAX_HEAD_VALUES);
    json_t *head = head_bytes ? thread_pool_parse_json(head_text, head_bytes, nullptr) : nullptr;
    if (head_bytes && !head)
        return fail(error, ERROR_INVALID, "a message head is not JSON, or is nested too deeply");

    *message = (Message){
        .type = GUINT16_FROM_LE(header.type),
        .tag = GUINT16_FROM_LE(header.tag),
        .id = GUINT32_FROM_LE(header.id),
        .head = head,
        .body = g_bytes_new_take(g_steal_pointer(&body), body_bytes),
        .size = size,
    };
    return true;
}

bool fiber_fn message_write(Stream *stream, const Message *message, Scope *scope, GError **error)
{
    size_t body_bytes = 0;
    const char *body = message->body ? g_bytes_get_data(message->body, &body_bytes) : nullptr;

    g_autoptr(GString) out = g_string_set_size(g_string_new(nullptr), sizeof(MessageHeader));
    if (message->head)
        thread_pool_append_json(out, message->head);
    MessageHeader header = {
        .type = GUINT16_TO_LE(message->type),
        .tag = GUINT16_TO_LE(message->tag),
        .id = GUINT32_TO_LE(message->id),
        .head_bytes = GUINT32_TO_LE(out->len - sizeof(MessageHeader)),
        .body_bytes = GUINT32_TO_LE(body_bytes),
    };
    memcpy(out->str, &header, sizeof header);

    if (body_bytes <= MAX_COALESCED_BYTES) {
        g_string_append_len(out, body, (gssize)body_bytes);
        return stream_write(stream, out->str, out->len, scope, error);
    }
    if (!stream_write(stream, out->str, out->len, scope, error))
        return false;
    return stream_write(stream, body, body_bytes, scope, error);
}
