#include "fs/conflict.h"

#include "fs/alloc.h"
#include "fs/clock.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <string.h>

#define CONFLICT_MARKER ".conflict-"

constexpr size_t ID_DIGITS = 16; /* of make_unique_name() */
constexpr size_t SUFFIX_BYTES = sizeof CONFLICT_MARKER - 1 + ID_DIGITS;
constexpr int READ_FLAGS = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC;

char *conflict_make_path(const char *path)
{
    const char *name = basename(path);
    size_t length = strnlen(name, NAME_MAX - SUFFIX_BYTES);
    while (length > 0 && (name[length] & 0xc0) == 0x80) /* a UTF-8 continuation byte */
        length--;
    auto_free char *prefix = xformat("%.*s" CONFLICT_MARKER, (int)(name + length - path), path);
    return make_unique_name(prefix);
}

bool conflict_is_copy(const char *path)
{
    size_t length = strlen(path);
    if (length < SUFFIX_BYTES)
        return false;
    return strncmp(path + length - SUFFIX_BYTES, CONFLICT_MARKER, strlen(CONFLICT_MARKER)) == 0 &&
           strspn(path + length - ID_DIGITS, "0123456789abcdef") == ID_DIGITS;
}

bool file_is_same_version(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           timespec_to_ns(a->st_mtim) == timespec_to_ns(b->st_mtim);
}

bool file_has_same_content(int parent_fd, const char *name, const char *other_name)
{
    constexpr size_t CHUNK_BYTES = 64 * 1024;
    auto_close int fd = openat(parent_fd, name, READ_FLAGS);
    auto_close int other_fd = openat(parent_fd, other_name, READ_FLAGS);
    struct stat info, other_info;
    if (fd < 0 || other_fd < 0 || fstat(fd, &info) != 0 || fstat(other_fd, &other_info) != 0)
        return false;
    if (!S_ISREG(info.st_mode) || !S_ISREG(other_info.st_mode) ||
        info.st_size != other_info.st_size)
        return false;
    auto_free char *chunks = xrealloc(nullptr, 2 * CHUNK_BYTES);
    for (;;) {
        ssize_t count = read(fd, chunks, CHUNK_BYTES);
        if (count < 0 || read(other_fd, chunks + CHUNK_BYTES, CHUNK_BYTES) != count)
            return false;
        if (count == 0)
            return true;
        if (memcmp(chunks, chunks + CHUNK_BYTES, (size_t)count) != 0)
            return false;
    }
}

bool file_is_open_for_writing(int parent_fd, const char *name)
{
    auto_close int fd = openat(parent_fd, name, READ_FLAGS);
    /* An open() before the close below signals the lease holder. SIGURG is ignored by default. */
    if (fd < 0 || fcntl(fd, F_SETSIG, SIGURG) != 0)
        return false;
    return fcntl(fd, F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
}
