/* A parser for server-sent events. It does no I/O. */
#pragma once

#include "fs/fiber_fn.h"

#include <glib.h>
#include <stdint.h>

typedef struct {
    char *last_id;    /* the id of the last complete event, for resuming; or nullptr */
    int64_t retry_ms; /* the reconnection delay that the server requested; or 0 */

    /* private */
    GString *line;
    GString *data;
    char *id;
    bool is_message;
    bool has_read_first_line; /* only the first line may start with a BOM */
    bool is_after_cr;
} SseParser;

/* Receives the data of each non-empty `message` event. */
typedef void fiber_fn SseHandler(void *user_data, const char *data, size_t size);

void sse_parser_init(SseParser *parser);
void sse_parser_clear(SseParser *parser);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(SseParser, sse_parser_clear)

/* Discards a partially received event. Keeps `last_id` and `retry_ms`. */
void sse_parser_reset(SseParser *parser);

/* Returns false if an event exceeds `max_event_bytes`. */
[[nodiscard]] bool fiber_fn sse_parser_feed(SseParser *parser, const char *bytes, size_t size,
                                            size_t max_event_bytes, SseHandler *handler,
                                            void *user_data);
