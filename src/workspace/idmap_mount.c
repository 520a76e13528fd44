#include "workspace/idmap_mount.h"

#include "fs/auto_close.h"
#include "io/thread_pool.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

static bool write_id_map(pid_t pid, const char *name, const char *map)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", pid, name);
    auto_close int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && write(fd, map, strlen(map)) > 0;
}

/* Swaps root and `uid`. Every other id maps to itself, because an unmapped file is read-only. */
static int map_user_namespace(pid_t pid, uid_t uid)
{
    g_autofree char *uid_map = g_strdup_printf("0 %u 1\n1 1 %u\n%u 0 1\n%u %u %u\n", uid, uid - 1,
                                               uid, uid + 1, uid + 1, UINT32_MAX - uid - 1);
    if (!write_id_map(pid, "uid_map", uid_map))
        return -1;
    if (!write_id_map(pid, "gid_map", "0 0 4294967295\n"))
        return -1;
    g_autofree char *path = g_strdup_printf("/proc/%d/ns/user", pid);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* Only a new process can create a user namespace. Returns its descriptor, or -1 with errno set. */
static int create_user_namespace(uid_t uid)
{
    pid_t parent_pid = getpid();
    pid_t pid = (pid_t)syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
    if (pid < 0)
        return -1;
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        while (getppid() == parent_pid)
            pause();
        _exit(0);
    }
    int fd = map_user_namespace(pid, uid);
    int saved_errno = errno;
    kill(pid, SIGKILL);
    while (waitpid(pid, nullptr, 0) < 0 && errno == EINTR)
        continue;
    errno = saved_errno;
    return fd;
}

/* Returns a detached mount, or -1 with errno set. */
static int create_mount(int directory_fd, uid_t uid)
{
    static int user_namespace_fd = -1;
    auto_close int mount_fd = open_tree(
        directory_fd, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | AT_RECURSIVE);
    if (mount_fd < 0)
        return -1;
    if (user_namespace_fd < 0)
        user_namespace_fd = create_user_namespace(uid);
    if (user_namespace_fd < 0)
        return -1;
    struct mount_attr attributes = {
        .attr_set = MOUNT_ATTR_IDMAP | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
        .propagation = MS_PRIVATE,
        .userns_fd = (uint64_t)user_namespace_fd,
    };
    if (mount_setattr(mount_fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes, sizeof attributes))
        return -1;
    return g_steal_fd(&mount_fd);
}

bool idmap_mount_is_supported(int directory_fd, uid_t uid)
{
    auto_close int mount_fd = create_mount(directory_fd, uid);
    return mount_fd >= 0;
}

typedef struct {
    int mount_fd, namespace_fd, target_fd;
    int error_number; /* output */
} AttachJob;

static void *attach_in_namespace(void *data)
{
    AttachJob *job = data;
    constexpr unsigned FLAGS = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH;
    int result = unshare(CLONE_FS);
    if (result == 0)
        result = setns(job->namespace_fd, CLONE_NEWNS);
    if (result == 0)
        result = move_mount(job->mount_fd, "", job->target_fd, "", FLAGS);
    job->error_number = result == 0 ? 0 : errno;
    return nullptr;
}

/* setns() changes the root directory of its thread, so a pooled thread cannot call it. */
static void run_attach_job(void *job)
{
    g_thread_join(g_thread_new("idmap-mount", attach_in_namespace, job));
}

static bool has_gid(int process_fd, gid_t gid)
{
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d/status", process_fd);
    g_autofree char *expected_line = g_strdup_printf("\nGid:\t%u\t", gid);
    g_autofree char *status = nullptr;
    return g_file_get_contents(path, &status, nullptr, nullptr) && strstr(status, expected_line);
}

/* Opens `path` in the container, where an absolute link must not lead to the host's root. */
static int open_in_container(int process_fd, const char *path)
{
    auto_close int root_fd = openat(process_fd, "root", O_PATH | O_CLOEXEC);
    if (root_fd < 0)
        return -1;
    const struct open_how how = {.flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
                                 .resolve = RESOLVE_IN_ROOT};
    constexpr int MAX_ATTEMPTS = 100; /* EAGAIN means a concurrent mount or rename on the host */
    long fd;
    int attempt_count = 0;
    do
        fd = syscall(SYS_openat2, root_fd, path, &how, sizeof how);
    while (fd < 0 && errno == EAGAIN && ++attempt_count < MAX_ATTEMPTS);
    return (int)fd;
}

static bool fail_to_attach(GError **error, const char *cause)
{
    return fail(error, ERROR_DENIED, "cannot create an id-mapped mount of FILES_DIR: %s", cause);
}

bool fiber_fn idmap_mount_attach(const IdmapMountSpec *spec, GError **error)
{
    /* A remote engine's PID names an unrelated process. The descriptor prevents PID reuse. */
    g_autofree char *process_path = g_strdup_printf("/proc/%d", spec->pid);
    auto_close int process_fd = open(process_path, O_PATH | O_CLOEXEC);
    if (process_fd < 0 || !has_gid(process_fd, spec->owner_gid))
        return fail_to_attach(error, "the container has no process in this PID namespace");

    auto_close int target_fd = open_in_container(process_fd, spec->target);
    struct stat expected, actual;
    if (target_fd < 0 || fstat(target_fd, &actual) != 0 ||
        fstat(spec->directory_fd, &expected) != 0)
        return fail_to_attach(error, g_strerror(errno));
    if (actual.st_dev != expected.st_dev || actual.st_ino != expected.st_ino)
        return fail_to_attach(error, "the container has mounted another directory");
    if (actual.st_uid == spec->uid)
        return true;

    auto_close int namespace_fd = openat(process_fd, "ns/mnt", O_RDONLY | O_CLOEXEC);
    if (namespace_fd < 0)
        return fail_to_attach(error, g_strerror(errno));
    auto_close int mount_fd = create_mount(spec->directory_fd, spec->uid);
    if (mount_fd < 0)
        return fail_to_attach(error, g_strerror(errno));
    AttachJob job = {.mount_fd = mount_fd, .namespace_fd = namespace_fd, .target_fd = target_fd};
    thread_pool_run(run_attach_job, &job);
    if (job.error_number)
        return fail_to_attach(error, g_strerror(job.error_number));
    return true;
}
