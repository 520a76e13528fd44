#include "base/truncated_buffer.h"

#include "base/utf8.h"

#include <inttypes.h>

void truncated_buffer_init(TruncatedBuffer *buffer, size_t max_bytes)
{
    *buffer = (TruncatedBuffer){.data = g_string_new(nullptr), .max_bytes = max_bytes};
}

void truncated_buffer_clear(TruncatedBuffer *buffer)
{
    if (buffer->data)
        g_string_free(g_steal_pointer(&buffer->data), true);
}

void truncated_buffer_append(TruncatedBuffer *buffer, const char *bytes, size_t length)
{
    GString *data = buffer->data;
    buffer->total_bytes += length;
    g_string_append_len(data, bytes, (gssize)length);

    /* Trimming only at twice `max_bytes` keeps the cost of many small appends linear. */
    if (data->len > 2 * buffer->max_bytes)
        g_string_erase(data, (gssize)(buffer->max_bytes / 2),
                       (gssize)(data->len - buffer->max_bytes));
}

void truncated_buffer_format(const TruncatedBuffer *buffer, const char *notice, GString *out)
{
    const GString *data = buffer->data;
    if (!truncated_buffer_is_truncated(buffer)) {
        utf8_append_valid(out, data->str, data->len);
        return;
    }

    size_t head_length = utf8_get_complete_length(data->str, buffer->max_bytes / 2);
    size_t tail_length = buffer->max_bytes / 2;
    for (int i = 0; i < 3 && tail_length && (data->str[data->len - tail_length] & 0xc0) == 0x80;
         i++)
        tail_length--;

    utf8_append_valid(out, data->str, head_length);
    g_string_append_printf(out, "\n[... %" PRIu64 " of %" PRIu64 " bytes omitted%s%s ...]\n",
                           buffer->total_bytes - head_length - tail_length, buffer->total_bytes,
                           notice ? ". " : "", notice ? notice : "");
    utf8_append_valid(out, data->str + data->len - tail_length, tail_length);
}
