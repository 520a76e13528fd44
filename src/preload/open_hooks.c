/*
 * A container that bind-mounts FILES_DIR has its own GID, which the files that it creates inherit
 * (workspace/owner_gids.h). These hooks also set that GID on existing files that are opened for
 * writing, so that the update is not attributed to a concurrent run.
 */
#include "preload/write_log_append.h"
#include "wire/files_path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The manager later restores the directory's GID, so a file with an unrelated GID is skipped. */
static void set_owner_gid(int fd)
{
    long gid = syscall(SYS_getegid);
    if (!is_owner_gid((uint64_t)gid))
        return;
    struct stat file, directory;
    if (syscall(SYS_fstat, fd, &file) != 0 || file.st_gid == gid)
        return;
    if (syscall(SYS_newfstatat, AT_FDCWD, FILES_TARGET_DIR, &directory, 0) != 0)
        return;
    if (file.st_dev == directory.st_dev &&
        (file.st_gid == directory.st_gid || is_owner_gid(file.st_gid)))
        syscall(SYS_fchown, fd, -1, gid);
}

static int open_and_log_path(int directory_fd, const char *path, int flags, va_list args)
{
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(args, mode_t) : 0;
    int fd = (int)syscall(SYS_openat, directory_fd, path, flags, mode);
    if (fd >= 0 && (flags & O_ACCMODE) != O_RDONLY) {
        int saved_errno = errno;
        set_owner_gid(fd);
        errno = saved_errno;
        log_write(fd, nullptr);
    }
    return fd;
}

int open(const char *file, int oflag, ...)
{
    va_list args;
    va_start(args, oflag);
    int result = open_and_log_path(AT_FDCWD, file, oflag, args);
    va_end(args);
    return result;
}

int openat(int fd, const char *file, int oflag, ...)
{
    va_list args;
    va_start(args, oflag);
    int result = open_and_log_path(fd, file, oflag, args);
    va_end(args);
    return result;
}

[[gnu::alias("open")]] int open64(const char *file, int oflag, ...);
[[gnu::alias("openat")]] int openat64(int fd, const char *file, int oflag, ...);
