/* Streams over file descriptors. */
#pragma once

#include "io/stream.h"

/* Takes ownership of `fd`, and makes it non-blocking until the stream is freed. */
Stream *fd_stream_new(int fd);

/* `stream` must come from fd_stream_new(). `event` is UV_READABLE or UV_WRITABLE. */
int fd_stream_get_fd(const Stream *stream);
bool fiber_fn fd_stream_wait(Stream *stream, int event, Scope *scope, GError **error);
