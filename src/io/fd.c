#include "io/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct {
    Stream stream;
    int fd;
    int original_flags;
    bool has_poll_handle; /* created on the first wait, because regular files cannot be polled */
    int events;
    uv_poll_t poll;
    WaitQueue readers, writers;
} FdStream;

static void on_events(uv_poll_t *poll, int status, int events);

static void set_poll_events(FdStream *self, int events)
{
    if (events != self->events)
        uv_poll_start(&self->poll, events, on_events);
    self->events = events;
}

/*
 * An event stays registered after a wait, because most waits are repeated. It is unregistered when
 * it fires with no waiter.
 */
static void on_events(uv_poll_t *poll, int status, int events)
{
    FdStream *self = container_of(poll, FdStream, poll);
    if (status < 0) {
        self->events = 0; /* libuv stopped polling; the next read or write reports the error */
        events = UV_READABLE | UV_WRITABLE;
    }
    int unwatched = (self->readers.head ? 0 : UV_READABLE) | (self->writers.head ? 0 : UV_WRITABLE);
    set_poll_events(self, self->events & ~(events & unwatched));
    if (events & UV_READABLE)
        waitq_wake(&self->readers);
    if (events & UV_WRITABLE)
        waitq_wake(&self->writers);
}

bool fiber_fn fd_stream_wait(Stream *stream, int event, Scope *scope, GError **error)
{
    FdStream *self = (FdStream *)stream;
    if (!self->has_poll_handle) {
        int status = uv_poll_init(fiber_get_loop(), &self->poll, self->fd);
        if (status < 0)
            return fail(error, ERROR_FAILED, "cannot poll: %s", uv_strerror(status));
        self->has_poll_handle = true;
    }
    set_poll_events(self, self->events | event);
    return waitq_wait(event == UV_READABLE ? &self->readers : &self->writers, scope, error);
}

static ssize_t fiber_fn fd_read(Stream *stream, void *buffer, size_t size, Scope *scope,
                                GError **error)
{
    fiber_maybe_yield();
    if (!scope_check(scope, error))
        return -1;
    ssize_t count;
    while ((count = read(fd_stream_get_fd(stream), buffer, size)) < 0) {
        if (errno != EAGAIN && errno != EINTR) {
            error_set_errno(error, "cannot read");
            return -1;
        }
        if (!fd_stream_wait(stream, UV_READABLE, scope, error))
            return -1;
    }
    return count;
}

static bool fiber_fn fd_write(Stream *stream, const void *data, size_t length, Scope *scope,
                              GError **error)
{
    constexpr size_t MAX_WRITE_BYTES = 256 * 1024;
    for (size_t offset = 0; offset < length;) {
        if (offset)
            fiber_maybe_yield();
        ssize_t count = write(fd_stream_get_fd(stream), (const char *)data + offset,
                              MIN(length - offset, MAX_WRITE_BYTES));
        if (count >= 0)
            offset += (size_t)count;
        else if (errno != EAGAIN && errno != EINTR)
            return fail_errno(error, "cannot write");
        else if (!fd_stream_wait(stream, UV_WRITABLE, scope, error))
            return false;
    }
    return true;
}

static void fd_shutdown(Stream *stream)
{
    shutdown(fd_stream_get_fd(stream), SHUT_WR);
}

static void free_after_close(uv_handle_t *poll)
{
    g_free(container_of(poll, FdStream, poll));
}

static void fd_free(Stream *stream)
{
    FdStream *self = (FdStream *)stream;
    int fd = self->fd;
    if (!(self->original_flags & O_NONBLOCK))
        fcntl(fd, F_SETFL, self->original_flags); /* other processes may share the file */
    if (self->has_poll_handle)
        uv_close((uv_handle_t *)&self->poll, free_after_close);
    else
        g_free(self);
    close(fd);
}

Stream *fd_stream_new(int fd)
{
    static const StreamClass class = {
        .read = fd_read, .write = fd_write, .shutdown = fd_shutdown, .free = fd_free};
    FdStream *self = g_new0(FdStream, 1);
    self->stream.class = &class;
    self->fd = fd;
    self->original_flags = fcntl(fd, F_GETFL);
    if (!(self->original_flags & O_NONBLOCK))
        fcntl(fd, F_SETFL, self->original_flags | O_NONBLOCK);
    return &self->stream;
}

int fd_stream_get_fd(const Stream *stream)
{
    return ((const FdStream *)stream)->fd;
}
