/*
 * Two-way synchronization of a directory, by sending change archives in alternating directions.
 *
 * Each side knows its own unsent changes, which makes the comparison three-way. If both sides have
 * changed a file, the sandbox's version keeps the name, and the other becomes a conflict copy
 * (conflict.h). Any write wins over a deletion. A file that is open for writing counts as changed,
 * because later writes to a replaced file would be lost. A received file that is identical to the
 * local one, as after a reconnection, is not rewritten.
 */
#pragma once

#include "fs/changes.h"

typedef enum {
    SIDE_HOST,    /* accepts no symbolic links; received changes enter its other change sets */
    SIDE_SANDBOX, /* received changes enter none of its change sets, as no run made them */
} SyncSide;

typedef struct {
    ChangeSet *local_changes; /* not yet sent to the other side */
    SyncSide side;
    uint64_t max_bytes; /* on SIDE_HOST, no received file may grow the directory beyond this */
    bool has_unreliable_leases; /* see file_is_open_for_writing() */

    /* Receives the path of each conflict copy that is created or received. May be null. */
    void (*on_conflict)(void *data, const char *path);
    void *data;
} SyncTarget;

/*
 * Applies the change archive in `tar`. After an entry fails, later writes are still applied, but
 * deletions are not. Returns the unapplied paths for the sender's change_set_acknowledge(); free()
 * their bytes. If the archive is truncated the list is empty, because the remainder is unknown.
 */
[[nodiscard]] TarBuffer fiber_fn sync_apply_changes(const SyncTarget *target, Tar *tar);
