/*
 * A frame is a type, a number and a payload. The channel consists of frames. So does the data on
 * most of its streams (protocol.h), where they are called records.
 *
 * The agent is built with the manager, for the same architecture, so integers and structs are sent
 * in native layout. This module does no I/O.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

constexpr int FRAME_HEADER_BYTES = 8;
constexpr int FRAME_MAX_PAYLOAD = 128 * 1024;
constexpr int FRAME_MAX_BYTES = FRAME_HEADER_BYTES + FRAME_MAX_PAYLOAD;

typedef struct {
    uint8_t type;
    uint32_t number;
    uint32_t length;
    const char *payload;
} Frame;

void frame_write_header(const Frame *frame, char header[FRAME_HEADER_BYTES]);

/* Copies the payload to `out`. Returns false unless it is exactly `size` bytes long. */
bool frame_read_struct(const Frame *frame, void *out, size_t size);

/* An incremental frame parser. A zeroed one is empty. */
typedef struct {
    size_t start, end; /* the unparsed range of `bytes` */
    char bytes[2 * FRAME_MAX_BYTES];
} FrameParser;

typedef enum { PARSE_FRAME, PARSE_NEED_MORE, PARSE_INVALID } ParseResult;

/* Empties `parser` without touching the pages of its buffer, and returns it. */
FrameParser *frame_parser_init(FrameParser *parser);

/* `frame->payload` points into `parser`, and is valid until frame_parser_get_space(). */
[[nodiscard]] ParseResult frame_parser_next(FrameParser *parser, Frame *frame);

/*
 * After PARSE_NEED_MORE, returns a buffer of `*size` bytes for more input. The caller adds the
 * number of bytes that it writes to `parser->end`.
 */
char *frame_parser_get_space(FrameParser *parser, size_t *size);
