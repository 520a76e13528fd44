/* Uses no libc string function: they are IFUNCs, which may be resolved after this library loads. */
#include "preload/write_log_append.h"

#include "wire/files_path.h"
#include "wire/write_log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

constexpr size_t MAX_CALL_ID_DIGITS = 10;

static char ended_flag_path[sizeof ENDED_FLAG_PREFIX + MAX_CALL_ID_DIGITS] = ENDED_FLAG_PREFIX;
static char *const call_id = ended_flag_path + sizeof ENDED_FLAG_PREFIX - 1;
static size_t call_id_length;

/* Runs at load time, before another thread can modify the environment. */
[[gnu::constructor]] static void read_call_id(void)
{
    const char *digit = getenv(CALL_VARIABLE);
    while (digit && *digit && call_id_length < MAX_CALL_ID_DIGITS)
        call_id[call_id_length++] = *digit++;
}

/* Returns the rest of `text`, or null if it does not start with `prefix`. */
static const char *skip_prefix(const char *text, const char *prefix)
{
    while (*prefix && *text == *prefix)
        text++, prefix++;
    return *prefix ? nullptr : text;
}

/* Writes the absolute path of `fd` to `path`, without a NUL. Returns its length, or -1. */
static long resolve_fd(int fd, char path[PATH_MAX])
{
    char link[32] = "/proc/self/fd/";
    char *end = link + sizeof "/proc/self/fd/";
    for (int rest = fd; rest >= 10; rest /= 10)
        end++;
    do
        *--end = (char)('0' + fd % 10);
    while (fd /= 10);
    return syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - NAME_MAX - 2);
}

/* Like resolve_fd(), for `relative_path`. It may no longer exist, so only its parent is opened. */
static long resolve_path(int directory_fd, const char *relative_path, char path[PATH_MAX])
{
    const char *name = relative_path;
    for (const char *c = relative_path; *c; c++)
        name = c[0] == '/' && c[1] && c[1] != '/' ? c + 1 : name;
    long length = 0;
    for (const char *c = relative_path; c < name && length < PATH_MAX - 2; c++)
        path[length++] = *c;
    path[length++] = '.';
    path[length] = '\0';

    int parent_fd = (int)syscall(SYS_openat, directory_fd, path, O_PATH | O_CLOEXEC);
    if (parent_fd < 0)
        return -1;
    length = resolve_fd(parent_fd, path);
    syscall(SYS_close, parent_fd);
    if (length < 0)
        return -1;
    path[length++] = '/';
    for (; *name && *name != '/' && length < PATH_MAX - 1; name++)
        path[length++] = *name;
    return length;
}

static bool is_untracked(const char *path)
{
    for (; *path; path++) {
        const char *rest = skip_prefix(path, "/node_modules") ?: skip_prefix(path, "/.git");
        if (rest && (*rest == '/' || !*rest))
            return true;
    }
    return false;
}

/* `path_size` includes the NUL. One writev() keeps concurrent records from interleaving. */
static void append_record(int log_fd, const char *path, size_t path_size)
{
    if (syscall(SYS_lseek, log_fd, 0L, SEEK_END) >= MAX_WRITE_LOG_BYTES)
        return;
    bool is_in_call =
        call_id_length && syscall(SYS_faccessat, AT_FDCWD, ended_flag_path, F_OK) != 0;
    const struct iovec record[] = {
        {.iov_base = is_in_call ? call_id : "0", .iov_len = is_in_call ? call_id_length : 1},
        {.iov_base = " ", .iov_len = 1},
        {.iov_base = (char *)path, .iov_len = path_size},
    };
    syscall(SYS_writev, log_fd, record, sizeof record / sizeof *record);
}

/* `log_fd` is -1 if no record is to be written. */
static void record_change(int log_fd, int fd, const char *relative_path)
{
    bool has_bind_mount = is_owner_gid((uint64_t)syscall(SYS_getegid));
    if (log_fd < 0 && !has_bind_mount)
        return;
    char full_path[PATH_MAX];
    long length =
        relative_path ? resolve_path(fd, relative_path, full_path) : resolve_fd(fd, full_path);
    full_path[length < 0 ? 0 : length] = '\0';
    const char *path = skip_prefix(full_path, FILES_TARGET_DIR "/")
                           ? skip_prefix(full_path, FILES_PARENT_DIR "/")
                           : skip_prefix(full_path, WORKSPACE "/");
    if (!path)
        return;
    /* A record of the link ./files would attribute every change behind it to this call. */
    const char *rest = skip_prefix(path, FILES_NAME);
    if (rest && !*rest && has_bind_mount)
        return;

    bool is_in_files = skip_prefix(path, FILES_NAME "/");
    if (is_untracked(full_path) && (has_bind_mount || !is_in_files)) {
        if (is_in_files)
            syscall(SYS_mkdirat, AT_FDCWD, UNTRACKED_WRITES_FLAG, 0755);
    } else if (log_fd >= 0) {
        append_record(log_fd, path, (size_t)(full_path + length + 1 - path));
    }
}

void log_write(int fd, const char *path)
{
    int saved_errno = errno;
    int log_fd =
        (int)syscall(SYS_openat, AT_FDCWD, WRITE_LOG_PATH, O_WRONLY | O_APPEND | O_CLOEXEC);
    record_change(log_fd, fd, path);
    if (log_fd >= 0)
        syscall(SYS_close, log_fd);
    errno = saved_errno;
}

void log_new_directory(int fd, const char *path)
{
    int saved_errno = errno;
    record_change(-1, fd, path);
    errno = saved_errno;
}
