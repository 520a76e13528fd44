#include "workspace/recovery.h"

#include "fs/auto_close.h"
#include "fs/clock.h"
#include "fs/tar.h"
#include "fs/walk.h"
#include "io/thread_pool.h"
#include "wire/protocol.h"

#include <fcntl.h>

constexpr unsigned MAX_DEPTH = 256;

typedef struct {
    int directory_fd;
    gid_t directory_gid;
    struct timespec start_time; /* a later entry belongs to a manager that has started since */
} CleanJob;

static void clean_directory(const CleanJob *job, int parent_fd, const char *name, unsigned depth)
{
    auto_closedir DIR *directory = directory_open(parent_fd, name);
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        int fd = directory_get_fd(directory);
        struct stat info;
        if (fstatat(fd, entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (S_ISDIR(info.st_mode) && depth < MAX_DEPTH)
            clean_directory(job, fd, entry->d_name, depth + 1);
        if (timespec_is_after(info.st_ctim, job->start_time))
            continue;
        if (!S_ISDIR(info.st_mode) && g_str_has_prefix(entry->d_name, TAR_TEMP_PREFIX))
            unlinkat(fd, entry->d_name, 0);
        else if (is_owner_gid(info.st_gid) &&
                 fchownat(fd, entry->d_name, (uid_t)-1, job->directory_gid, AT_SYMLINK_NOFOLLOW))
            return; /* another user owns the directory */
    }
}

static void run_clean_job(void *data)
{
    const CleanJob *job = data;
    clean_directory(job, job->directory_fd, ".", 0);
}

int fiber_fn files_dir_recover(int directory_fd)
{
    /* A record lock, because flock() would conflict with the user's own locks on the directory. */
    auto_close int fd = openat(directory_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK}) != 0)
        return -1;
    struct flock other_lock = {.l_type = F_WRLCK};
    struct stat info;
    if (fcntl(fd, F_OFD_GETLK, &other_lock) == 0 && other_lock.l_type == F_UNLCK &&
        fstat(fd, &info) == 0) {
        CleanJob job = {
            .directory_fd = fd, .directory_gid = info.st_gid, .start_time = get_real_time()};
        thread_pool_run(run_clean_job, &job);
    }
    return g_steal_fd(&fd);
}
