#include "fs/change_set.h"

#include "fs/alloc.h"
#include "fs/tracker_private.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

struct ChangeSet {
    Tracker *tracker;
    char *prefix;
    void *changes; /* a tsearch() tree of ChangedPath, by path */
    size_t count;
    ChangedPath *drained; /* not yet acknowledged */
    size_t drained_count;
    bool tracks_gids;
    int64_t sync_ns; /* see change_set_new_for_copy() */
    ChangeSet *next;
};

/* Returns `path` relative to the set's prefix, or null if it is outside. */
static const char *strip_prefix(const ChangeSet *set, const char *path)
{
    size_t length = strlen(set->prefix);
    return strncmp(path, set->prefix, length) == 0 ? path + length : nullptr;
}

static const SnapshotNode *find_node(const ChangeSet *set, const char *path)
{
    auto_free char *full_path = xformat("%s%s", set->prefix, path);
    return tracker_find_node(set->tracker, full_path);
}

static ChangedPath *find_change(const ChangeSet *set, const char *path)
{
    return get_item(tfind(&path, &set->changes, compare_keys));
}

static void add_path(ChangeSet *set, const char *path, bool existed, bool was_directory)
{
    ChangedPath *change = find_change(set, path);
    if (change) {
        change->predates_sync = false;
        return;
    }
    change = xalloc(sizeof *change);
    *change = (ChangedPath){
        .path = xformat("%s", path), .existed = existed, .was_directory = was_directory};
    tsearch(change, &set->changes, compare_keys);
    set->count++;
}

static void add_node(ChangeSet *set, const SnapshotNode *node, bool existed)
{
    const char *path = strip_prefix(set, node->path);
    if (path)
        add_path(set, path, existed, S_ISDIR(node->mode));
}

static void changed_path_free(void *change)
{
    free(((ChangedPath *)change)->path);
    free(change);
}

static void remove_path(ChangeSet *set, const char *path)
{
    ChangedPath *change = find_change(set, path);
    if (!change)
        return;
    tdelete(change, &set->changes, compare_keys);
    changed_path_free(change);
    set->count--;
}

void tracker_record_change(const Tracker *tracker, const SnapshotNode *node, bool existed)
{
    for (ChangeSet *set = tracker->change_sets; set; set = set->next)
        add_node(set, node, existed);
}

void tracker_record_gid_change(const Tracker *tracker, const SnapshotNode *node)
{
    for (ChangeSet *set = tracker->change_sets; set; set = set->next) {
        if (set->tracks_gids)
            add_node(set, node, true);
    }
}

ChangeSet *fiber_fn change_set_new(Tracker *tracker, const char *prefix)
{
    tracker_refresh(tracker);
    ChangeSet *set = xalloc(sizeof *set);
    *set = (ChangeSet){
        .tracker = tracker, .prefix = xformat("%s", prefix), .next = tracker->change_sets};
    tracker->change_sets = set;
    return set;
}

void change_set_free(ChangeSet *set)
{
    ChangeSet **link = &set->tracker->change_sets;
    while (*link != set)
        link = &(*link)->next;
    *link = set->next;
    change_set_acknowledge(set, "", 0);
    tdestroy(set->changes, changed_path_free);
    free(set->prefix);
    free(set);
}

void fiber_fn change_set_refresh(ChangeSet *set)
{
    tracker_refresh(set->tracker);
}

typedef struct {
    ChangeSet *set;
    struct timespec min_ctime; /* zero matches every entry */
} TimeFilter;

static void add_node_if_recent(const void *slot, VISIT visit, void *data)
{
    const TimeFilter *filter = data;
    const SnapshotNode *node = get_item_in_order(slot, visit);
    if (!node)
        return;
    bool is_recent =
        strip_prefix(filter->set, node->path) &&
        (filter->min_ctime.tv_sec == 0 || !timespec_is_after(filter->min_ctime, node->ctime));
    if (is_recent)
        add_node(filter->set, node, false);
    /* A recent directory may have been moved, which does not update its descendants' ctimes. */
    twalk_r(node->children, add_node_if_recent,
            is_recent ? &(TimeFilter){.set = filter->set} : data);
}

void change_set_add_since(ChangeSet *set, struct timespec time)
{
    twalk_r(set->tracker->root.children, add_node_if_recent,
            &(TimeFilter){.set = set, .min_ctime = time});
}

typedef struct {
    const ChangeSet *set;
    RemoteEntryVisitor *visitor;
    void *context;
} VisitContext;

static void visit_node_if_unchanged(const void *slot, VISIT visit, void *data)
{
    const VisitContext *args = data;
    const SnapshotNode *node = get_item_in_order(slot, visit);
    if (!node)
        return;
    const RemoteEntry entry = {.path = strip_prefix(args->set, node->path),
                               .mode = node->mode,
                               .size = node->size,
                               .modified_ns = timespec_to_ns(node->mtime)};
    if (entry.path && !change_set_contains(args->set, entry.path))
        args->visitor(&entry, args->context);
    twalk_r(node->children, visit_node_if_unchanged, data);
}

void change_set_visit_unchanged(const ChangeSet *set, RemoteEntryVisitor *visitor, void *context)
{
    twalk_r(set->tracker->root.children, visit_node_if_unchanged,
            &(VisitContext){.set = set, .visitor = visitor, .context = context});
}

void change_set_track_gids(ChangeSet *set)
{
    set->tracks_gids = true;
}

int change_set_open_directory(const ChangeSet *set)
{
    auto_free char *location = tracker_locate_path(set->tracker, set->prefix);
    return openat(set->tracker->root_fd, location, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

uint64_t change_set_get_total_bytes(const ChangeSet *set)
{
    return set->tracker->total_bytes;
}

bool change_set_is_empty(const ChangeSet *set)
{
    return set->count == 0;
}

bool change_set_contains(const ChangeSet *set, const char *path)
{
    return find_change(set, path) != nullptr;
}

static bool has_version(const SnapshotNode *node, const struct stat *info)
{
    return node && node->inode == info->st_ino && node->size == info->st_size &&
           timespec_to_ns(node->mtime) == timespec_to_ns(info->st_mtim);
}

bool change_set_has_unsent_change(ChangeSet *set, const char *path, const struct stat *info)
{
    auto_free char *full_path = xformat("%s%s", set->prefix, path);
    tracker_refresh_path(set->tracker, full_path);
    const ChangedPath *change = find_change(set, path);
    if (change && !change->predates_sync)
        return true;
    /* A write is visible before its inotify event is queued. */
    return S_ISREG(info->st_mode) && !has_version(find_node(set, path), info);
}

void change_set_add_if_different(ChangeSet *set, const char *path, const struct stat *expected)
{
    const SnapshotNode *node = find_node(set, path);
    if (expected ? !has_version(node, expected) : node != nullptr)
        add_path(set, path, expected != nullptr, false);
}

void change_set_add_if_missing(ChangeSet *set, const char *path, bool was_directory)
{
    if (!find_node(set, path))
        add_path(set, path, true, was_directory);
}

static void mark_if_predates_sync(const void *slot, VISIT visit, void *data)
{
    const ChangeSet *set = data;
    ChangedPath *change = get_item_in_order(slot, visit);
    const SnapshotNode *node = change ? find_node(set, change->path) : nullptr;
    if (node)
        change->predates_sync = node->detected_ns < set->sync_ns;
}

ChangeSet *fiber_fn change_set_new_for_copy(Tracker *tracker, int64_t sync_ns)
{
    ChangeSet *set = change_set_new(tracker, "");
    set->sync_ns = sync_ns;
    change_set_add_since(set, (struct timespec){});
    if (sync_ns)
        twalk_r(set->changes, mark_if_predates_sync, set);
    return set;
}

bool change_set_is_newer_than_copy(const ChangeSet *set, const char *path,
                                   struct timespec remote_mtime)
{
    const SnapshotNode *local = find_node(set, path);
    int64_t remote_ns = timespec_to_ns(remote_mtime);
    return local && local->detected_ns >= set->sync_ns &&
           (remote_ns < set->sync_ns || remote_ns == timespec_to_ns(local->mtime));
}

void change_set_reconcile(ChangeSet *set, const RemoteEntry *remote)
{
    const SnapshotNode *local = find_node(set, remote->path);
    remove_path(set, remote->path);
    bool matches = local && (local->mode & S_IFMT) == (remote->mode & S_IFMT) &&
                   (S_ISDIR(local->mode) || (local->size == remote->size &&
                                             timespec_to_ns(local->mtime) == remote->modified_ns &&
                                             local->detected_ns < set->sync_ns));
    if (!matches)
        add_path(set, remote->path, true, S_ISDIR(remote->mode));
}

void change_set_ignore_change(ChangeSet *set, const char *path, bool in_all_sets)
{
    auto_free char *full_path = xformat("%s%s", set->prefix, path);
    tracker_refresh_path(set->tracker, full_path);
    for (ChangeSet *other = set->tracker->change_sets; other; other = other->next) {
        const char *relative_path = strip_prefix(other, full_path);
        if (relative_path && (other == set || in_all_sets))
            remove_path(other, relative_path);
    }
}

static void append_to_array(const void *slot, VISIT visit, void *data)
{
    ChangedPath **next = data;
    const ChangedPath *change = get_item_in_order(slot, visit);
    if (change)
        *(*next)++ = *change;
}

const ChangedPath *change_set_drain(ChangeSet *set, size_t *count)
{
    change_set_acknowledge(set, "", 0);
    set->drained = xalloc((set->count + 1) * sizeof *set->drained);
    twalk_r(set->changes, append_to_array, &(ChangedPath *){set->drained});
    tdestroy(set->changes, free);
    *count = set->drained_count = set->count;
    set->changes = nullptr;
    set->count = 0;
    return set->drained;
}

void change_set_acknowledge(ChangeSet *set, const char *failed_paths, size_t length)
{
    for (const char *path = failed_paths; set->drained_count && path < failed_paths + length;
         path += strlen(path) + 1) {
        const ChangedPath *change =
            bsearch(&path, set->drained, set->drained_count, sizeof *change, compare_keys);
        if (change) {
            remove_path(set, path);
            add_path(set, path, change->existed, change->was_directory);
        }
    }
    for (size_t i = 0; i < set->drained_count; i++)
        free(set->drained[i].path);
    free(set->drained);
    set->drained = nullptr;
    set->drained_count = 0;
}
