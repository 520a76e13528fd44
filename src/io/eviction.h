/* Limits the size of a cache directory by evicting its oldest entries. */
#pragma once

#include "io/scope.h"

typedef struct {
    char *directory;
    uint64_t max_bytes;
    char *prefix;         /* only entries with this name prefix count; nullptr for all */
    uint64_t added_bytes; /* since the last eviction pass */
    bool has_run;
    FiberGroup fibers;
} DirectoryEvictor;

/*
 * Records that the directory has grown by `bytes`. Periodically, a thread deletes entries in order
 * of ctime until the rest fit in `max_bytes`. It keeps the newest entry and every entry that is
 * locked with flock(), so writers must lock their entries.
 */
void evictor_add_bytes(DirectoryEvictor *evictor, uint64_t bytes);

typedef struct {
    unsigned count;
    uint64_t bytes;
} EvictionStats;

/* Synchronously deletes every entry that is not locked. */
EvictionStats evictor_remove_all(const DirectoryEvictor *evictor);

/* Waits for a running eviction pass, then frees `directory` and `prefix`. */
void fiber_fn evictor_clear(DirectoryEvictor *evictor);
