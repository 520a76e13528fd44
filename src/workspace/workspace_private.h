#pragma once

#include "workspace/workspace.h"

struct Workspace {
    WorkspaceSpec spec;
    AgentClient client;
    Semaphore client_lock;
    bool is_shared;
    Checkpoint *checkpoints[MAX_CHECKPOINTS];

    /* The remaining fields apply only if ./files is a copy. */
    char *directory_id;
    ChangeSet *unpushed;    /* the host's changes */
    uint64_t copied_bytes;  /* the copy's size, which a pull may return beyond the disk limit */
    int64_t sync_ns;        /* when the copy last had all the host's changes */
    int64_t stored_sync_ns; /* the value in `spec.sync_time_store` */
    int64_t last_pull_us;
    char *push_error;   /* the message of the last push, if it failed */
    PathList conflicts; /* the conflict copies that no reply has named */
};

static inline bool workspace_has_copy(const Workspace *workspace)
{
    return workspace->spec.files && !workspace->spec.owner_gid;
}

/* Exclusive use of `Workspace.client`, and the scope for its requests. */
typedef struct {
    Semaphore *semaphore;
    Scope scope;
} WorkspaceLock;

/* Also calls workspace_open_stream() if the stream is closed. Clear `lock` even after a failure. */
bool fiber_fn workspace_acquire_lock(Workspace *workspace, WorkspaceLock *lock, Scope *scope,
                                     GError **error);
void workspace_lock_clear(WorkspaceLock *lock);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(WorkspaceLock, workspace_lock_clear)

/*
 * Opens the request stream and starts change tracking. The agent keeps no state from an earlier
 * stream, so a copy is compared in full. `volume_times` is null unless the copy is a reused volume.
 */
bool fiber_fn workspace_open_stream(Workspace *workspace, const SyncTimes *volume_times,
                                    Scope *scope, GError **error);

/* Finishes an exchange whose reply is a change archive, within the disk limit. */
bool fiber_fn workspace_receive_changes(const Workspace *workspace, AgentExchange *exchange,
                                        TarCallback *read_entries, void *data, GError **error);
