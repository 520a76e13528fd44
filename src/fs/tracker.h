/* Detects changes in a directory tree, at a cost proportional to the number of changes. */
#pragma once

#include "fs/fiber_fn.h"

#include <stddef.h>
#include <stdint.h>

typedef struct Tracker Tracker;

/* Returns true to ignore the entry at `path`, whose last component is `name`, recursively. */
typedef bool TrackerSkipFunc(const char *path, const char *name);

/* Scans the whole tree. `skip` may be null. Returns null with errno set. */
Tracker *tracker_new(const char *root_path, TrackerSkipFunc *skip);

/* Each member may be null. */
typedef struct {
    TrackerSkipFunc *skip;
    /* An absolute directory that is always an entry of the root, whatever else has its name there.
     */
    const char *graft_path;
    /* Entries with this path prefix, a static string, get the owner's read permission if needed. */
    const char *readable_prefix;
} TrackerOptions;

Tracker *tracker_new_with_options(const char *root_path, const TrackerOptions *options);
void tracker_free(Tracker *tracker);

/* For a file system whose changes inotify may miss. Every refresh is then a full scan. */
void tracker_disable_inotify(Tracker *tracker);

/* Called after each entry of a full scan. Other fibers may use the tracker during the call. */
typedef void fiber_fn TrackerYieldFunc(void);
void tracker_set_yield_func(Tracker *tracker, TrackerYieldFunc *yield);

/* Updates the snapshot and all change sets. Returns the total size of all entries. */
uint64_t fiber_fn tracker_refresh(Tracker *tracker);

size_t tracker_get_entry_count(const Tracker *tracker);

/* Returns the number of times that an entry has been added or removed. */
uint64_t tracker_get_structure_version(const Tracker *tracker);

/* Returns the get_file_time_ns() at which the snapshot was created or last changed. */
int64_t tracker_get_last_change_ns(const Tracker *tracker);
