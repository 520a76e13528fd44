#include "agent/spawn.h"

#include "agent/disk_monitor.h"
#include "fs/alloc.h"
#include "wire/supervision.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

constexpr int CONTROL_TIMEOUT_MS = 1000;

void spawn_add_argument(SpawnSpec *spec, const char *text, size_t length)
{
    spec->argv = xrealloc(spec->argv, (spec->argc + 2) * sizeof *spec->argv);
    spec->argv[spec->argc++] = xformat("%.*s", (int)length, text);
    spec->argv[spec->argc] = nullptr;
}

void spawn_resize_terminal(int terminal_fd, TerminalSize size)
{
    ioctl(terminal_fd, TIOCSWINSZ, &(struct winsize){.ws_row = size.rows, .ws_col = size.columns});
}

/* The first terminal that a session leader opens becomes its controlling terminal. */
static bool attach_terminal(posix_spawn_file_actions_t *actions, TerminalSize size,
                            ChildProcess *child)
{
    int master_fd = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master_fd < 0 || unlockpt(master_fd) != 0)
        return false;
    spawn_resize_terminal(master_fd, size);
    child->stdin_fd = master_fd;
    child->stdout_fd = fcntl(master_fd, F_DUPFD_CLOEXEC, 0);
    posix_spawn_file_actions_addopen(actions, STDIN_FILENO, ptsname(master_fd), O_RDWR, 0);
    posix_spawn_file_actions_adddup2(actions, STDIN_FILENO, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(actions, STDIN_FILENO, STDERR_FILENO);
    return true;
}

/* Uses pipes, because /dev/stdout cannot be opened if it is a socket. */
static bool attach_pipes(posix_spawn_file_actions_t *actions, ChildProcess *child, int child_fds[])
{
    int *parent_fds[] = {&child->stdin_fd, &child->stdout_fd, &child->stderr_fd};
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        int pipe_fds[2];
        if (pipe2(pipe_fds, O_CLOEXEC) != 0)
            return false;
        *parent_fds[fd] = pipe_fds[fd == STDIN_FILENO];
        child_fds[fd] = pipe_fds[fd != STDIN_FILENO];
        if (fd != STDIN_FILENO)
            fcntl(child_fds[fd], F_SETFL, OUTPUT_PIPE_FLAG);
        posix_spawn_file_actions_adddup2(actions, child_fds[fd], fd);
    }
    return true;
}

static bool attach_control_socket(posix_spawn_file_actions_t *actions, ChildProcess *child,
                                  int *child_fd)
{
    int fds[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds) != 0)
        return false;
    child->control_fd = fds[0];
    *child_fd = fds[1];
    return posix_spawn_file_actions_adddup2(actions, fds[1], CONTROL_FD) == 0;
}

static bool has_exited(pid_t pid)
{
    siginfo_t info = {};
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid;
}

/*
 * Makes the OOM killer choose the user's process before the agent. The agent is not dumpable, so
 * the file is writable only shortly after the child's exec().
 */
static void raise_oom_score(pid_t pid)
{
    constexpr int MAX_ATTEMPTS = 50;
    constexpr useconds_t RETRY_US = 20;
    auto_free char *path = xformat("/proc/%d/oom_score_adj", pid);
    for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++, usleep(RETRY_US)) {
        auto_close int fd = open(path, O_WRONLY | O_CLOEXEC);
        if (fd >= 0 ? write(fd, "1000", 4) > 0 : errno != EACCES || has_exited(pid))
            return;
    }
}

bool spawn_process(const SpawnSpec *spec, uint32_t flags, ChildProcess *child)
{
    constexpr int FD_COUNT = 4;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    int child_fds[FD_COUNT] = {-1, -1, -1, -1};
    bool has_stdio = flags & START_TERMINAL ? attach_terminal(&actions, spec->terminal_size, child)
                                            : attach_pipes(&actions, child, child_fds);
    if (!has_stdio)
        return false;
    if (flags & START_CONTROL && !attach_control_socket(&actions, child, &child_fds[3]))
        return false;

    posix_spawnattr_t attributes;
    sigset_t empty_mask;
    sigemptyset(&empty_mask);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &empty_mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    disk_monitor_limit_file_size();
    errno = posix_spawnp(&child->pid, spec->argv[0], &actions, &attributes, spec->argv, environ);
    if (errno)
        return false;
    raise_oom_score(child->pid);

    const int parent_fds[FD_COUNT] = {child->stdin_fd, child->stdout_fd, child->stderr_fd,
                                      child->control_fd};
    for (int i = 0; i < FD_COUNT; i++) {
        close_fd(&child_fds[i]);
        fcntl(parent_fds[i], F_SETFL, O_NONBLOCK);
    }
    posix_spawn_file_actions_destroy(&actions);
    return true;
}

void spawn_write_control(const ChildProcess *child, const char *bytes, size_t length)
{
    struct pollfd poll_fd = {.fd = child->control_fd, .events = POLLOUT};
    for (size_t offset = 0; offset < length && child->control_fd >= 0;) {
        ssize_t count = write(child->control_fd, bytes + offset, length - offset);
        if (count >= 0)
            offset += (size_t)count;
        else if (errno != EAGAIN || poll(&poll_fd, 1, CONTROL_TIMEOUT_MS) <= 0)
            return;
    }
}
