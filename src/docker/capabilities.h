/* What an engine supports. It is queried once for each connection. */
#pragma once

#include "docker/container_config.h"
#include "docker/engine.h"

/* The strings are valid until the caller yields. */
typedef struct {
    const char *id;      /* random, and constant for one installation; or nullptr */
    const char *version; /* of the engine, not of its API */
    int64_t cpu_count;
    bool has_user_namespace; /* containers have a small range of ids, and none is the host's */
    bool limits_swap;

    /*
     * A null-terminated subset of "memory", "cpu" and "processes". The engine would run a container
     * without these limits, possibly without a warning.
     */
    const char *unenforced_limits[4];
} EngineInfo;

bool fiber_fn engine_get_info(Engine *engine, EngineInfo *info, Scope *scope, GError **error);

/*
 * Fails unless `waived_limits` names every unenforced limit. Reduces `limits`, which may be
 * nullptr, to values that the engine accepts.
 */
bool fiber_fn engine_fit_limits(Engine *engine, char **waived_limits, ContainerLimits *limits,
                                GError **error);
