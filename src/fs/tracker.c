/*
 * The tracker keeps a snapshot of the tree, and uses inotify to learn which entries to stat again.
 * An event only triggers a comparison: what is recorded is the difference between the snapshot and
 * the file system. When events are lost or the watch limit is reached, a full scan therefore gives
 * the same result.
 */
#include "fs/tracker.h"

#include "fs/alloc.h"
#include "fs/tracker_private.h"
#include "fs/walk.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/param.h>

constexpr uint32_t WATCH_MASK = IN_CREATE | IN_DELETE | IN_MOVE | IN_MODIFY | IN_CLOSE_WRITE |
                                IN_ATTRIB | IN_ONLYDIR | IN_EXCL_UNLINK | IN_DONT_FOLLOW;

static int compare_watches(const void *a, const void *b)
{
    return ((const SnapshotNode *)a)->watch - ((const SnapshotNode *)b)->watch;
}

static SnapshotNode *find_watched_node(const Tracker *tracker, int watch)
{
    const SnapshotNode key = {.watch = watch};
    return get_item(tfind(&key, &tracker->watched_nodes, compare_watches));
}

static SnapshotNode *find_child(const SnapshotNode *parent, const char *name)
{
    return get_item(tfind(&name, &parent->children, compare_keys));
}

static void unregister_watch(Tracker *tracker, SnapshotNode *node)
{
    tdelete(node, &tracker->watched_nodes, compare_watches);
    node->watch = -1;
}

void tracker_disable_inotify(Tracker *tracker)
{
    close_fd(&tracker->inotify_fd);
}

char *tracker_locate_path(const Tracker *tracker, const char *path)
{
    size_t length = tracker->graft_path ? strlen(tracker->graft_name) : 0;
    if (length && strncmp(path, tracker->graft_name, length) == 0 && strchr("/", path[length]))
        return xformat("%s%s", tracker->graft_path, path + length);
    return xformat("%s", *path ? path : ".");
}

static void add_watch(Tracker *tracker, SnapshotNode *node)
{
    if (tracker->inotify_fd < 0)
        return;
    auto_free char *location = tracker_locate_path(tracker, node->path);
    auto_free char *path = path_join(*location == '/' ? "" : tracker->root_path, location);
    int watch = inotify_add_watch(tracker->inotify_fd, path, WATCH_MASK);
    if (watch < 0 && access(path, R_OK) == 0)
        tracker_disable_inotify(tracker);
    if (watch < 0 || watch == node->watch)
        return;

    /* A moved directory keeps its watch descriptor. */
    SnapshotNode *previous_node = find_watched_node(tracker, watch);
    if (previous_node)
        unregister_watch(tracker, previous_node);
    unregister_watch(tracker, node);
    node->watch = watch;
    tsearch(node, &tracker->watched_nodes, compare_watches);
}

static void remove_node(Tracker *tracker, SnapshotNode *parent, SnapshotNode *node);

static void remove_children(Tracker *tracker, SnapshotNode *parent)
{
    while (parent->children)
        remove_node(tracker, parent, get_item(parent->children));
}

static void remove_node(Tracker *tracker, SnapshotNode *parent, SnapshotNode *node)
{
    remove_children(tracker, node);
    tracker_record_change(tracker, node, true);
    tracker->total_bytes -= (uint64_t)node->size;
    tracker->entry_count--;
    tracker->structure_version++;
    tracker->last_change_ns = get_file_time_ns();
    if (node->watch >= 0) {
        inotify_rm_watch(tracker->inotify_fd, node->watch);
        unregister_watch(tracker, node);
    }
    tdelete(node, &parent->children, compare_keys);
    free(node->path);
    free(node);
}

static bool must_be_readable(const Tracker *tracker, const char *path)
{
    const char *prefix = tracker->readable_prefix;
    return prefix && strncmp(path, prefix, strlen(prefix)) == 0;
}

/*
 * Compares the entry `name` with the snapshot, and returns its updated node or null. `was_written`
 * forces a change, because a write within one clock tick can leave the metadata the same.
 */
static SnapshotNode *refresh_entry(Tracker *tracker, SnapshotNode *parent, const char *name,
                                   bool was_written)
{
    auto_free char *path = path_join(parent->path, name);
    if (tracker->skip && tracker->skip(path, name))
        return nullptr;

    struct stat info;
    auto_free char *location = tracker_locate_path(tracker, path);
    bool exists = fstatat(tracker->root_fd, location, &info, AT_SYMLINK_NOFOLLOW) == 0;
    SnapshotNode *node = find_child(parent, name);
    if (node && (!exists || (node->mode & S_IFMT) != (info.st_mode & S_IFMT))) {
        remove_node(tracker, parent, node);
        node = nullptr;
    }
    if (!exists)
        return nullptr;

    /* Becoming readable is a change, because an unreadable entry could not be copied. */
    mode_t read_bits = S_ISDIR(info.st_mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
    bool becomes_readable = node && info.st_mode & ~node->mode & read_bits;
    if (~info.st_mode & read_bits && must_be_readable(tracker, path) &&
        fchmodat(tracker->root_fd, location, (info.st_mode & 07777) | read_bits, 0) == 0) {
        info.st_mode |= read_bits;
        becomes_readable = node != nullptr;
    }
    if (becomes_readable) {
        remove_children(tracker, node);
        was_written = true;
    }

    if (!node) {
        node = xalloc(sizeof *node);
        *node = (SnapshotNode){.name = path + strlen(path) - strlen(name),
                               .path = path,
                               .mode = info.st_mode,
                               .watch = -1};
        path = nullptr;
        tsearch(node, &parent->children, compare_keys);
        tracker->entry_count++;
        tracker->structure_version++;
        tracker_record_change(tracker, node, false);
    } else if (!S_ISDIR(info.st_mode) &&
               (was_written || node->inode != info.st_ino || node->size != info.st_size ||
                timespec_to_ns(node->mtime) != timespec_to_ns(info.st_mtim))) {
        tracker_record_change(tracker, node, true);
    }
    if (node->gid != info.st_gid)
        tracker_record_gid_change(tracker, node);
    if (was_written || node->inode != info.st_ino ||
        timespec_to_ns(node->ctime) != timespec_to_ns(info.st_ctim))
        tracker->last_change_ns = node->detected_ns = get_file_time_ns();
    tracker->total_bytes += (uint64_t)(info.st_size - node->size);
    node->mode = info.st_mode;
    node->gid = info.st_gid;
    node->inode = info.st_ino;
    node->size = info.st_size;
    node->mtime = info.st_mtim;
    node->ctime = info.st_ctim;
    node->scan_count = tracker->scan_count;
    return node;
}

typedef struct {
    uint64_t scan_count;
    SnapshotNode *head;
} StaleList;

static void collect_stale_node(const void *slot, VISIT visit, void *data)
{
    StaleList *list = data;
    SnapshotNode *node = get_item_in_order(slot, visit);
    if (node && node->scan_count < list->scan_count) {
        node->next_stale = list->head;
        list->head = node;
    }
}

/* Removes the children of `parent` that no scan has seen since scan number `scan_count` began. */
static void remove_stale_children(Tracker *tracker, SnapshotNode *parent, uint64_t scan_count)
{
    StaleList list = {.scan_count = scan_count};
    twalk_r(parent->children, collect_stale_node, &list);
    while (list.head) {
        SnapshotNode *node = list.head;
        list.head = node->next_stale;
        remove_node(tracker, parent, node);
    }
}

/* Returns null for an unreadable directory, whose children then stay in the snapshot. */
static DIR *watch_and_open_directory(Tracker *tracker, SnapshotNode *node)
{
    add_watch(tracker, node);
    auto_free char *location = tracker_locate_path(tracker, node->path);
    return directory_open(tracker->root_fd, location);
}

static bool is_graft(const Tracker *tracker, const SnapshotNode *parent, const char *name)
{
    return parent == &tracker->root && tracker->graft_path &&
           strcmp(name, tracker->graft_name) == 0;
}

/* Refreshes the descendants of `node`, unless it is null or not a directory. */
static void scan_subtree(Tracker *tracker, SnapshotNode *node)
{
    if (!node || !S_ISDIR(node->mode))
        return;
    auto_closedir DIR *directory = watch_and_open_directory(tracker, node);
    if (!directory)
        return;
    uint64_t scan_count = ++tracker->scan_count;
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        if (!is_graft(tracker, node, entry->d_name))
            scan_subtree(tracker, refresh_entry(tracker, node, entry->d_name, false));
    }
    if (node == &tracker->root && tracker->graft_path)
        scan_subtree(tracker, refresh_entry(tracker, node, tracker->graft_name, false));
    remove_stale_children(tracker, node, scan_count);
}

/* Like scan_subtree(). Any node may be freed during a yield, so `node` is looked up again. */
static void fiber_fn scan_subtree_yielding(Tracker *tracker, SnapshotNode *node)
{
    if (!node || !S_ISDIR(node->mode))
        return;
    auto_closedir DIR *directory = watch_and_open_directory(tracker, node);
    if (!directory)
        return;
    auto_free char *path = xformat("%s", node->path);
    uint64_t scan_count = ++tracker->scan_count;
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        scan_subtree_yielding(tracker, refresh_entry(tracker, node, entry->d_name, false));
        tracker->yield();
        node = tracker_find_node(tracker, path);
        if (!node)
            return;
    }
    remove_stale_children(tracker, node, scan_count);
}

static void handle_event(Tracker *tracker, const struct inotify_event *event)
{
    SnapshotNode *parent = find_watched_node(tracker, event->wd);
    bool was_written = event->mask & (IN_MODIFY | IN_MOVED_TO);
    if (event->mask & IN_Q_OVERFLOW)
        tracker->overflows++;
    else if (parent && event->len && !is_graft(tracker, parent, event->name))
        scan_subtree(tracker, refresh_entry(tracker, parent, event->name, was_written));
}

/* Handles the queued inotify events. Returns false if a full scan is needed. */
static bool process_events(Tracker *tracker)
{
    constexpr int MAX_READS = 256; /* bounds the time spent on a continuous writer */
    alignas(struct inotify_event) char events[16 * 1024];
    for (int i = 0; i < MAX_READS && tracker->inotify_fd >= 0; i++) {
        ssize_t length = read(tracker->inotify_fd, events, sizeof events);
        for (ssize_t offset = 0; offset < length;) {
            const struct inotify_event *event = (const void *)(events + offset);
            offset += (ssize_t)(sizeof *event + event->len);
            handle_event(tracker, event);
        }
        if (length < (ssize_t)(sizeof events - sizeof(struct inotify_event) - NAME_MAX - 1))
            return tracker->overflows == tracker->handled_overflows && tracker->inotify_fd >= 0;
    }
    return false;
}

typedef struct {
    int64_t ctime_ns;
    int64_t moved_ns; /* the latest time at which the directory can have moved to its path */
} ParentTimes;

/*
 * The initial scan detects every entry, so `detected_ns` is derived from ctimes instead. Moving a
 * directory updates its ctime and its new parent's, but not the ctimes of its descendants.
 */
static void backdate_node(const void *slot, VISIT visit, void *data)
{
    const ParentTimes *parent = data;
    SnapshotNode *node = get_item_in_order(slot, visit);
    if (!node)
        return;
    int64_t ctime_ns = timespec_to_ns(node->ctime);
    node->detected_ns = MIN(node->detected_ns, MAX(ctime_ns, parent->moved_ns));
    ParentTimes times = {.ctime_ns = ctime_ns,
                         .moved_ns = MAX(parent->moved_ns, MIN(ctime_ns, parent->ctime_ns))};
    twalk_r(node->children, backdate_node, &times);
}

Tracker *tracker_new(const char *root_path, TrackerSkipFunc *skip)
{
    return tracker_new_with_options(root_path, &(TrackerOptions){.skip = skip});
}

Tracker *tracker_new_with_options(const char *root_path, const TrackerOptions *options)
{
    int root_fd = open(root_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root_fd < 0)
        return nullptr;
    Tracker *tracker = xalloc(sizeof *tracker);
    *tracker = (Tracker){
        .root_path = xformat("%s", root_path),
        .root_fd = root_fd,
        .inotify_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
        .skip = options->skip,
        .readable_prefix = options->readable_prefix,
        .root = {.path = "", .mode = S_IFDIR, .watch = -1},
        .last_change_ns = get_file_time_ns(),
    };
    if (options->graft_path) {
        tracker->graft_path = xformat("%s", options->graft_path);
        tracker->graft_name = basename(tracker->graft_path);
    }
    scan_subtree(tracker, &tracker->root);
    struct stat info;
    if (fstat(root_fd, &info) == 0)
        twalk_r(tracker->root.children, backdate_node,
                &(ParentTimes){.ctime_ns = timespec_to_ns(info.st_ctim)});
    return tracker;
}

/* Removing the nodes also empties `watched_nodes`. */
void tracker_free(Tracker *tracker)
{
    tracker_disable_inotify(tracker);
    remove_children(tracker, &tracker->root);
    unregister_watch(tracker, &tracker->root);
    close(tracker->root_fd);
    free(tracker->root_path);
    free(tracker->graft_path);
    free(tracker);
}

void tracker_set_yield_func(Tracker *tracker, TrackerYieldFunc *yield)
{
    tracker->yield = yield;
}

uint64_t fiber_fn tracker_refresh(Tracker *tracker)
{
    if (!process_events(tracker)) {
        unsigned overflows = tracker->overflows;
        if (tracker->yield && !tracker->graft_path)
            scan_subtree_yielding(tracker, &tracker->root);
        else
            scan_subtree(tracker, &tracker->root);
        tracker->handled_overflows = MAX(tracker->handled_overflows, overflows);
    }
    return tracker->total_bytes;
}

size_t tracker_get_entry_count(const Tracker *tracker)
{
    return tracker->entry_count;
}

uint64_t tracker_get_structure_version(const Tracker *tracker)
{
    return tracker->structure_version;
}

int64_t tracker_get_last_change_ns(const Tracker *tracker)
{
    return tracker->last_change_ns;
}

SnapshotNode *tracker_find_node(Tracker *tracker, const char *path)
{
    auto_free char *components = xformat("%s", path);
    SnapshotNode *node = &tracker->root;
    for (char *rest = *path ? components : nullptr; rest && node;)
        node = find_child(node, strsep(&rest, "/"));
    return node;
}

void tracker_refresh_path(Tracker *tracker, const char *path)
{
    if (process_events(tracker))
        return;
    auto_free char *components = xformat("%s", path);
    SnapshotNode *parent = &tracker->root;
    for (char *rest = components; rest && parent;) {
        const char *name = strsep(&rest, "/");
        SnapshotNode *node = rest ? find_child(parent, name) : nullptr;
        if (!node) {
            node = refresh_entry(tracker, parent, name, false);
            scan_subtree(tracker, node);
        }
        parent = node;
    }
}
