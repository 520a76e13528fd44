/* The paths in a tracked tree that have changed since a point in time. A tracker can have many. */
#pragma once

#include "fs/clock.h"
#include "fs/tracker.h"

#include <sys/stat.h>
#include <sys/types.h>

typedef struct ChangeSet ChangeSet;

typedef struct {
    char *path;   /* relative to the set's prefix */
    bool existed; /* before the first change */
    bool was_directory;
    bool
        predates_sync; /* the copy may lack the entry, but it has not changed since the last sync */
} ChangedPath;

/* Returns an empty set that records later changes under `prefix`, which is "" or ends in "/". */
ChangeSet *fiber_fn change_set_new(Tracker *tracker, const char *prefix);
void change_set_free(ChangeSet *set);

/* Updates every change set of the same tracker. */
void fiber_fn change_set_refresh(ChangeSet *set);

/* Adds every entry whose ctime is `time` or later, and its descendants, as created. */
void change_set_add_since(ChangeSet *set, struct timespec time);

/* The metadata of one path in a remote copy of the tree. */
typedef struct {
    const char *path;
    mode_t mode;
    off_t size;
    int64_t modified_ns;
} RemoteEntry;

/* Calls `visitor` for each entry under the prefix that is not in `set`. */
typedef void RemoteEntryVisitor(const RemoteEntry *entry, void *context);
void change_set_visit_unchanged(const ChangeSet *set, RemoteEntryVisitor *visitor, void *context);

/* Returns a set with every entry as created, for a copy last synchronized at `sync_ns`. */
ChangeSet *fiber_fn change_set_new_for_copy(Tracker *tracker, int64_t sync_ns);

/*
 * Compares `remote` with the local entry at `remote->path`. Removes the path from `set` if they
 * match, and otherwise records an update or deletion.
 */
void change_set_reconcile(ChangeSet *set, const RemoteEntry *remote);

/*
 * Whether the local entry at `path` has changed since the copy was synchronized, while the copy's
 * `remote_mtime` indicates no change since then.
 */
bool change_set_is_newer_than_copy(const ChangeSet *set, const char *path,
                                   struct timespec remote_mtime);

/* Makes `set` also record the entries whose GID changes. */
void change_set_track_gids(ChangeSet *set);

/* Opens the directory at the set's prefix. Returns -1 with errno set. */
int change_set_open_directory(const ChangeSet *set);

/* Returns the total size of the tracker's entries at the last refresh. */
uint64_t change_set_get_total_bytes(const ChangeSet *set);

bool change_set_is_empty(const ChangeSet *set);
bool change_set_contains(const ChangeSet *set, const char *path);

/* Whether the entry `path`, for which lstat() has just returned `info`, has an unsent change. */
bool change_set_has_unsent_change(ChangeSet *set, const char *path, const struct stat *info);

/* Adds `path` as updated, unless the snapshot has the version `expected`. Null expects no entry. */
void change_set_add_if_different(ChangeSet *set, const char *path, const struct stat *expected);

/* Adds `path` as deleted, unless the snapshot has it. */
void change_set_add_if_missing(ChangeSet *set, const char *path, bool was_directory);

/* Refreshes `path`, then removes it from `set` or, with `in_all_sets`, from all its tracker's. */
void change_set_ignore_change(ChangeSet *set, const char *path, bool in_all_sets);

/* Empties `set` into an array sorted by path, valid until the next drain or acknowledgement. */
const ChangedPath *change_set_drain(ChangeSet *set, size_t *count);

/* Frees the drained array. Its paths in `failed_paths`, each NUL-terminated, return to `set`. */
void change_set_acknowledge(ChangeSet *set, const char *failed_paths, size_t length);
