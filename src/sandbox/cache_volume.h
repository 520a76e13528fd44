/*
 * A volume with a copy of a large FILES_DIR, which successive containers reuse.
 *
 * Before any code runs in a container, its agent deletes every entry that was modified since the
 * last sync, and lists the rest. The manager then sends only missing and outdated entries. A run
 * therefore sees only those changes of the previous run that reached FILES_DIR, and correctness
 * does not depend on any state that is kept here.
 */
#pragma once

#include "sandbox/container_spec.h"
#include "workspace/workspace.h"

/* A single allocation, which FilesDir can g_free(). The cleanup helper then removes the volume. */
typedef struct {
    FilesDir *files;
    SyncTimes sync_times;
    bool is_synced; /* by the container that currently mounts it */
    char name[64];
} CacheVolume;

/* The LABEL_ROLE of a cache volume. */
#define CACHE_VOLUME_ROLE "files"

/* Returns an idle or new volume, or nullptr if `files` is so small that a plain copy is faster. */
CacheVolume *fiber_fn cache_volume_acquire(FilesDir *files);

/* Replaces the first workspace_push(). */
bool fiber_fn cache_volume_sync(CacheVolume *volume, Workspace *workspace, Scope *scope,
                                GError **error);

/* Keeps `volume`, which may be nullptr, for another container if `is_reusable`, or removes it. */
void fiber_fn cache_volume_release(CacheVolume *volume, Engine *engine, bool is_reusable);

/* Removes the unused cache volumes that have the KEY=VALUE `label`. */
void fiber_fn cache_volumes_remove(Engine *engine, const char *label, Scope *scope);
