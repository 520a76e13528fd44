#include "io/eviction.h"

#include "fs/auto_close.h"
#include "fs/clock.h"
#include "fs/walk.h"
#include "io/thread_pool.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

constexpr unsigned PASSES_PER_FILL = 16;

typedef struct {
    char *path;
    int64_t changed_ns;
    uint64_t bytes;
} EvictionCandidate;

static int compare_newest_first(const void *a, const void *b)
{
    int64_t difference =
        ((const EvictionCandidate *)b)->changed_ns - ((const EvictionCandidate *)a)->changed_ns;
    return (difference > 0) - (difference < 0);
}

static bool add_file_usage(void *data, const char *, const struct stat *info)
{
    EvictionCandidate *entry = data;
    entry->changed_ns = MAX(entry->changed_ns, timespec_to_ns(info->st_ctim));
    entry->bytes += (uint64_t)info->st_blocks * 512;
    return true;
}

static GArray *list_entries(const DirectoryEvictor *evictor)
{
    GArray *entries = g_array_new(false, false, sizeof(EvictionCandidate));
    g_autoptr(GDir) listing = g_dir_open(evictor->directory, 0, nullptr);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        if (!g_str_has_prefix(name, evictor->prefix ?: ""))
            continue;
        EvictionCandidate entry = {.path = g_build_filename(evictor->directory, name, nullptr)};
        walk_tree(entry.path, add_file_usage, &entry);
        g_array_append_val(entries, entry);
    }
    return entries;
}

static bool remove_unless_locked(const char *path)
{
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool is_locked = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (is_locked)
        return false;
    return remove_tree(AT_FDCWD, path);
}

static EvictionStats evict_entries(const DirectoryEvictor *evictor, uint64_t max_bytes,
                                   guint keep_count)
{
    EvictionStats stats = {};
    g_autoptr(GArray) entries = list_entries(evictor);
    g_array_sort(entries, compare_newest_first);
    uint64_t newer_bytes = 0;
    for (guint i = 0; i < entries->len; i++) {
        const EvictionCandidate *entry = &g_array_index(entries, EvictionCandidate, i);
        newer_bytes += entry->bytes;
        if (newer_bytes >= max_bytes && i >= keep_count && remove_unless_locked(entry->path)) {
            stats.count++;
            stats.bytes += entry->bytes;
        }
        g_free(entry->path);
    }
    return stats;
}

EvictionStats evictor_remove_all(const DirectoryEvictor *evictor)
{
    return evict_entries(evictor, 0, 0);
}

/* The growth that triggers an eviction pass. Each pass frees this much below `max_bytes`. */
static uint64_t get_step_bytes(const DirectoryEvictor *evictor)
{
    return evictor->max_bytes / PASSES_PER_FILL;
}

static void evict_entries_to_limit(void *data)
{
    const DirectoryEvictor *evictor = data;
    evict_entries(evictor, evictor->max_bytes - get_step_bytes(evictor), 1);
}

static bool is_eviction_due(const DirectoryEvictor *evictor)
{
    return !evictor->has_run || evictor->added_bytes > get_step_bytes(evictor);
}

static void fiber_fn run_pending_evictions(void *data)
{
    for (DirectoryEvictor *evictor = data; is_eviction_due(evictor);) {
        evictor->added_bytes = 0;
        evictor->has_run = true;
        thread_pool_run(evict_entries_to_limit, evictor);
    }
}

void evictor_add_bytes(DirectoryEvictor *evictor, uint64_t bytes)
{
    evictor->added_bytes += bytes;
    if (is_eviction_due(evictor) && !evictor->fibers.running_count)
        fiber_group_spawn(&evictor->fibers, run_pending_evictions, evictor);
}

void fiber_fn evictor_clear(DirectoryEvictor *evictor)
{
    fiber_group_wait(&evictor->fibers);
    g_free(evictor->directory);
    g_free(evictor->prefix);
}
