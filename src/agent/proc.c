#include "agent/proc.h"

#include "fs/alloc.h"
#include "fs/walk.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

constexpr size_t SMALL_FILE_BYTES = 512;

static bool read_small_file(const char *path, char text[SMALL_FILE_BYTES])
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text, SMALL_FILE_BYTES - 1);
    text[length < 0 ? 0 : length] = '\0';
    return length > 0;
}

void proc_visit_all(void (*visit)(pid_t pid, void *context), void *context)
{
    auto_closedir DIR *directory = opendir("/proc");
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        pid_t pid = (pid_t)strtol(entry->d_name, nullptr, 10);
        if (pid > 0)
            visit(pid, context);
    }
}

pid_t proc_get_parent(pid_t pid)
{
    /* The format is "PID (NAME) STATE PARENT", and NAME can contain any character. */
    auto_free char *path = xformat("/proc/%d/stat", pid);
    char line[SMALL_FILE_BYTES];
    const char *name_end = read_small_file(path, line) ? strrchr(line, ')') : nullptr;
    /* A process that is being reaped also shows parent 0, so states Z and X count as exited. */
    if (!name_end || strchr("ZX", name_end[2]))
        return -1;
    return (pid_t)strtol(name_end + strlen(") S "), nullptr, 10);
}

/* waitid() succeeds only for a child. */
static void kill_process_if_child(pid_t pid, void *)
{
    if (waitid(P_PID, (id_t)pid, &(siginfo_t){}, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0)
        kill(pid, SIGKILL);
}

void proc_kill_children(void)
{
    proc_visit_all(kill_process_if_child, nullptr);
}

/* Returns the number after `key`: 0 if the key is missing, and -1 if the file is. */
static long read_counter(const char *path, const char *key)
{
    char text[SMALL_FILE_BYTES];
    if (!read_small_file(path, text))
        return -1;
    const char *line = strstr(text, key);
    return line ? strtol(line + strlen(key), nullptr, 10) : 0;
}

typedef struct {
    pid_t ancestor;
    uint64_t bytes;
} WriteTotal;

static void add_written_bytes(pid_t pid, void *context)
{
    WriteTotal *total = context;
    auto_free char *path = xformat("/proc/%d/io", pid);
    long bytes = read_counter(path, "\nwrite_bytes: ");
    while (bytes > 0 && pid > 0 && pid != total->ancestor)
        pid = proc_get_parent(pid);
    if (bytes > 0 && pid == total->ancestor)
        total->bytes += (uint64_t)bytes;
}

uint64_t proc_get_written_bytes(pid_t ancestor)
{
    WriteTotal total = {.ancestor = ancestor};
    proc_visit_all(add_written_bytes, &total);
    return total.bytes;
}

static long read_cgroup_counter(const char *v2_path, const char *v1_path, const char *key)
{
    long count = read_counter(v2_path, key);
    return count < 0 ? read_counter(v1_path, key) : count;
}

LimitCounts proc_get_limit_counts(void)
{
    return (LimitCounts){
        .memory = read_cgroup_counter("/sys/fs/cgroup/memory.events",
                                      "/sys/fs/cgroup/memory/memory.oom_control", "oom_kill "),
        .processes = read_cgroup_counter("/sys/fs/cgroup/pids.events",
                                         "/sys/fs/cgroup/pids/pids.events", "max "),
    };
}
