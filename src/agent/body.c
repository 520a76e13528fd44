#include "agent/body.h"

#include "agent/record_io.h"

#include <sys/param.h>
#include <unistd.h>

static bool has_unread_body, is_truncated;

bool body_write(void *, const void *bytes, size_t length)
{
    for (size_t offset = 0; offset < length; offset += FRAME_MAX_PAYLOAD) {
        if (!record_send(RECORD_BODY, 0, (const char *)bytes + offset,
                         MIN(length - offset, FRAME_MAX_PAYLOAD)))
            return false;
    }
    return true;
}

ssize_t body_read(void *, const void **bytes)
{
    if (!has_unread_body)
        return 0;
    Frame record;
    bool is_received = record_receive(&record);
    has_unread_body = is_received && record.type == RECORD_BODY;
    is_truncated = !has_unread_body && !(is_received && record.type == RECORD_END);
    if (!has_unread_body)
        return is_truncated ? -1 : 0;
    *bytes = record.payload;
    return record.length;
}

void body_expect(void)
{
    has_unread_body = true;
}

bool body_drain(void)
{
    for (const void *bytes; has_unread_body;)
        body_read(nullptr, &bytes);
    return !is_truncated;
}

Tar *body_tar_writer_new(void)
{
    return tar_writer_new(body_write, nullptr);
}

Tar *body_tar_reader_new(void)
{
    return tar_reader_new(body_read, nullptr, UINT64_MAX);
}

bool body_close_tar(Tar *tar)
{
    int error_number;
    const char *message = tar_get_error(tar, &error_number);
    bool is_success = !message;
    if (message)
        record_send_error(error_number, message);
    tar_free(tar);
    return is_success;
}

bool body_write_file(int fd)
{
    static char chunk[FRAME_MAX_PAYLOAD];
    ssize_t count;
    while ((count = read(fd, chunk, sizeof chunk)) > 0) {
        if (!body_write(nullptr, chunk, (size_t)count))
            return false;
    }
    return count == 0;
}
