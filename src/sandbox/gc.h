/*
 * Garbage collection of containers, cache volumes and prepared images.
 *
 * A running container exits when its channel closes, and the engine then removes it. A container
 * that was created but never started has no channel. Three triggers remove such containers, and
 * none of them removes a named sandbox:
 *
 * - gc_schedule_removal(), when the manager knows that a creation or a removal has failed;
 * - the cleanup helper, a second process that sweeps when its manager exits for any reason;
 * - gc_remove_orphans(), for a manager that was killed together with its helper.
 */
#pragma once

#include "io/eviction.h"
#include "sandbox/runtime_context.h"

/* A younger container may belong to a manager that is about to start it. */
constexpr int64_t GC_MIN_ORPHAN_AGE_SECONDS = 120;

/* Removes the container `name`, if it exists, retrying for as long as the engine is unreachable. */
void gc_schedule_removal(RuntimeContext *runtime, const char *name);

/* Spawns the cleanup helper, `sandpit janitor MANAGER_ID`, unless it is running. */
bool gc_start_helper(RuntimeContext *runtime, GError **error);

/* The main function of the cleanup helper. */
int gc_run_helper(const char *manager_id);

/* Removes inactive containers and unused cache volumes of `principal`, or with nullptr of all. */
bool fiber_fn gc_remove_orphans(RuntimeContext *runtime, const Principal *principal,
                                EvictionStats *freed, Scope *scope, GError **error);

/* Removes the prepared images that no container uses and that are at least this old. */
bool fiber_fn gc_remove_images(RuntimeContext *runtime, int64_t min_age_seconds,
                               EvictionStats *freed, Scope *scope, GError **error);
