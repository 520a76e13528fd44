/*
 * Concurrent runs share a bind-mounted FILES_DIR, so each container has its own owner GID, which
 * identifies the files that it writes. Those files get the directory's GID back once no active run
 * could mistake them for its own changes, or when too many paths are pending.
 */
#pragma once

#include "io/scope.h"

#include <sys/types.h>

/* The state of one directory. */
typedef struct {
    int directory_fd; /* borrowed */
    gid_t directory_gid;
    uint64_t run_count;    /* runs started, which serves as a logical clock */
    GQueue active_runs;    /* of BindMountRun, oldest first */
    GQueue pending_chowns; /* path lists that wait for those runs to end */
    size_t pending_bytes;
    uint64_t restored_run_count; /* `run_count` when the last restored list was queued */
    Semaphore chown_lock;
} OwnerGids;

/* Schedules a chown to the directory's GID for those NUL-terminated `paths` that have `gid`. */
void fiber_fn owner_gids_queue_restore(OwnerGids *gids, gid_t gid, const GString *paths);

/* The interval during which one run can observe changes in the directory. */
typedef struct {
    OwnerGids *gids;
    uint64_t sequence_number;
    gid_t gid;
    GHashTable *concurrent_gids; /* of the runs that have overlapped this one */
    GList link;
} BindMountRun;

void bind_mount_run_begin(BindMountRun *run, OwnerGids *gids, gid_t gid);
void fiber_fn bind_mount_run_end(BindMountRun *run);

bool bind_mount_run_has_overlapped(const BindMountRun *run, gid_t gid);
bool bind_mount_run_has_concurrent_runs(const BindMountRun *run);

/* Whether owner GIDs that `run` may need for attribution were restored early. */
bool bind_mount_run_has_lost_gids(const BindMountRun *run);
