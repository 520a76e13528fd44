#include "fs/alloc.h"
#include "fs/tar_private.h"

#include <stdlib.h>
#include <string.h>

const char *tar_get_error(const Tar *tar, int *error_number)
{
    if (error_number)
        *error_number = tar->error_number;
    return tar->error;
}

static bool keep_first_error(Tar *tar, int error_number, char *message)
{
    if (tar->error) {
        free(message);
    } else {
        tar->error_number = error_number;
        tar->error = message;
    }
    return false;
}

bool tar_fail(Tar *tar, const char *verb, const char *path)
{
    int error_number = errno;
    return keep_first_error(tar, error_number,
                            xformat("cannot %s %s: %s", verb, path, strerror(error_number)));
}

bool tar_fail_with_message(Tar *tar, char *message)
{
    return keep_first_error(tar, EPERM, message);
}

bool tar_check_status(Tar *tar, long status)
{
    /*
     * EILSEQ means that a name is not in the locale's encoding, and its bytes are kept. Any other
     * warning means that part of a header was ignored, possibly the entry's real name or size.
     */
    if (status >= 0 || (status == ARCHIVE_WARN && archive_errno(tar->archive) == EILSEQ))
        return true;
    tar->has_stream_error = true;
    const char *reason = archive_error_string(tar->archive) ?: "unexpected end of data";
    return keep_first_error(tar, EIO, xformat("tar transfer failed: %s", reason));
}

uint64_t tar_get_content_bytes(const Tar *tar)
{
    return tar->content_bytes;
}

void tar_free(Tar *tar)
{
    tar->sink = nullptr; /* archive_free() would pad an unfinished archive to look complete */
    archive_free(tar->archive);
    archive_entry_free(tar->entry);
    free(tar->chunk);
    free(tar->error);
    free(tar);
}

bool tar_buffer_append(void *context, const void *bytes, size_t length)
{
    TarBuffer *buffer = context;
    buffer->bytes = xrealloc(buffer->bytes, buffer->length + length);
    memcpy(buffer->bytes + buffer->length, bytes, length);
    buffer->length += length;
    return true;
}

ssize_t tar_buffer_read(void *context, const void **bytes)
{
    TarBuffer *buffer = context;
    ssize_t length = (ssize_t)buffer->length;
    *bytes = buffer->bytes;
    buffer->length = 0;
    return length;
}
