/* Records (wire/frame.h) over a stream. One fiber may send while another receives. */
#pragma once

#include "io/mux.h"

typedef struct {
    Stream *stream;
    Semaphore send_lock;
    Frame last;
    bool is_pushed_back;
    FrameParser parser;
} RecordStream;

/* Takes ownership of `stream`. */
RecordStream *records_new(Stream *stream);
void records_free(RecordStream *records);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(RecordStream, records_free)

/* A `length` above FRAME_MAX_PAYLOAD is ERROR_LIMIT. */
bool fiber_fn records_send(RecordStream *records, uint8_t type, uint32_t number,
                           const void *payload, size_t length, Scope *scope, GError **error);

/* Splits `bytes` into as many records as needed. */
bool fiber_fn records_send_bytes(RecordStream *records, uint8_t type, const void *bytes,
                                 size_t length, Scope *scope, GError **error);

/* Sends one record per string. `texts` is nullptr-terminated, or nullptr. */
bool fiber_fn records_send_strings(RecordStream *records, uint8_t type, const char *const *texts,
                                   Scope *scope, GError **error);

/*
 * Returns the next record, which is valid until the next call. End of stream is ERROR_LOST. A
 * timeout loses no input.
 */
const Frame *fiber_fn records_receive(RecordStream *records, Scope *scope, GError **error);

/* Makes the next records_receive() return the last record again. */
static inline void records_push_back(RecordStream *records)
{
    records->is_pushed_back = true;
}

/* Converts a RECORD_ERROR to `error`, and returns false. */
bool record_set_error(const Frame *record, GError **error);
