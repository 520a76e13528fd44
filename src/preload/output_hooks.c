/*
 * Node writes to a pipe asynchronously, and discards what is still queued when the script calls
 * process.exit(), throws or is killed. These hooks make its writes to stdout and stderr complete
 * before they return, as they do on a terminal or a file.
 */
#include "wire/supervision.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/*
 * Applies to a pipe between two of the user's processes. A parent need not read its child's output,
 * so after this long without progress the write is left to Node's queue.
 */
constexpr time_t READER_TIMEOUT_SECONDS = 5;

/* Only Node exports this symbol. */
[[gnu::weak]] extern void node_module_register(void *module);

/* Indexed by descriptor: the reader has timed out, and no write has completed since. */
static _Atomic bool is_reader_stalled[STDERR_FILENO + 1];

static bool is_node_output(int fd)
{
    return (fd == STDOUT_FILENO || fd == STDERR_FILENO) && node_module_register;
}

static bool is_supervisor_pipe(int fd)
{
    long flags = syscall(SYS_fcntl, fd, F_GETFL);
    return flags >= 0 && flags & OUTPUT_PIPE_FLAG && syscall(SYS_fcntl, fd, F_GETPIPE_SZ) > 0;
}

/* Whether to repeat a write that has just failed with errno. Preserves errno. */
static bool wait_for_reader(int fd)
{
    if (errno != EAGAIN)
        return errno == EINTR;
    if (is_reader_stalled[fd])
        return false;
    struct pollfd poll_fd = {.fd = fd, .events = POLLOUT};
    struct timespec timeout = {.tv_sec = READER_TIMEOUT_SECONDS};
    long ready_count = TEMP_FAILURE_RETRY(syscall(SYS_ppoll, &poll_fd, 1, &timeout, nullptr, 0));
    is_reader_stalled[fd] = ready_count <= 0 && !is_supervisor_pipe(fd);
    errno = EAGAIN;
    return !is_reader_stalled[fd];
}

/* Like writev(), but the count is short only after an error or READER_TIMEOUT_SECONDS. */
static ssize_t write_all_bytes(int fd, const struct iovec *buffers, int buffer_count)
{
    ssize_t total_bytes = 0;
    size_t offset = 0; /* in buffers[0] */
    while (buffer_count > 0) {
        ssize_t count = offset ? syscall(SYS_write, fd, (char *)buffers->iov_base + offset,
                                         buffers->iov_len - offset)
                               : syscall(SYS_writev, fd, buffers, buffer_count);
        if (count < 0 && wait_for_reader(fd))
            continue;
        if (count <= 0)
            return total_bytes ?: count;
        total_bytes += count;
        offset += (size_t)count;
        for (; buffer_count > 0 && offset >= buffers->iov_len; buffers++, buffer_count--)
            offset -= buffers->iov_len;
    }
    is_reader_stalled[fd] = false;
    return total_bytes;
}

ssize_t write(int fd, const void *buf, size_t n)
{
    if (!is_node_output(fd))
        return syscall(SYS_write, fd, buf, n);
    return write_all_bytes(fd, &(struct iovec){.iov_base = (void *)buf, .iov_len = n}, 1);
}

ssize_t writev(int fd, const struct iovec *iovec, int count)
{
    if (!is_node_output(fd) || count <= 0)
        return syscall(SYS_writev, fd, iovec, count);
    return write_all_bytes(fd, iovec, count);
}

/*
 * All processes of a call share its output pipes, and so their O_NONBLOCK flag. If Node set it, the
 * other programs would lose output to EAGAIN.
 */
int ioctl(int fd, unsigned long request, ...)
{
    va_list args;
    va_start(args, request);
    void *argument = va_arg(args, void *);
    va_end(args);
    /* musl declares `request` as an int, so its upper bits are undefined. */
    if ((unsigned)request == FIONBIO && is_node_output(fd) && is_supervisor_pipe(fd))
        return 0;
    return (int)syscall(SYS_ioctl, fd, request, argument);
}
