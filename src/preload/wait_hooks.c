/*
 * The kernel counts OOM kills for the whole container, and only the victim's parent learns which
 * process it was. These hooks tell the supervisor, so that it can attribute the kill to its call.
 */
#include "wire/supervision.h"
#include "wire/write_log.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static unsigned supervisor_pid;

/* Runs at load time, before another thread can modify the environment. */
[[gnu::constructor]] static void read_supervisor_pid(void)
{
    for (const char *digit = getenv(CALL_VARIABLE); digit && *digit; digit++)
        supervisor_pid = supervisor_pid * 10 + (unsigned)(*digit - '0');
}

static pid_t wait_and_notify(pid_t pid, int *status_out, int options, struct rusage *usage)
{
    int status = 0;
    pid_t child_pid = (pid_t)syscall(SYS_wait4, pid, &status, options, usage);
    if (child_pid <= 0)
        return child_pid;
    if (status_out)
        *status_out = status;
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL && (pid_t)supervisor_pid > 1) {
        int saved_errno = errno;
        syscall(SYS_kill, supervisor_pid, CHILD_KILLED_SIGNAL);
        errno = saved_errno;
    }
    return child_pid;
}

pid_t wait(int *stat_loc)
{
    return wait_and_notify(-1, stat_loc, 0, nullptr);
}

pid_t waitpid(pid_t pid, int *stat_loc, int options)
{
    return wait_and_notify(pid, stat_loc, options, nullptr);
}

pid_t wait3(int *stat_loc, int options, struct rusage *usage)
{
    return wait_and_notify(-1, stat_loc, options, usage);
}

pid_t wait4(pid_t pid, int *stat_loc, int options, struct rusage *usage)
{
    return wait_and_notify(pid, stat_loc, options, usage);
}
