#include "wire/frame.h"

#include <string.h>

/* A header is two 32-bit words: the number, then the type above a length of this many bits. */
constexpr int LENGTH_BITS = 24;

void frame_write_header(const Frame *frame, char header[FRAME_HEADER_BYTES])
{
    const uint32_t words[] = {frame->number, (uint32_t)frame->type << LENGTH_BITS | frame->length};
    memcpy(header, words, sizeof words);
}

bool frame_read_struct(const Frame *frame, void *out, size_t size)
{
    if (frame->length != size)
        return false;
    memcpy(out, frame->payload, size);
    return true;
}

ParseResult frame_parser_next(FrameParser *parser, Frame *frame)
{
    size_t available = parser->end - parser->start;
    if (available < FRAME_HEADER_BYTES)
        return PARSE_NEED_MORE;

    uint32_t words[2];
    memcpy(words, parser->bytes + parser->start, sizeof words);
    *frame = (Frame){
        .type = (uint8_t)(words[1] >> LENGTH_BITS),
        .number = words[0],
        .length = words[1] & ((1U << LENGTH_BITS) - 1),
        .payload = parser->bytes + parser->start + FRAME_HEADER_BYTES,
    };
    if (frame->length > FRAME_MAX_PAYLOAD)
        return PARSE_INVALID;
    if (available < FRAME_HEADER_BYTES + frame->length)
        return PARSE_NEED_MORE;
    parser->start += FRAME_HEADER_BYTES + frame->length;
    return PARSE_FRAME;
}

char *frame_parser_get_space(FrameParser *parser, size_t *size)
{
    if (parser->start == parser->end || parser->start > FRAME_MAX_BYTES) {
        parser->end -= parser->start;
        memmove(parser->bytes, parser->bytes + parser->start, parser->end);
        parser->start = 0;
    }
    *size = sizeof parser->bytes - parser->end;
    return parser->bytes + parser->end;
}

FrameParser *frame_parser_init(FrameParser *parser)
{
    parser->start = parser->end = 0;
    return parser;
}
