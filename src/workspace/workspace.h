/* A sandbox's working directory: uploads, FILES_DIR synchronization and each run's change list. */
#pragma once

#include "agent_client/requests.h"
#include "fs/changes.h"
#include "workspace/files_dir.h"
#include "workspace/path_list.h"
#include "workspace/write_log.h"

typedef struct Workspace Workspace;

/*
 * Persists the host time at which a named sandbox's copy last had all the host's changes. Size and
 * mtime alone cannot tell the next manager which files were replaced since. A stale time is safe:
 * that manager then sends more files. The callbacks must not yield.
 */
typedef struct {
    int64_t (*load)(void *data, const char *directory_id); /* returns 0 if none is stored */
    bool (*save)(void *data, const char *directory_id, int64_t time_ns);
    void *data;
} SyncTimeStore;

typedef struct {
    FilesDir *files; /* or null */
    gid_t owner_gid; /* the container's GID if `files` is bind-mounted, otherwise 0 */
    uint64_t disk_bytes;
    bool has_write_log;            /* the container's preload library is from this release */
    SyncTimeStore sync_time_store; /* zeroed unless the sandbox outlives the manager */
} WorkspaceSpec;

Workspace *workspace_new(Channel *channel, const WorkspaceSpec *spec);
void workspace_free(Workspace *workspace);

/*
 * Declares that several calls use the workspace. Cancellation then lets a request in progress
 * finish, because interrupting it would drop the other calls' checkpoints.
 */
void workspace_share(Workspace *workspace);
bool workspace_is_shared(const Workspace *workspace);

bool fiber_fn workspace_upload(Workspace *workspace, TarCallback *write_entries, void *data,
                               Scope *scope, GError **error);

/* agent_remove_path() on the workspace's open stream, which saves the agent a fork. */
bool fiber_fn workspace_remove_path(Workspace *workspace, const char *path, Scope *scope,
                                    GError **error);

/* Synchronization (files_sync.c). */

/* A push copies changes from FILES_DIR to ./files, and a pull from ./files to FILES_DIR. */
bool fiber_fn workspace_push(Workspace *workspace, Scope *scope, GError **error);
bool fiber_fn workspace_pull(Workspace *workspace, Scope *scope, GError **error);

/*
 * Pulls and then pushes, before a call on a persistent sandbox. It fails only if the call cannot
 * run, because the call may fix the cause of any other error. The pull after the call reports a
 * pull error, and workspace_take_warning() a push error.
 */
bool fiber_fn workspace_sync(Workspace *workspace, Scope *scope, GError **error);

/* The last pull of a persistent sandbox. It also restores the open files that the host replaced. */
bool fiber_fn workspace_flush(Workspace *workspace, Scope *scope, GError **error);

/* Returns the text about new conflict copies and a stale ./files for a reply, or nullptr. */
char *workspace_take_warning(Workspace *workspace);

/* Returns the g_get_monotonic_time() of the last successful pull of a copy, or 0. */
int64_t workspace_get_last_pull_us(const Workspace *workspace);

/* When a copy of FILES_DIR was last synchronized, on each side's clock. Zero means never. */
typedef struct {
    int64_t host_ns, engine_ns;
} SyncTimes;

/* The first push, when ./files is a volume that an earlier container used. Updates `times`. */
bool fiber_fn workspace_push_to_reused_volume(Workspace *workspace, SyncTimes *times, Scope *scope,
                                              GError **error);

/* Change lists (checkpoint.c). */

typedef enum {
    CHECKPOINT_ALL_CHANGES,
    CHECKPOINT_DELETIONS, /* affects neither other runs' attribution nor their owner GIDs */
} CheckpointKind;

/* The start of change tracking for one run. */
typedef struct {
    Workspace *workspace;
    uint8_t id;
    CheckpointKind kind;
    BindMountRun run;
    WriteLog write_log;
    bool was_collected;
} Checkpoint;

/* After a success, the caller must call workspace_end_checkpoint(). */
bool fiber_fn workspace_begin_checkpoint(Workspace *workspace, CheckpointKind kind,
                                         Checkpoint *checkpoint, Scope *scope, GError **error);

/* Excludes `path`, which is about to be uploaded, from the change lists of the active runs. */
void workspace_record_input(Workspace *workspace, const char *path);

typedef struct {
    const char *path;
    ChangeKind kind;
    bool is_uncertain; /* another call or the host may have made the change */
} FileChange;

/* Receives one change of a non-directory, and may read its content from `tar`. False stops. */
typedef bool fiber_fn ChangeHandler(void *data, Tar *tar, const TarEntry *entry,
                                    const FileChange *change);

/* After a failed pull, passes each unsaved file to `handler`. */
bool fiber_fn workspace_export_unsaved(Workspace *workspace, ChangeHandler *handler, void *data,
                                       GError **error);

/* The entries that were deleted in FILES_DIR. A directory is listed unless its content is. */
typedef struct {
    PathList paths;
    bool has_directory;
} Deletions;

/*
 * Reports the changes since `checkpoint`, except those of calls other than `call_id`. If `handler`
 * is null, only `deletions` is filled in.
 */
bool fiber_fn workspace_collect_changes(Checkpoint *checkpoint, uint32_t call_id,
                                        ChangeHandler *handler, void *data, Deletions *deletions,
                                        Scope *scope, GError **error);

/*
 * Ends `checkpoint` and pulls, even if the run was cancelled. With `is_over_disk_limit`, a copy is
 * not pulled, so its changes are discarded if the container ends.
 */
bool fiber_fn workspace_end_checkpoint(Checkpoint *checkpoint, bool is_over_disk_limit,
                                       GError **error);
