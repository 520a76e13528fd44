/*
 * The agent: a static executable that runs in every container.
 *
 *     agent serve DISK_LIMIT    serves a channel, as process 1 or as one manager's connection to
 *                               a named sandbox
 *     agent hold DISK_LIMIT     process 1 of a named sandbox, which has no channel of its own
 *
 * It runs as the same user as the code that it starts, and the manager does not trust it.
 */
#include "agent/disk_counters.h"
#include "agent/disk_monitor.h"
#include "agent/multiplexer.h"
#include "agent/setuid_filter.h"
#include "fs/safe_path.h"
#include "wire/files_path.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    /* Otherwise user code could reopen the channel through /proc. */
    prctl(PR_SET_DUMPABLE, 0);
    umask(022);

    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_BLOCK, &signals, nullptr);
    (void)signal(SIGCHLD, SIG_IGN); /* the kernel then reaps all children, including orphans */

    if (argc != 3)
        return 2;
    if (is_owner_gid(getegid()) && !setuid_filter_install())
        return 1;
    path_set_trusted_link(WORKSPACE_FILES_DIR, FILES_TARGET_DIR);
    disk_counters_open();
    disk_monitor_init(strtoull(argv[2], nullptr, 10));
    if (strcmp(argv[1], "serve") == 0)
        return multiplexer_run();

    disk_counters_start_server();
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    for (siginfo_t info; sigwaitinfo(&signals, &info) < 0 || info.si_pid != 0;)
        continue; /* accept SIGTERM only from the engine, which is outside the pid namespace */
    return 0;
}
