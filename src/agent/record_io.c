#include "agent/record_io.h"

#include "fs/alloc.h"

#include <string.h>
#include <sys/param.h>
#include <sys/uio.h>

FrameParser stream_parser;

bool frame_send(int fd, uint8_t type, uint32_t number, const void *payload, size_t length)
{
    char header[FRAME_HEADER_BYTES];
    frame_write_header(&(Frame){.type = type, .number = number, .length = (uint32_t)length},
                       header);
    struct iovec buffers[] = {{.iov_base = header, .iov_len = sizeof header},
                              {.iov_base = (void *)payload, .iov_len = length}};
    while (buffers[0].iov_len + buffers[1].iov_len > 0) {
        ssize_t written = writev(fd, buffers, 2);
        if (written < 0 && errno != EINTR)
            return false;
        for (int i = 0; i < 2 && written > 0; i++) {
            size_t consumed = MIN((size_t)written, buffers[i].iov_len);
            buffers[i].iov_base = (char *)buffers[i].iov_base + consumed;
            buffers[i].iov_len -= consumed;
            written -= (ssize_t)consumed;
        }
    }
    return true;
}

bool frame_read_input(int fd, FrameParser *parser)
{
    size_t size;
    char *space = frame_parser_get_space(parser, &size);
    ssize_t count = TEMP_FAILURE_RETRY(read(fd, space, size));
    parser->end += (size_t)MAX(count, 0);
    return count > 0;
}

bool record_send(uint8_t type, uint32_t number, const void *payload, size_t length)
{
    return frame_send(STREAM_FD, type, number, payload, length);
}

bool record_send_error(int error_number, const char *message)
{
    record_send(RECORD_ERROR, (uint32_t)error_number, message, strnlen(message, FRAME_MAX_PAYLOAD));
    return false;
}

bool record_send_errno(const char *verb, const char *object)
{
    int error_number = errno;
    auto_free char *message =
        xformat("cannot %s %.1000s: %s", verb, object, strerror(error_number));
    return record_send_error(error_number, message);
}

bool record_receive(Frame *record)
{
    ParseResult result;
    while ((result = frame_parser_next(&stream_parser, record)) == PARSE_NEED_MORE) {
        if (!frame_read_input(STREAM_FD, &stream_parser))
            return false;
    }
    return result == PARSE_FRAME;
}
