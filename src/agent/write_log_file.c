/* Each reader holds a shared lock, and the last one to close deletes the file. */
#include "agent/write_log_file.h"

#include "fs/alloc.h"
#include "wire/write_log.h"

#include <fcntl.h>
#include <sys/file.h>

/* Fails if the last reader is deleting the file at the same time. */
static bool lock_and_seek_to_end(int fd)
{
    if (flock(fd, LOCK_SH | LOCK_NB) != 0)
        return false;
    struct stat info;
    if (fstat(fd, &info) != 0 || info.st_nlink == 0)
        return false;
    return lseek(fd, 0, SEEK_END) >= 0;
}

int write_log_open(void)
{
    constexpr int MAX_ATTEMPTS = 10;
    constexpr useconds_t RETRY_US = 100;
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++, usleep(RETRY_US)) {
        int fd = open(WRITE_LOG_PATH, O_RDONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644);
        if (fd >= 0 && lock_and_seek_to_end(fd))
            return fd;
        close_fd(&fd);
    }
    return -1;
}

bool write_log_pack(int fd, Tar *tar)
{
    struct stat info;
    off_t start = lseek(fd, 0, SEEK_CUR);
    if (fstat(fd, &info) != 0 || info.st_nlink == 0 || info.st_size < start ||
        info.st_size >= MAX_WRITE_LOG_BYTES)
        return true;
    auto_free char *records = xalloc((size_t)(info.st_size - start) + 1);
    ssize_t length = read(fd, records, (size_t)(info.st_size - start));
    if (length < 0)
        return true;
    const TarEntry entry = {.name = WRITE_LOG_ENTRY, .mode = S_IFREG, .size = (uint64_t)length};
    return tar_add(tar, &entry, records);
}

void write_log_close(int fd)
{
    if (flock(fd, LOCK_EX | LOCK_NB) == 0)
        unlink(WRITE_LOG_PATH);
    close_fd(&fd);
}
