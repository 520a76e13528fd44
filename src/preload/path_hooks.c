/* Wrappers that log the libc calls which create, rename and delete directory entries. */
#include "preload/write_log_append.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int log_on_success(long result, int directory_fd, const char *path)
{
    if (result == 0)
        log_write(directory_fd, path);
    return (int)result;
}

int unlinkat(int fd, const char *name, int flag)
{
    long result = syscall(SYS_unlinkat, fd, name, flag);
    return flag & AT_REMOVEDIR ? (int)result : log_on_success(result, fd, name);
}

int unlink(const char *name)
{
    return unlinkat(AT_FDCWD, name, 0);
}

int remove(const char *filename)
{
    long result = syscall(SYS_unlinkat, AT_FDCWD, filename, 0);
    if (result != 0 && errno == EISDIR)
        return unlinkat(AT_FDCWD, filename, AT_REMOVEDIR);
    return log_on_success(result, AT_FDCWD, filename);
}

int renameat2(int oldfd, const char *old, int newfd, const char *new, unsigned flags)
{
    long result = syscall(SYS_renameat2, oldfd, old, newfd, new, flags);
    return log_on_success(log_on_success(result, oldfd, old), newfd, new);
}

int renameat(int oldfd, const char *old, int newfd, const char *new)
{
    return renameat2(oldfd, old, newfd, new, 0);
}

int rename(const char *old, const char *new)
{
    return renameat2(AT_FDCWD, old, AT_FDCWD, new, 0);
}

int linkat(int fromfd, const char *from, int tofd, const char *to, int flags)
{
    return log_on_success(syscall(SYS_linkat, fromfd, from, tofd, to, flags), tofd, to);
}

int link(const char *from, const char *to)
{
    return linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int symlinkat(const char *from, int tofd, const char *to)
{
    return log_on_success(syscall(SYS_symlinkat, from, tofd, to), tofd, to);
}

int symlink(const char *from, const char *to)
{
    return symlinkat(from, AT_FDCWD, to);
}

int mkdirat(int fd, const char *path, mode_t mode)
{
    long result = syscall(SYS_mkdirat, fd, path, mode);
    if (result == 0)
        log_new_directory(fd, path);
    return (int)result;
}

int mkdir(const char *path, mode_t mode)
{
    return mkdirat(AT_FDCWD, path, mode);
}
