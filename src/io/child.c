#include "io/child.h"

#include "base/units.h"
#include "io/fd.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static void free_after_close(uv_handle_t *process)
{
    g_free(container_of(process, Child, process));
}

static void on_process_exit(uv_process_t *process, int64_t code, int signal)
{
    Child *child = container_of(process, Child, process);
    child->has_exited = true;
    child->exit_code = signal ? 128 + signal : (int)code;
    waitq_wake(&child->waiters);
    if (child->is_abandoned)
        uv_close((uv_handle_t *)process, free_after_close);
}

static void close_streams(Child *child)
{
    g_clear_pointer(&child->in, stream_free);
    g_clear_pointer(&child->out, stream_free);
    g_clear_pointer(&child->err, stream_free);
}

/* libcurl does not set FD_CLOEXEC, so a child would inherit its sockets and could use them. */
static void set_cloexec_on_all_fds()
{
    g_autoptr(GDir) listing = g_dir_open("/proc/self/fd", 0, nullptr);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        int fd = (int)g_ascii_strtoll(name, nullptr, 10);
        if (fd > STDERR_FILENO)
            fcntl(fd, F_SETFD, FD_CLOEXEC);
    }
}

Child *child_spawn(const ChildSpec *spec, GError **error)
{
    set_cloexec_on_all_fds();
    Child *child = g_new0(Child, 1);
    Stream **parent_streams[] = {&child->in, &child->out, &child->err};
    uv_stdio_container_t stdio[3] = {};
    int status = 0;
    for (int i = 0; status == 0 && i < 3; i++) {
        if (spec->stdio) {
            stdio[i] = (uv_stdio_container_t){.flags = UV_INHERIT_FD, .data.fd = spec->stdio[i]};
            continue;
        }
        if (i == STDERR_FILENO && !spec->capture_stderr)
            continue;
        int pipe_fds[2];
        status = uv_pipe(pipe_fds, 0, 0);
        if (status == 0) {
            *parent_streams[i] = fd_stream_new(pipe_fds[i == STDIN_FILENO]);
            stdio[i] = (uv_stdio_container_t){.flags = UV_INHERIT_FD,
                                              .data.fd = pipe_fds[i != STDIN_FILENO]};
        }
    }

    const uv_process_options_t options = {
        .exit_cb = on_process_exit,
        .file = spec->argv[0],
        .args = (char **)spec->argv,
        .env = (char **)spec->env,
        .cwd = spec->cwd,
        .flags = spec->detached ? UV_PROCESS_DETACHED : 0,
        .stdio_count = 3,
        .stdio = stdio,
    };
    bool has_handle = status == 0;
    if (has_handle)
        status = uv_spawn(fiber_get_loop(), &child->process, &options);
    for (int i = 0; i < 3; i++) {
        if (*parent_streams[i])
            close(stdio[i].data.fd);
    }
    if (status == 0) {
        child->pid = child->process.pid;
        return child;
    }

    close_streams(child);
    if (has_handle)
        uv_close((uv_handle_t *)&child->process, free_after_close);
    else
        g_free(child);
    return fail_null(error, status == UV_ENOENT ? ERROR_NOT_FOUND : ERROR_FAILED,
                     "cannot start %s: %s", spec->argv[0], uv_strerror(status));
}

bool fiber_fn child_wait(Child *child, Scope *scope, GError **error)
{
    while (!child->has_exited) {
        if (!waitq_wait(&child->waiters, scope, error))
            return false;
    }
    return true;
}

void child_send_signal(Child *child, int signal)
{
    if (!child->has_exited)
        kill(getpgid(child->pid) == child->pid ? -child->pid : child->pid, signal);
}

void child_abandon(Child *child)
{
    close_streams(child);
    child->is_abandoned = true;
    if (child->has_exited)
        uv_close((uv_handle_t *)&child->process, free_after_close);
}

void child_free(Child *child)
{
    child_send_signal(child, SIGKILL);
    child_abandon(child);
}

char *fiber_fn child_capture_output(const ChildSpec *spec, const char *input, Scope *scope,
                                    GError **error)
{
    g_autoptr(Child) child = child_spawn(spec, error);
    if (!child)
        return nullptr;
    /* A write error is ignored: if the child needed its input, the exit code shows the failure. */
    stream_write(child->in, input, strlen(input), scope, nullptr);
    g_clear_pointer(&child->in, stream_free);

    g_autoptr(GString) output = g_string_new(nullptr);
    if (!stream_read_all(child->out, output, MiB, scope, error))
        return nullptr;
    if (!child_wait(child, scope, error))
        return nullptr;
    if (child->exit_code != 0)
        return fail_null(error, ERROR_FAILED, "%s exited with %d: %.300s", spec->argv[0],
                         child->exit_code, g_strchomp(output->str));
    return g_strdup(output->str);
}
