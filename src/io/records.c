#include "io/records.h"

#include <errno.h>
#include <string.h>

RecordStream *records_new(Stream *stream)
{
    /* Initialized by field, so that the pages of the parser's buffer stay untouched. */
    RecordStream *records = g_new(RecordStream, 1);
    records->stream = stream;
    records->send_lock = (Semaphore){};
    records->is_pushed_back = false;
    frame_parser_init(&records->parser);
    return records;
}

void records_free(RecordStream *records)
{
    stream_free(records->stream);
    g_free(records);
}

bool fiber_fn records_send(RecordStream *records, uint8_t type, uint32_t number,
                           const void *payload, size_t length, Scope *scope, GError **error)
{
    if (length > FRAME_MAX_PAYLOAD)
        return fail(error, ERROR_LIMIT, "an argument of %zu bytes is over the limit of %d", length,
                    FRAME_MAX_PAYLOAD);
    char header[FRAME_HEADER_BYTES];
    frame_write_header(&(Frame){.type = type, .number = number, .length = (uint32_t)length},
                       header);
    g_autoptr(SemaphoreGuard) lock = semaphore_acquire(&records->send_lock, scope, error);
    if (!lock)
        return false;
    if (!stream_write(records->stream, header, sizeof header, scope, error))
        return false;
    return stream_write(records->stream, payload, length, scope, error);
}

bool fiber_fn records_send_bytes(RecordStream *records, uint8_t type, const void *bytes,
                                 size_t length, Scope *scope, GError **error)
{
    for (size_t offset = 0; offset < length; offset += FRAME_MAX_PAYLOAD) {
        if (!records_send(records, type, 0, (const char *)bytes + offset,
                          MIN(length - offset, FRAME_MAX_PAYLOAD), scope, error))
            return false;
    }
    return true;
}

bool fiber_fn records_send_strings(RecordStream *records, uint8_t type, const char *const *texts,
                                   Scope *scope, GError **error)
{
    for (; texts && *texts; texts++) {
        if (!records_send(records, type, 0, *texts, strlen(*texts), scope, error))
            return false;
    }
    return true;
}

const Frame *fiber_fn records_receive(RecordStream *records, Scope *scope, GError **error)
{
    if (records->is_pushed_back) {
        records->is_pushed_back = false;
        return &records->last;
    }
    ParseResult result;
    while ((result = frame_parser_next(&records->parser, &records->last)) == PARSE_NEED_MORE) {
        size_t size;
        char *space = frame_parser_get_space(&records->parser, &size);
        ssize_t count = stream_read(records->stream, space, size, scope, error);
        if (count == 0)
            error_set(error, ERROR_LOST, "the process that served this call was killed");
        if (count <= 0)
            return nullptr;
        records->parser.end += (size_t)count;
    }
    if (result != PARSE_FRAME)
        return fail_null(error, ERROR_LOST, "protocol error: the peer sent an oversized record");
    return &records->last;
}

bool record_set_error(const Frame *record, GError **error)
{
    constexpr uint32_t MAX_MESSAGE_BYTES = 8192;
    ErrorCode code = record->number == ENOENT       ? ERROR_NOT_FOUND
                     : record->number == EADDRINUSE ? ERROR_CONFLICT
                     : record->number == EFBIG      ? ERROR_LIMIT
                                                    : ERROR_FAILED;
    return fail(error, code, "%.*s", (int)MIN(record->length, MAX_MESSAGE_BYTES), record->payload);
}
