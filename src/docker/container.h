/* Container operations. A `name` parameter also accepts a container id. */
#pragma once

#include "docker/container_config.h"
#include "docker/engine.h"

/* A string that the engine omits is "". */
typedef struct {
    const char *id;
    bool is_running;

    /* Set only by container_list(). */
    bool is_inactive; /* never started, exited or dead */
    int64_t created_seconds;

    /* Set only by container_inspect(). */
    const char *user;
    int pid;              /* of process 1, on the engine's host; 0 unless it runs */
    const char **command; /* null-terminated */
    int64_t memory_bytes;
    bool has_bridge_network;

    /* Private to docker/. `json` owns the strings. */
    json_t *json;
    const json_t *labels;
} ContainerInfo;

void container_info_free(ContainerInfo *info);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ContainerInfo, container_info_free)

/* Returns "" if the container has no label `key`. */
const char *container_info_get_label(const ContainerInfo *info, const char *key);

ContainerInfo *fiber_fn container_inspect(Engine *engine, const char *name, Scope *scope,
                                          GError **error);

/* Returns the ContainerInfo of each container that has all `labels`, each KEY or KEY=VALUE. */
GPtrArray *fiber_fn container_list(Engine *engine, const char *const *labels, Scope *scope,
                                   GError **error);

/* A missing image is ERROR_NOT_FOUND, and a name that is in use is ERROR_CONFLICT. */
bool fiber_fn container_create(Engine *engine, const char *name, const ContainerConfig *config,
                               Scope *scope, GError **error);
bool fiber_fn container_start(Engine *engine, const char *name, Scope *scope, GError **error);
bool fiber_fn container_kill(Engine *engine, const char *name, Scope *scope, GError **error);

/* Also succeeds if the container does not exist or is already being removed. */
bool fiber_fn container_remove(Engine *engine, const char *name, Scope *scope, GError **error);

/* Waits for the engine to remove a single-use container. */
bool fiber_fn container_wait_for_removal(Engine *engine, const char *name, Scope *scope,
                                         GError **error);

/*
 * Whether the engine has reported an OOM event since the container last started. Works for a
 * removed container, and always takes one second.
 */
bool fiber_fn container_has_oom_event(Engine *engine, const char *name, Scope *scope);

/* Extracts `tar` at the container's root directory. */
bool fiber_fn container_put_archive(Engine *engine, const char *name, const char *tar,
                                    size_t length, Scope *scope, GError **error);

/* Returns a tar of `path`. */
GString *fiber_fn container_get_archive(Engine *engine, const char *name, const char *path,
                                        size_t max_bytes, Scope *scope, GError **error);

bool fiber_fn container_has_path(Engine *engine, const char *name, const char *path, Scope *scope,
                                 GError **error);

/* Saves the container's files and configuration as the image `repository`:`tag`. */
bool fiber_fn container_commit(Engine *engine, const char *name, const char *repository,
                               const char *tag, Scope *scope, GError **error);
