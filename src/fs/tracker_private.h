/* Shared by tracker.c, which maintains the snapshot, and change_set.c, which reads it. */
#pragma once

#include "fs/change_set.h"

#include <search.h>
#include <string.h>

typedef struct SnapshotNode {
    const char *name; /* points at the last component of `path` */
    char *path;
    mode_t mode;
    gid_t gid;
    ino_t inode;
    off_t size;
    struct timespec mtime, ctime;
    int64_t detected_ns; /* when a difference was last detected, including a move of an ancestor */
    int watch;           /* the inotify watch descriptor, or -1 */
    uint64_t scan_count; /* Tracker.scan_count when the entry was last seen */
    void *children;      /* a tsearch() tree, by name */
    struct SnapshotNode *next_stale;
} SnapshotNode;

struct Tracker {
    char *root_path;
    int root_fd;
    char *graft_path;           /* or null */
    const char *graft_name;     /* points at the last component of `graft_path` */
    int inotify_fd;             /* or -1, which makes every refresh a full scan */
    unsigned overflows;         /* of the inotify queue */
    unsigned handled_overflows; /* those that a completed full scan has covered */
    TrackerSkipFunc *skip;
    const char *readable_prefix;
    TrackerYieldFunc *yield;
    SnapshotNode root;
    void *watched_nodes; /* a tsearch() tree of SnapshotNode, by `watch` */
    uint64_t scan_count; /* directory scans started */
    uint64_t total_bytes;
    size_t entry_count;
    uint64_t structure_version;
    int64_t last_change_ns;
    ChangeSet *change_sets; /* a linked list */
};

/* Returns the location of the entry `path`, for a system call that is relative to `root_fd`. */
char *tracker_locate_path(const Tracker *tracker, const char *path);

/* Returns null if `path` is not in the snapshot. */
SnapshotNode *tracker_find_node(Tracker *tracker, const char *path);

/* Like tracker_refresh(), but replaces a full scan by a check of `path` and its ancestors. */
void tracker_refresh_path(Tracker *tracker, const char *path);

/* These add `node` to the change sets of `tracker`: to all, or to those that track GIDs. */
void tracker_record_change(const Tracker *tracker, const SnapshotNode *node, bool existed);
void tracker_record_gid_change(const Tracker *tracker, const SnapshotNode *node);

/* For SnapshotNode and ChangedPath, whose first member is the key string. */
static inline int compare_keys(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Returns the item in a tsearch() tree node, or null if `slot` is null. */
static inline void *get_item(void *slot)
{
    return slot ? *(void **)slot : nullptr;
}

/* twalk_r() visits an inner node three times. Returns the item on the in-order visit, else null. */
static inline void *get_item_in_order(const void *slot, VISIT visit)
{
    return visit == postorder || visit == leaf ? *(void *const *)slot : nullptr;
}
