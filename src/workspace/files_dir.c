#include "workspace/files_dir.h"

#include "fs/auto_close.h"
#include "fs/tar.h"
#include "io/thread_pool.h"
#include "workspace/recovery.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

/* Takes ownership of `fd`. */
static FilesDir *files_dir_new(const char *path, int fd)
{
    FilesDir *dir = g_rc_box_new0(FilesDir);
    dir->path = g_strdup(path);
    dir->fd = fd;
    dir->registration_fd = -1;
    dir->token_subdirectories =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)files_dir_unref);
    fstat(fd, &dir->info);
    dir->owner_gids = (OwnerGids){.directory_fd = fd, .directory_gid = dir->info.st_gid};
    return dir;
}

FilesDir *files_dir_open(const char *path, GError **error)
{
    int fd =
        g_mkdir_with_parents(path, 0755) == 0 ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0)
        return fail_errno_null(error, "set FILES_DIR to an accessible directory: cannot open %s",
                               path);
    return files_dir_new(path, fd);
}

FilesDir *files_dir_get_for_principal(FilesDir *root, const Principal *principal, GError **error)
{
    const char *name = principal->directory_name;
    if (!name)
        return g_rc_box_acquire(root);
    FilesDir *dir = g_hash_table_lookup(root->token_subdirectories, name);
    if (dir && files_dir_is_current(dir))
        return g_rc_box_acquire(dir);
    g_hash_table_remove(root->token_subdirectories, name);

    PathResolver resolver = {.root_fd = root->fd, .inherits_owner = true};
    int fd = resolver_open_directory(&resolver, root->fd, name, true);
    if (fd < 0)
        return fail_errno_null(error,
                               "FILES_DIR/%s must be a directory, not a symbolic link; contact the "
                               "server administrator: cannot open %s",
                               name, name);
    g_autofree char *path = g_build_filename(root->path, name, nullptr);
    dir = files_dir_new(path, fd);
    dir->is_token_subdirectory = true;
    g_hash_table_insert(root->token_subdirectories, g_strdup(name), dir);
    return g_rc_box_acquire(dir);
}

static void files_dir_clear(void *data)
{
    FilesDir *dir = data;
    g_clear_pointer(&dir->tracker, tracker_free);
    g_hash_table_unref(dir->token_subdirectories);
    g_queue_clear_full(&dir->idle_cache_volumes, g_free);
    close_fd(&dir->registration_fd);
    close(dir->fd);
    g_free(dir->path);
}

void files_dir_unref(FilesDir *dir)
{
    g_rc_box_release_full(dir, files_dir_clear);
}

bool files_dir_is_current(const FilesDir *dir)
{
    struct stat info;
    int flags = dir->is_token_subdirectory ? AT_SYMLINK_NOFOLLOW : 0;
    if (fstatat(AT_FDCWD, dir->path, &info, flags) != 0)
        return false;
    return info.st_dev == dir->info.st_dev && info.st_ino == dir->info.st_ino &&
           info.st_uid == dir->info.st_uid;
}

/* Device numbers change across reboots and inode numbers are reused, hence the birth time. */
char *files_dir_get_identity(const FilesDir *dir)
{
    struct statx info = {};
    statx(dir->fd, "", AT_EMPTY_PATH, STATX_BTIME, &info);
    return g_strdup_printf("%ju-%jd.%u", (uintmax_t)dir->info.st_ino,
                           (intmax_t)info.stx_btime.tv_sec, info.stx_btime.tv_nsec);
}

static bool is_temp_file(const char *, const char *name)
{
    return g_str_has_prefix(name, TAR_TEMP_PREFIX);
}

/* On these file systems, files can change without the local kernel producing inotify events. */
static bool is_shared_storage(int fd)
{
    static const uint32_t types[] = {NFS_SUPER_MAGIC,  CIFS_SUPER_MAGIC, SMB2_SUPER_MAGIC,
                                     CEPH_SUPER_MAGIC, AFS_FS_MAGIC,     OCFS2_SUPER_MAGIC,
                                     V9FS_MAGIC,       FUSE_SUPER_MAGIC};
    struct statfs info = {};
    fstatfs(fd, &info);
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        if ((uint32_t)info.f_type == types[i])
            return true;
    }
    return false;
}

static void create_tracker(void *data)
{
    FilesDir *dir = data;
    /* `dir->path` may name another directory than the open one. */
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", dir->fd);
    dir->tracker = tracker_new(path, is_temp_file);
    if (!dir->tracker)
        return;
    tracker_set_yield_func(dir->tracker, fiber_maybe_yield);
    dir->is_shared_storage = is_shared_storage(dir->fd);
    if (dir->is_shared_storage)
        tracker_disable_inotify(dir->tracker);
}

void fiber_fn files_dir_clean(FilesDir *dir)
{
    if (dir->is_cleaned)
        return;
    g_autoptr(SemaphoreGuard) lock = semaphore_acquire(&dir->tracker_lock, nullptr, nullptr);
    if (!dir->is_cleaned)
        dir->registration_fd = files_dir_recover(dir->fd);
    dir->is_cleaned = true;
}

Tracker *fiber_fn files_dir_get_tracker(FilesDir *dir, GError **error)
{
    g_autoptr(SemaphoreGuard) lock = semaphore_acquire(&dir->tracker_lock, nullptr, nullptr);
    if (!dir->tracker)
        thread_pool_run(create_tracker, dir);
    if (!dir->tracker)
        return fail_null(error, ERROR_DENIED,
                         "cannot read FILES_DIR (%s); set it to a directory that you own",
                         dir->path);
    return dir->tracker;
}
