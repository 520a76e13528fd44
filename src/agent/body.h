/* The body of the current request, and of its reply. */
#pragma once

#include "fs/tar.h"

/* A TarSink for the reply and a TarSource for the request. Both ignore their context. */
bool body_write(void *, const void *bytes, size_t length);
ssize_t body_read(void *, const void **bytes);

/* Sends the rest of the file `fd`. Returns false with errno set. */
bool body_write_file(int fd);

/* Declares that the current request has a body for body_read(). */
void body_expect(void);

/* Discards the rest of the request body. Returns false if it was truncated. */
bool body_drain(void);

Tar *body_tar_writer_new(void);
Tar *body_tar_reader_new(void);

/* Frees `tar`. If it has an error, sends RECORD_ERROR and returns false. */
bool body_close_tar(Tar *tar);
