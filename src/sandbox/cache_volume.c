#include "sandbox/cache_volume.h"

#include "base/hash.h"
#include "base/units.h"
#include "docker/volume.h"

constexpr size_t MIN_CACHED_BYTES = 32 * MiB;
constexpr size_t MIN_CACHED_ENTRIES = 1000;
constexpr guint MAX_IDLE_VOLUMES = 4;

CacheVolume *fiber_fn cache_volume_acquire(FilesDir *files)
{
    Tracker *tracker = files_dir_get_tracker(files, nullptr);
    if (!tracker)
        return nullptr;
    uint64_t total_bytes = tracker_refresh(tracker);
    if (total_bytes < MIN_CACHED_BYTES && tracker_get_entry_count(tracker) < MIN_CACHED_ENTRIES)
        return nullptr;

    CacheVolume *volume = g_queue_pop_tail(&files->idle_cache_volumes);
    if (!volume) {
        g_autofree char *id = hash_generate_random_id(16);
        volume = g_new0(CacheVolume, 1);
        volume->files = files;
        g_snprintf(volume->name, sizeof volume->name, "sandpit-" CACHE_VOLUME_ROLE "-%s", id);
    }
    volume->is_synced = false;
    return volume;
}

bool fiber_fn cache_volume_sync(CacheVolume *volume, Workspace *workspace, Scope *scope,
                                GError **error)
{
    volume->is_synced =
        workspace_push_to_reused_volume(workspace, &volume->sync_times, scope, error);
    return volume->is_synced;
}

void fiber_fn cache_volume_release(CacheVolume *volume, Engine *engine, bool is_reusable)
{
    if (!volume)
        return;
    GQueue *idle_volumes = &volume->files->idle_cache_volumes;
    if (is_reusable && volume->is_synced && idle_volumes->length < MAX_IDLE_VOLUMES) {
        g_queue_push_tail(idle_volumes, volume);
        return;
    }
    volume_remove(engine, volume->name, nullptr);
    g_free(volume);
}

void fiber_fn cache_volumes_remove(Engine *engine, const char *label, Scope *scope)
{
    const char *labels[] = {LABEL_ROLE "=" CACHE_VOLUME_ROLE, label, nullptr};
    volume_remove_by_labels(engine, labels, scope);
}
