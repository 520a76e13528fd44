/*
 * A disk limit for engines that have no quotas.
 *
 * Summing the container's files is slow, and statvfs() is fast. The monitor therefore polls free
 * space, more often as usage nears the limit, and sums files only when enough space has been
 * consumed for the limit to be exceeded. Writers keep running during a measurement, so the writable
 * directories are found well in advance.
 *
 * If the container is over its limit and growing, the calls that write are killed, and then all
 * processes. If it is over the limit but not growing, nothing is killed, so that the user can
 * delete files. The monitor runs in process 1, the only process that user code cannot stop.
 */
#include "agent/disk_monitor.h"

#include "agent/disk_counters.h"
#include "agent/proc.h"
#include "fs/alloc.h"
#include "fs/clock.h"
#include "fs/walk.h"
#include "wire/files_path.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

constexpr uint64_t MAX_WRITE_BYTES_PER_US = 4096;
constexpr useconds_t FAST_POLL_US = 500; /* while free space is falling quickly */
constexpr useconds_t MIN_POLL_US = 5'000;
constexpr useconds_t MAX_POLL_US = 500'000;
constexpr useconds_t MAX_UNMEASURED_US = 30'000'000; /* space freed by others can hide growth */
constexpr useconds_t KILL_GRACE_US = 50'000;
constexpr unsigned MAX_KILL_ATTEMPTS = 5;
constexpr uint64_t BLOCK_BYTES = 4096;
constexpr uint64_t TOLERATED_GROWTH_BYTES = 256 * 1024; /* for a container over its limit */
constexpr mode_t LISTABLE_MODE = S_IRUSR | S_IXUSR;

typedef struct {
    uint64_t bytes;
    uint64_t unattributed_bytes; /* in the bind mount, without this container's owner GID */
    struct timespec since;       /* older files came with the image or the bind mount */
    bool is_shared;              /* other containers also write in this subtree */
} DiskUsage;

static uint64_t base_limit_bytes;
static struct timespec start_time, image_time;

/* The topmost directories in which the container can create files. "" is the root directory. */
static char **writable_roots;
static size_t writable_root_count;

static bool has_hit_descriptor_limit; /* the measurement then omits some directory */

static uint64_t get_limit_bytes(void)
{
    return base_limit_bytes + disk_counters->exempt_bytes;
}

static void add_entry_usage(DiskUsage *usage, const struct stat *info)
{
    if (!timespec_is_after(info->st_ctim, usage->since))
        return;
    uint64_t bytes = MAX((uint64_t)info->st_blocks * 512, BLOCK_BYTES) /
                     (S_ISREG(info->st_mode) ? MAX(info->st_nlink, 1) : 1);
    if (!usage->is_shared || info->st_gid == getegid())
        usage->bytes += bytes;
    else
        usage->unattributed_bytes += bytes;
}

static bool is_excluded_mount(const char *path)
{
    return strcmp(path, "/proc") == 0 || strcmp(path, "/sys") == 0 || strcmp(path, "/dev") == 0 ||
           strcmp(path, STORE_DIR) == 0;
}

static DIR *open_for_measurement(int parent_fd, const char *name)
{
    DIR *directory = directory_open(parent_fd, name);
    if (!directory && errno == EMFILE)
        has_hit_descriptor_limit = true;
    return directory;
}

/*
 * Whether to make a directory of ours listable temporarily, so that its mode cannot hide files.
 * One that has never been searchable cannot have received any.
 */
static bool needs_chmod(const DiskUsage *usage, const struct stat *info)
{
    return info->st_uid == geteuid() && (info->st_mode & LISTABLE_MODE) != LISTABLE_MODE &&
           (info->st_mode & S_IXUSR || timespec_is_after(info->st_ctim, usage->since));
}

/* Does nothing if another process has changed the mode in the meantime. */
static bool restore_mode(int parent_fd, const char *name, mode_t mode)
{
    struct stat info;
    if (fstatat(parent_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    return info.st_mode == (mode | LISTABLE_MODE) && fchmodat(parent_fd, name, mode, 0) == 0;
}

/* `path` is only compared with short paths, so it is truncated to bound memory in deep trees. */
static void add_tree_usage(DiskUsage *usage, int parent_fd, const char *name, const char *path)
{
    struct stat info;
    if (is_excluded_mount(path) || fstatat(parent_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return;
    add_entry_usage(usage, &info);
    if (!S_ISDIR(info.st_mode))
        return;

    bool is_bind_mount = is_owner_gid(getegid()) && strcmp(path, FILES_TARGET_DIR) == 0;
    DiskUsage subtree = {.since = is_bind_mount ? start_time : usage->since,
                         .is_shared = is_bind_mount || usage->is_shared};
    bool has_changed_mode = needs_chmod(&subtree, &info) &&
                            fchmodat(parent_fd, name, info.st_mode | LISTABLE_MODE, 0) == 0;
    auto_closedir DIR *directory = open_for_measurement(parent_fd, name);
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        auto_free char *child_path = xformat("%.100s/%s", path, entry->d_name);
        add_tree_usage(&subtree, directory_get_fd(directory), entry->d_name, child_path);
    }
    if (has_changed_mode)
        restore_mode(parent_fd, name, info.st_mode);
    usage->bytes += subtree.bytes;
    usage->unattributed_bytes += subtree.unattributed_bytes;
}

static void find_writable_roots(const char *path)
{
    struct stat info;
    const char *name = *path ? path : "/";
    if (is_excluded_mount(path) || lstat(name, &info) != 0 || !S_ISDIR(info.st_mode))
        return;
    if (info.st_uid == geteuid() || info.st_mode & (S_IWGRP | S_IWOTH)) {
        writable_roots =
            xrealloc(writable_roots, (writable_root_count + 1) * sizeof *writable_roots);
        writable_roots[writable_root_count++] = xformat("%s", path);
        return;
    }
    auto_closedir DIR *directory = open_for_measurement(AT_FDCWD, name);
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        if (entry->d_type != DT_DIR && entry->d_type != DT_UNKNOWN)
            continue;
        auto_free char *child_path = xformat("%s/%s", path, entry->d_name);
        find_writable_roots(child_path);
    }
}

/* Adds the files that `pid` keeps open after they were unlinked. */
static void add_unlinked_usage(pid_t pid, void *usage)
{
    auto_free char *path = xformat("/proc/%d/fd", pid);
    auto_closedir DIR *directory = opendir(path);
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        struct stat info;
        if (fstatat(directory_get_fd(directory), entry->d_name, &info, 0) == 0 &&
            S_ISREG(info.st_mode) && info.st_nlink == 0)
            add_entry_usage(usage, &info);
    }
}

/* Unattributed bytes count only up to the total that the container's processes have written. */
static uint64_t measure_usage(void)
{
    DiskUsage usage = {.since = image_time};
    for (size_t i = 0; i < writable_root_count; i++) {
        const char *path = writable_roots[i];
        add_tree_usage(&usage, AT_FDCWD, *path ? path : "/", path);
    }
    proc_visit_all(add_unlinked_usage, &usage);
    uint64_t written_bytes =
        usage.unattributed_bytes ? disk_counters->written_bytes + proc_get_written_bytes(0) : 0;
    return MAX(usage.bytes, MIN(usage.bytes + usage.unattributed_bytes, written_bytes));
}

/* Returns the decrease in free space since the last call. `*has_changed` covers increases too. */
static uint64_t poll_consumed_bytes(bool *has_changed)
{
    static const char *const mounts[] = {"/", FILES_TARGET_DIR};
    static uint64_t previous_free_bytes[2];
    uint64_t consumed_bytes = 0;
    *has_changed = false;
    for (size_t i = 0; i < 2; i++) {
        struct statvfs info;
        if (statvfs(mounts[i], &info) != 0)
            continue;
        uint64_t free_bytes = (uint64_t)info.f_bfree * info.f_frsize;
        if (previous_free_bytes[i] > free_bytes)
            consumed_bytes = MAX(consumed_bytes, previous_free_bytes[i] - free_bytes);
        *has_changed |= free_bytes != previous_free_bytes[i];
        previous_free_bytes[i] = free_bytes;
    }
    return consumed_bytes;
}

typedef struct {
    uint64_t used_bytes;      /* at the last measurement */
    uint64_t consumed_bytes;  /* the file system's loss of free space since then */
    uint64_t tolerated_bytes; /* the usage at which a container over its limit may stay */
    unsigned kill_attempts;
} MonitorState;

static void enforce_limit(MonitorState *state)
{
    /* A file may be deleted after it is counted, which also lowers the exempt bytes. */
    uint64_t previous_limit_bytes = get_limit_bytes();
    uint64_t measured_bytes = measure_usage();
    /* If the measurement is incomplete, assume that the container consumed all the lost space. */
    state->used_bytes = has_hit_descriptor_limit
                            ? MAX(measured_bytes, state->used_bytes + state->consumed_bytes)
                            : measured_bytes;
    has_hit_descriptor_limit = false;
    state->consumed_bytes = 0;
    uint64_t limit_bytes = MAX(previous_limit_bytes, get_limit_bytes());
    if (state->used_bytes <= MAX(limit_bytes, state->tolerated_bytes)) {
        state->kill_attempts = 0;
        state->tolerated_bytes =
            MIN(state->tolerated_bytes, state->used_bytes + TOLERATED_GROWTH_BYTES);
        return;
    }
    /* DISK_SIGNAL comes first, because a supervisor can report the cause to the manager. */
    disk_counters->kill_all_calls = state->kill_attempts >= MAX_KILL_ATTEMPTS / 2;
    kill(-1, state->kill_attempts++ < MAX_KILL_ATTEMPTS ? DISK_SIGNAL : SIGKILL);
    usleep(KILL_GRACE_US);
    state->tolerated_bytes = state->used_bytes + TOLERATED_GROWTH_BYTES;
}

static uint64_t get_allowed_bytes(const MonitorState *state)
{
    return MAX(get_limit_bytes(), state->tolerated_bytes);
}

[[noreturn]] static void *run_monitor(void *)
{
    MonitorState state = {};
    for (useconds_t unmeasured_us = 0;;) {
        bool has_changed;
        uint64_t new_bytes = poll_consumed_bytes(&has_changed);
        state.consumed_bytes += new_bytes;
        bool is_due = has_changed && unmeasured_us >= MAX_UNMEASURED_US;
        if (!writable_root_count && (is_due || state.consumed_bytes > get_limit_bytes() / 16))
            find_writable_roots("");
        if (is_due || state.used_bytes + state.consumed_bytes > get_allowed_bytes(&state)) {
            enforce_limit(&state);
            unmeasured_us = 0;
        }
        uint64_t allowed_bytes = get_allowed_bytes(&state);
        uint64_t remaining_bytes =
            allowed_bytes - MIN(state.used_bytes + state.consumed_bytes, allowed_bytes);
        uint64_t min_us = new_bytes > TOLERATED_GROWTH_BYTES ? FAST_POLL_US : MIN_POLL_US;
        useconds_t sleep_us =
            (useconds_t)MIN(MAX(remaining_bytes / MAX_WRITE_BYTES_PER_US, min_us), MAX_POLL_US);
        unmeasured_us = MIN(unmeasured_us + sleep_us, MAX_UNMEASURED_US);
        usleep(sleep_us);
    }
}

/* One fallocate() can reserve any amount of space faster than the monitor can react. */
void disk_monitor_limit_file_size(void)
{
    uint64_t limit_bytes = get_limit_bytes();
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){.rlim_cur = limit_bytes, .rlim_max = limit_bytes});
}

void disk_monitor_init(uint64_t limit_bytes)
{
    base_limit_bytes = limit_bytes;
    if (getpid() != 1)
        return;

    struct stat executable;
    if (stat("/proc/self/exe", &executable) == 0)
        image_time = executable.st_ctim;
    start_time = get_file_time();
    start_time.tv_sec--;

    pthread_t thread;
    if (pthread_create(&thread, nullptr, run_monitor, nullptr) != 0)
        _exit(1);
}
