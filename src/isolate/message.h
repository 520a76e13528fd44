/*
 * The protocol between the manager and a worker. images/isolate/frames.js implements the other end.
 *
 * A message is a 16-byte little-endian header (u16 type, u16 tag, u32 id, u32 head size, u32 body
 * size), followed by a JSON head and a raw body. Either may be empty.
 */
#pragma once

#include "base/json.h"
#include "base/units.h"
#include "io/stream.h"

/* The maximum combined size of the head and body of a message from a worker. */
constexpr size_t MESSAGE_MAX_BYTES = 32 * MiB;

typedef enum : uint16_t {
    /* To the worker. */
    MESSAGE_SETUP = 1, /* configures subsequent runs; answered by READY */
    MESSAGE_RUN,       /* tag: IsolateLanguage; head: the input; body: the code */
    MESSAGE_REPLY,     /* one for each REQUEST; tag 1 is a failure, with head {name, message} */

    /* From the worker. */
    MESSAGE_READY,
    MESSAGE_LOG,     /* tag: IsolateLevel; body: the text */
    MESSAGE_REQUEST, /* head: {method, params} */
    MESSAGE_CANCEL,  /* cancels the REQUEST with the same id */
    MESSAGE_DONE,    /* tag: how the script ended */
    MESSAGE_WAITING, /* the script is idle after processing `id` replies */
} MessageType;

typedef struct {
    uint16_t type;
    uint16_t tag;
    uint32_t id;
    json_t *head; /* or nullptr */
    GBytes *body; /* may be nullptr in an outgoing message */
    size_t size;  /* of the head and body; set only in a received message */
} Message;

void message_clear(Message *message);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Message, message_clear)

/* Set `stream`, and zero `start` and `end`. */
typedef struct {
    Stream *stream;
    size_t start, end;
    char buffer[64 * KiB];
} MessageReader;

/*
 * An oversized message is ERROR_LIMIT, a head that is not JSON is ERROR_INVALID, and the end of the
 * stream is ERROR_LOST. After any error, `reader` is no longer at a message boundary.
 */
bool fiber_fn message_read(MessageReader *reader, Message *message, Scope *scope, GError **error);

bool fiber_fn message_write(Stream *stream, const Message *message, Scope *scope, GError **error);
