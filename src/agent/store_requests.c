/*
 * The dependency store is a volume:
 *
 *     sets/SET/node_modules   an immutable dependency set
 *     sets/SET/manifest       the manager's metadata; its mtime is that of the last resolution
 *     sets/SET/size           a symbolic link to "BYTES", or to "BYTES BOOT_ID" until committed
 *     aliases/ALIAS           a symbolic link to the SET that a request resolved to at its mtime
 *     drafts/                 staging directories of sets that are being added or removed
 *
 * One rename adds or removes a set. A sandbox holds a read lock on the manifest of each set that it
 * uses. Eviction needs the write lock, which cannot be taken through a read-only mount.
 *
 * A new set is used before it is synced to disk, so a power failure could corrupt it. Until it is
 * committed, it is therefore valid only during the boot in which it was written.
 */
#include "agent/body.h"
#include "agent/record_io.h"
#include "agent/requests.h"
#include "agent/service.h"
#include "fs/alloc.h"
#include "fs/walk.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>

#define SETS_DIR STORE_DIR "/sets"
#define ALIASES_DIR STORE_DIR "/aliases"
#define STAGING_DIR STORE_DIR "/drafts"
#define COPIES_DIR STATE_DIR "/sets"
#define WORKSPACE_MODULES WORKSPACE "/node_modules"

constexpr time_t MAX_STAGING_AGE_SECONDS = 3600;
constexpr time_t MAX_ALIAS_AGE_SECONDS = 7 * 24 * 3600;

/* Returns the link's target, or "" on error. */
static char *read_link(const char *path)
{
    char target[PATH_MAX];
    ssize_t length = readlink(path, target, sizeof target);
    return xformat("%.*s", length < 0 ? 0 : (int)length, target);
}

static bool replace_link(const char *target, const char *path)
{
    auto_free char *temp_path = make_unique_name(path);
    if (symlink(target, temp_path) != 0)
        return false;
    return rename(temp_path, path) == 0;
}

/* Returns INT_MAX if `path` is missing. */
static time_t get_age_seconds(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 ? time(nullptr) - info.st_mtime : INT_MAX;
}

/* Returns "" if the kernel provides no boot id. */
static const char *get_boot_id(void)
{
    static char id[sizeof "01234567-0123-0123-0123-0123456789ab"];
    auto_close int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    return read(fd, id, sizeof id - 1) > 0 ? id : "";
}

static char *read_size_link(const char *set_id)
{
    auto_free char *path = xformat(SETS_DIR "/%s/size", set_id);
    return read_link(path);
}

static bool is_set_valid(const char *set_id)
{
    auto_free char *size = read_size_link(set_id);
    const char *space = strchr(size, ' ');
    return space ? space[1] && strcmp(space + 1, get_boot_id()) == 0 : *size != '\0';
}

static bool sync_file_system(const char *directory)
{
    auto_close int fd = open(directory, O_RDONLY | O_CLOEXEC);
    return syncfs(fd) == 0;
}

static bool send_set_not_found(void)
{
    errno = ENOENT;
    return record_send_errno("find", "the dependency set in the store");
}

/* `lock_type` is F_RDLCK or F_WRLCK. Returns the locked manifest's descriptor, or -1. */
static int lock_set(const char *set_id, short lock_type)
{
    auto_free char *path = xformat(SETS_DIR "/%s/manifest", set_id);
    int fd = open(path, (lock_type == F_RDLCK ? O_RDONLY : O_WRONLY) | O_CLOEXEC);
    if (fd < 0)
        return -1;
    /* EINVAL comes from gVisor releases that have no OFD locks. */
    bool is_locked =
        fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = lock_type}) == 0 || errno == EINVAL;
    if (!is_locked || access(path, F_OK) != 0)
        close_fd(&fd);
    return fd;
}

static bool write_to_pipe(void *fd, const void *bytes, size_t length)
{
    return write(*(int *)fd, bytes, length) == (ssize_t)length;
}

static ssize_t read_from_pipe(void *fd, const void **bytes)
{
    static char chunk[FRAME_MAX_PAYLOAD];
    *bytes = chunk;
    return read(*(int *)fd, chunk, sizeof chunk);
}

static bool extract_set(Tar *tar, const char *staging_path)
{
    auto_close int fd =
        mkdir(staging_path, 0755) == 0 ? open(staging_path, O_PATH | O_CLOEXEC) : -1;
    if (fd < 0)
        return tar_fail(tar, "create", staging_path);
    return tar_extract_all(tar, fd, EXTRACT_LINKS);
}

/*
 * Renames `staging_path` to `path`, or deletes it if `tar` has an error, and closes `tar`. An
 * existing `path` is a success: another manager has added the same set.
 */
static bool finish_staging(Tar *tar, const char *staging_path, const char *path)
{
    if (!tar_get_error(tar, nullptr) && rename(staging_path, path) != 0 && errno != ENOTEMPTY &&
        errno != EEXIST)
        tar_fail(tar, "create", path);
    remove_tree(AT_FDCWD, staging_path);
    return body_close_tar(tar);
}

static bool copy_set(const char *source, const char *destination)
{
    int pipe_fds[2];
    pid_t writer_pid = pipe(pipe_fds) == 0 ? fork() : -1;
    if (writer_pid < 0)
        return record_send_errno("copy", source);
    if (writer_pid == 0) {
        close(pipe_fds[0]);
        Tar *tar = tar_writer_new(write_to_pipe, &pipe_fds[1]);
        tar_add_tree(tar, AT_FDCWD, source, "", nullptr, nullptr);
        _exit(tar_finish(tar) ? 0 : 1);
    }
    close(pipe_fds[1]);

    mkdir(COPIES_DIR, 0755);
    auto_free char *staging_path = make_unique_name(destination);
    Tar *tar = tar_reader_new(read_from_pipe, &pipe_fds[0], UINT64_MAX);
    bool is_extracted = extract_set(tar, staging_path);
    for (const void *padding; is_extracted && read_from_pipe(&pipe_fds[0], &padding) > 0;)
        continue;
    close(pipe_fds[0]);
    int status = 1;
    waitpid(writer_pid, &status, 0);
    errno = EIO;
    /* Later runs load the copy without a validity check, so it is synced before the rename. */
    if (is_extracted && (status != 0 || !sync_file_system(staging_path)))
        tar_fail(tar, "copy", source);
    return finish_staging(tar, staging_path, destination);
}

/* Keeps the copy that is being replaced, because a running process may have loaded part of it. */
static void remove_old_copies(void)
{
    if (service_is_any_running())
        return;
    auto_free char *current_path = read_link(MODULES_LINK);
    auto_closedir DIR *directory = opendir(COPIES_DIR);
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        if (!strstr(current_path, entry->d_name))
            remove_tree(directory_get_fd(directory), entry->d_name);
    }
}

/*
 * Makes Node's module resolution reach MODULES_LINK. If the image has its own /node_modules, the
 * link can replace the workspace's, but only for one script: `npm install` would remove it.
 */
static bool ensure_modules_link_resolves(LinkMode mode)
{
    auto_free char *root_target = read_link("/node_modules");
    auto_free char *workspace_target = read_link(WORKSPACE_MODULES);
    if (strcmp(root_target, MODULES_LINK) == 0 || strcmp(workspace_target, MODULES_LINK) == 0)
        return true;
    if (mode != LINK_MODE_ONE_SCRIPT || rmdir(WORKSPACE_MODULES) != 0)
        return false;
    return symlink(MODULES_LINK, WORKSPACE_MODULES) == 0;
}

static bool create_set_link(const char *target, const char *path)
{
    if (!replace_link(target, path))
        return record_send_errno("link", target);
    return true;
}

static bool link_set(const char *set_id, LinkMode mode)
{
    auto_free char *store_path = path_join(SETS_DIR, set_id);
    if (mode == LINK_MODE_TYPESCRIPT)
        return create_set_link(store_path, TYPESCRIPT_LINK);

    auto_free char *copy_path = mode == LINK_MODE_COPY ? path_join(COPIES_DIR, set_id) : nullptr;
    if (copy_path && access(copy_path, F_OK) != 0) {
        remove_old_copies();
        if (!copy_set(store_path, copy_path))
            return false;
    }
    /* npm installs into the nearest node_modules, which must not be the read-only one in "/". */
    mkdir("/tmp/node_modules", 0755);
    mkdir(HOME_DIR "/node_modules", 0755);

    auto_free char *modules_path = path_join(copy_path ?: store_path, "node_modules");
    return create_set_link(modules_path, MODULES_LINK);
}

bool handle_link(const AgentRequest *request)
{
    const LinkParams params = request->params.link;
    if (params.mode != LINK_MODE_TYPESCRIPT && !ensure_modules_link_resolves(params.mode))
        return record_send_error(
            EEXIST, "the image has a /node_modules of its own, so dependencies cannot be linked "
                    "there; move that directory in the image, or run `npm install` in a sandbox");
    auto_free char *alias_path = path_join(ALIASES_DIR, request->alias);
    auto_free char *set_id = read_link(alias_path);
    /* Under gVisor each container has its own boot id, so a new set would never pass this check. */
    bool is_usable =
        params.is_just_published ||
        (get_age_seconds(alias_path) <= params.max_age_seconds && is_set_valid(set_id));
    int manifest_fd = is_usable ? lock_set(set_id, F_RDLCK) : -1;
    if (manifest_fd < 0)
        return send_set_not_found();

    /*
     * The lock normally lasts until this process exits. A stopped named sandbox holds no locks, so
     * it uses a copy, and needs the lock only during this request.
     */
    auto_close int copy_lock_fd = params.mode == LINK_MODE_COPY ? manifest_fd : -1;
    if (!link_set(set_id, params.mode))
        return false;
    if (!body_write_file(manifest_fd))
        return record_send_errno("read the manifest of", set_id);
    return true;
}

static bool add_alias(const char *alias, const char *set_id)
{
    auto_free char *alias_path = path_join(ALIASES_DIR, alias);
    auto_close int manifest_fd = lock_set(set_id, F_RDLCK);
    if (manifest_fd < 0)
        return send_set_not_found();
    if (futimens(manifest_fd, nullptr) != 0)
        return record_send_errno("update the manifest of", set_id);
    if (!replace_link(set_id, alias_path))
        return record_send_errno("write", alias_path);
    return true;
}

bool handle_alias(const AgentRequest *request)
{
    if (!is_set_valid(request->set_id))
        return send_set_not_found();
    return add_alias(request->alias, request->set_id);
}

static void remove_expired_entries(const char *directory_path, time_t max_age_seconds)
{
    mkdir(directory_path, 0755);
    auto_closedir DIR *directory = opendir(directory_path);
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        auto_free char *path = path_join(directory_path, entry->d_name);
        if (get_age_seconds(path) > max_age_seconds)
            remove_tree(AT_FDCWD, path);
    }
}

static int is_set_entry(const struct dirent *entry)
{
    return path_is_safe_relative(entry->d_name);
}

static time_t get_set_age_seconds(const char *set_id)
{
    auto_free char *manifest_path = xformat(SETS_DIR "/%s/manifest", set_id);
    return get_age_seconds(manifest_path);
}

static int compare_oldest_first(const struct dirent **a, const struct dirent **b)
{
    time_t difference = get_set_age_seconds((*b)->d_name) - get_set_age_seconds((*a)->d_name);
    return (difference > 0) - (difference < 0);
}

static uint64_t get_set_bytes(const char *set_id)
{
    auto_free char *size = read_size_link(set_id);
    return strtoull(size, nullptr, 10);
}

/* Returns false if the set is in use or cannot be removed. */
static bool evict_set(const char *set_id)
{
    auto_close int manifest_fd = lock_set(set_id, F_WRLCK);
    if (manifest_fd < 0 && errno != ENOENT) /* a corrupt set may have no manifest */
        return false;
    auto_free char *path = path_join(SETS_DIR, set_id);
    auto_free char *staging_path = make_unique_name(STAGING_DIR "/");
    if (rename(path, staging_path) != 0)
        return false;
    return remove_tree(AT_FDCWD, staging_path);
}

typedef struct {
    PruneResult evicted;
    uint64_t remaining_bytes;
} EvictionResult;

/* Evicts unused sets, oldest first, until the store holds at most `max_bytes`. */
static EvictionResult shrink_store(uint64_t max_bytes)
{
    remove_expired_entries(STAGING_DIR, MAX_STAGING_AGE_SECONDS);
    remove_expired_entries(ALIASES_DIR, MAX_ALIAS_AGE_SECONDS);
    mkdir(SETS_DIR, 0755);

    EvictionResult result = {};
    struct dirent **sets = nullptr;
    int count = scandir(SETS_DIR, &sets, is_set_entry, compare_oldest_first);
    for (int i = 0; i < count; i++)
        result.remaining_bytes += get_set_bytes(sets[i]->d_name);
    for (int i = 0; i < count; i++) {
        uint64_t bytes = get_set_bytes(sets[i]->d_name);
        if (result.remaining_bytes > max_bytes && evict_set(sets[i]->d_name)) {
            result.evicted.set_count++;
            result.evicted.freed_bytes += bytes;
            result.remaining_bytes -= bytes;
        }
        free(sets[i]);
    }
    free(sets);
    return result;
}

bool handle_prune(const AgentRequest *)
{
    const PruneResult result = shrink_store(0).evicted;
    return body_write(nullptr, &result, sizeof result);
}

/* The installer's tar is untrusted and may contain these names, so neither is overwritten. */
static bool write_set_metadata(Tar *tar, const char *staging_path, const char *manifest)
{
    auto_free char *manifest_path = path_join(staging_path, "manifest");
    auto_close int fd = open(manifest_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0 || dprintf(fd, "%s", manifest) < 0)
        return tar_fail(tar, "write", manifest_path);

    /* Without a boot id, the set is committed immediately. */
    const char *boot_id = get_boot_id();
    if (!*boot_id && !sync_file_system(staging_path))
        return tar_fail(tar, "sync", staging_path);
    auto_free char *size_path = path_join(staging_path, "size");
    auto_free char *size =
        xformat("%ju%s%s", (uintmax_t)tar_get_content_bytes(tar), *boot_id ? " " : "", boot_id);
    if (symlink(size, size_path) != 0)
        return tar_fail(tar, "write", size_path);
    return true;
}

/* Extracts the set, and frees its name and space in the store. Errors are recorded in `tar`. */
static bool stage_set(Tar *tar, const AgentRequest *request, const char *staging_path,
                      const char *path)
{
    if (!extract_set(tar, staging_path))
        return false;
    errno = EIO;
    if (!body_drain())
        return tar_fail(tar, "receive", "the dependency set");
    if (!write_set_metadata(tar, staging_path, request->manifest))
        return false;
    if (access(path, F_OK) == 0) {
        if (is_set_valid(request->set_id))
            return true;
        if (!evict_set(request->set_id))
            return tar_fail(tar, "replace", path);
    }
    uint64_t max_other_bytes = request->params.max_store_bytes - tar_get_content_bytes(tar);
    if (shrink_store(max_other_bytes).remaining_bytes <= max_other_bytes)
        return true;
    errno = EDQUOT;
    return tar_fail(tar, "fit", "the dependency set beside those that sandboxes are using");
}

bool handle_publish(const AgentRequest *request)
{
    shrink_store(request->params.max_store_bytes);

    auto_free char *staging_path = make_unique_name(STAGING_DIR "/");
    auto_free char *path = path_join(SETS_DIR, request->set_id);
    Tar *tar = tar_reader_new(body_read, nullptr, request->params.max_store_bytes);
    stage_set(tar, request, staging_path, path);

    /* If the disk is smaller than the store's limit, only ENOSPC can trigger an eviction. */
    int error_number;
    if (tar_get_error(tar, &error_number) && error_number == ENOSPC)
        shrink_store(0);
    if (!finish_staging(tar, staging_path, path))
        return false;
    return add_alias(request->alias, request->set_id);
}

bool handle_commit_set(const AgentRequest *request)
{
    auto_close int manifest_fd = lock_set(request->set_id, F_RDLCK);
    if (manifest_fd < 0)
        return send_set_not_found();
    auto_free char *path = xformat(SETS_DIR "/%s/size", request->set_id);
    auto_free char *size = read_link(path);
    size[strcspn(size, " ")] = '\0';
    if (!sync_file_system(SETS_DIR))
        return record_send_errno("sync", SETS_DIR);
    if (!replace_link(size, path))
        return record_send_errno("write", path);
    return true;
}
