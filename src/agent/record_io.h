/* Blocking frame I/O: on the channel, and on a stream in the child process that serves it. */
#pragma once

#include "wire/protocol.h"

bool frame_send(int fd, uint8_t type, uint32_t number, const void *payload, size_t length);

/* Reads once from `fd` into `parser`. Returns false at end of file or on error. */
[[nodiscard]] bool frame_read_input(int fd, FrameParser *parser);

/* The descriptor and the parser of the stream in the child process that serves it. */
constexpr int STREAM_FD = 0;
extern FrameParser stream_parser;

bool record_send(uint8_t type, uint32_t number, const void *payload, size_t length);

/* Sends RECORD_ERROR, and returns false. */
bool record_send_error(int error_number, const char *message);

/* Like record_send_error(), with the message "cannot VERB OBJECT: " and the text of errno. */
bool record_send_errno(const char *verb, const char *object);

/* `record->payload` is valid until the next call. Returns false at the end of the stream. */
[[nodiscard]] bool record_receive(Frame *record);
