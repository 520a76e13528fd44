/* The handlers for change lists and for the synchronization of ./files. */
#include "agent/body.h"
#include "agent/disk_counters.h"
#include "agent/files_link.h"
#include "agent/manifest.h"
#include "agent/record_io.h"
#include "agent/requests.h"
#include "agent/volume_scrub.h"
#include "agent/write_log_file.h"
#include "fs/alloc.h"
#include "fs/sync.h"
#include "fs/walk.h"
#include "wire/files_path.h"
#include "wire/write_log.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WATCHED_FLAG STATE_DIR "/watched"

constexpr uint64_t ENTRY_OVERHEAD_BYTES = 4096;

static Tracker *tracker;
static FilesAccess files_access;
static bool has_copy;       /* ./files is a copy of FILES_DIR */
static bool has_link;       /* ./files is a link to FILES_TARGET_DIR */
static int link_errno;      /* of a files_link_restore() that no call has reported */
static ChangeSet *unpulled; /* under ./files */

/*
 * The host has every change older than this file's mtime, and the next manager pulls the rest. Each
 * host directory has its own file. Otherwise a replacement directory would appear to have deleted
 * files that it never had.
 */
static char *sync_time_path;

static char *manifest_path; /* null unless the sandbox is named */

typedef struct {
    ChangeSet *changes; /* null if the checkpoint is unused */
    int write_log_fd;   /* or -1 */
} AgentCheckpoint;

static AgentCheckpoint checkpoints[MAX_CHECKPOINTS];

static bool has_prefix(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* In a mounted ./files, the two directories themselves are tracked, so that a deletion is listed.
 */
static bool is_ignored(const char *path, const char *name)
{
    if (has_prefix(name, ENTRY_PREFIX) || has_prefix(name, TAR_TEMP_PREFIX))
        return true;
    if (files_access == FILES_ACCESS_NONE || !has_prefix(path, FILES_NAME "/"))
        return strcmp(name, "node_modules") == 0 || strcmp(name, ".git") == 0;
    return !has_copy && (strstr(path, "/node_modules/") || strstr(path, "/.git/"));
}

/* If nothing is unpulled, stores a time after `transfer_time`, when the two sides last matched. */
static void update_sync_time(struct timespec transfer_time)
{
    const struct timespec now = timespec_from_ns(wait_for_file_time_after(transfer_time));
    change_set_refresh(unpulled);
    if (!change_set_is_empty(unpulled))
        return;
    auto_close int fd = open(sync_time_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    if (fd >= 0)
        futimens(fd, (struct timespec[]){now, now});

    static uint64_t manifest_version;
    if (manifest_path && manifest_version != tracker_get_structure_version(tracker)) {
        manifest_save(manifest_path, unpulled);
        manifest_version = tracker_get_structure_version(tracker);
    }
}

static ssize_t write_listing_chunk(void *, const char *bytes, size_t length)
{
    return body_write(nullptr, bytes, length) ? (ssize_t)length : 0;
}

typedef struct {
    FILE *stream;
    uint64_t total_bytes;
} Listing;

/* Omits symbolic links and unreadable files, which the host never receives. */
static void add_to_listing(const RemoteEntry *entry, void *data)
{
    Listing *listing = data;
    if (!S_ISDIR(entry->mode) && !(S_ISREG(entry->mode) && entry->mode & S_IRUSR))
        return;
    listing->total_bytes += (uint64_t)entry->size + ENTRY_OVERHEAD_BYTES;
    (void)fprintf(listing->stream, "%u %jd %" PRId64 " %s%c", entry->mode & S_IFMT,
                  (intmax_t)entry->size, entry->modified_ns, entry->path, '\0');
}

static bool watch_copy(const char *directory_id, WatchParams params)
{
    sync_time_path = xformat(STATE_DIR "/copied-%s", directory_id);
    if (params.outlives_manager) {
        manifest_path = xformat(STATE_DIR "/manifest-%s", directory_id);
        manifest_add_deletions(manifest_path, unpulled);
    }
    if (params.should_scrub) {
        update_sync_time(get_real_time());
    } else {
        struct stat info = {};
        stat(sync_time_path, &info);
        change_set_add_since(unpulled, info.st_mtim);
    }
    Listing listing = {
        .stream = fopencookie(nullptr, "w", (cookie_io_functions_t){.write = write_listing_chunk})};
    if (!listing.stream)
        return record_send_errno("list", "./" FILES_NAME);
    change_set_visit_unchanged(unpulled, add_to_listing, &listing);
    /* These bytes are already exempt, unless they came with a reused volume. */
    if (disk_counters->exempt_bytes < listing.total_bytes)
        disk_counters->exempt_bytes = listing.total_bytes;
    if (fclose(listing.stream) != 0)
        return record_send_errno("list", "./" FILES_NAME);
    return true;
}

/* An unreadable entry could not be saved. The tracker does the same for the descendants. */
static void make_copy_readable(void)
{
    constexpr mode_t READ_BITS = S_IRUSR | S_IXUSR;
    if (!has_copy)
        return;
    const char *path = files_link_get_target();
    struct stat info;
    if (stat(path, &info) == 0 && ~info.st_mode & READ_BITS)
        chmod(path, (info.st_mode & 07777) | READ_BITS);
}

/* An earlier call may have removed or replaced ./files. */
static void restore_files_dir(void)
{
    if (!has_link)
        mkdir(WORKSPACE_FILES_DIR, 0755);
    else if (!files_link_restore())
        link_errno = errno;
}

bool handle_watch(const AgentRequest *request)
{
    const WatchParams params = request->params.watch;
    if (params.should_scrub && !volume_scrub(params.scrub_since_ns))
        return record_send_errno("clean", "./" FILES_NAME);
    files_access = params.files_access;
    has_copy = params.files_access == FILES_ACCESS_COPY;
    has_link = params.files_access != FILES_ACCESS_NONE && files_link_is_supported();
    if (has_link)
        restore_files_dir();
    make_copy_readable();
    const TrackerOptions options = {.skip = is_ignored,
                                    .graft_path = has_link ? FILES_TARGET_DIR : nullptr,
                                    .readable_prefix = has_copy ? FILES_NAME "/" : nullptr};
    tracker = tracker_new_with_options(WORKSPACE, &options);
    if (!tracker)
        return record_send_errno("watch", WORKSPACE);
    if (params.files_access == FILES_ACCESS_NONE)
        return true;
    unpulled = change_set_new(tracker, FILES_NAME "/");
    if (has_copy)
        return watch_copy(request->directory_id, params);
    change_set_track_gids(unpulled);
    /* If an earlier watch existed, the writes since it ended were not tracked. */
    if (mkdir(WATCHED_FLAG, 0755) != 0)
        mkdir(UNTRACKED_WRITES_FLAG, 0755);
    return true;
}

static void checkpoint_clear(AgentCheckpoint *checkpoint)
{
    if (!checkpoint->changes)
        return;
    change_set_free(checkpoint->changes);
    write_log_close(checkpoint->write_log_fd);
    checkpoint->changes = nullptr;
}

bool handle_checkpoint(const AgentRequest *request)
{
    restore_files_dir();
    AgentCheckpoint *checkpoint = &checkpoints[request->params.checkpoint.id];
    checkpoint_clear(checkpoint);
    checkpoint->write_log_fd = request->params.checkpoint.uses_write_log ? write_log_open() : -1;
    checkpoint->changes = change_set_new(tracker, "");
    return true;
}

static bool send_changes(ChangeSet *changes, int write_log_fd, bool only_deletions)
{
    Tar *tar = body_tar_writer_new();
    if (write_log_fd < 0 || write_log_pack(write_log_fd, tar)) {
        if (only_deletions)
            changes_pack_deletions(tar, changes);
        else
            changes_pack(tar, changes);
    }
    tar_finish(tar);
    return body_close_tar(tar);
}

bool handle_collect(const AgentRequest *request)
{
    AgentCheckpoint *checkpoint = &checkpoints[request->params.checkpoint.id];
    if (!checkpoint->changes)
        return record_send_error(
            ESRCH, "the script ran, but its changed files cannot be listed, because another "
                   "transfer in this sandbox was interrupted; list the files with another call");
    if (has_link)
        restore_files_dir();
    make_copy_readable();
    change_set_refresh(checkpoint->changes);
    bool is_sent = send_changes(checkpoint->changes, checkpoint->write_log_fd,
                                request->params.checkpoint.lists_only_deletions);
    checkpoint_clear(checkpoint);
    if (!is_sent || !link_errno)
        return is_sent;
    errno = link_errno;
    link_errno = 0;
    return record_send_errno("move",
                             "./" FILES_NAME ".unsaved-*, which had replaced the link ./" FILES_NAME
                             ", into FILES_DIR");
}

bool handle_drop_checkpoint(const AgentRequest *request)
{
    checkpoint_clear(&checkpoints[request->params.checkpoint.id]);
    return true;
}

static bool send_paths(ChangeSet *set)
{
    size_t count;
    const ChangedPath *changes = change_set_drain(set, &count);
    for (size_t i = 0; i < count; i++)
        body_write(nullptr, changes[i].path, strlen(changes[i].path) + 1);
    return true;
}

static bool send_path_if_owned(void *root_path, const char *path, const struct stat *info)
{
    const char *slash = path + strlen(root_path);
    if (*slash && info->st_gid == getegid())
        body_write(nullptr, slash + 1, strlen(slash));
    return true;
}

static bool has_active_checkpoint(void)
{
    for (int i = 0; i < MAX_CHECKPOINTS; i++) {
        if (checkpoints[i].changes)
            return true;
    }
    return false;
}

bool handle_pull(const AgentRequest *)
{
    static bool last_pull_had_changes;
    static struct timespec last_pull_time;
    /* A running script may have removed the link in order to use the working directory. */
    if (has_link && !has_active_checkpoint())
        restore_files_dir();
    make_copy_readable();
    change_set_refresh(unpulled);
    /* A manager that fails to apply a pull sends REQUEST_REQUEUE_PATHS or closes the stream. */
    change_set_acknowledge(unpulled, "", 0);
    if (last_pull_had_changes && has_copy)
        update_sync_time(last_pull_time);
    last_pull_time = get_real_time();
    last_pull_had_changes = !change_set_is_empty(unpulled);
    if (!has_copy && rmdir(UNTRACKED_WRITES_FLAG) == 0)
        walk_tree(files_link_get_target(), send_path_if_owned, (char *)files_link_get_target());
    if (!last_pull_had_changes)
        return true;
    return has_copy ? send_changes(unpulled, -1, false) : send_paths(unpulled);
}

bool handle_requeue_paths(const AgentRequest *)
{
    TarBuffer paths = {};
    const void *bytes;
    for (ssize_t length; (length = body_read(nullptr, &bytes)) > 0;)
        tar_buffer_append(&paths, bytes, (size_t)length);
    tar_buffer_append(&paths, "", 1);
    change_set_acknowledge(unpulled, paths.bytes, paths.length);
    free(paths.bytes);
    return true;
}

bool handle_push(const AgentRequest *request)
{
    mkdir(files_link_get_target(), 0755);
    Tar *tar = body_tar_reader_new();
    TarBuffer failed_paths =
        sync_apply_changes(&(SyncTarget){.local_changes = unpulled, .side = SIDE_SANDBOX}, tar);
    body_write(nullptr, failed_paths.bytes, failed_paths.length);
    free(failed_paths.bytes);
    update_sync_time(get_real_time());
    /* Replaced and deleted files no longer need their exemption. */
    const PushParams params = request->params.push;
    uint64_t copy_bytes = params.total_bytes + params.entry_count * ENTRY_OVERHEAD_BYTES;
    if (disk_counters->exempt_bytes > copy_bytes)
        disk_counters->exempt_bytes = copy_bytes;
    return body_close_tar(tar);
}
