/* Prestarted containers. Each serves one caller, and is then destroyed. */
#pragma once

#include "sandbox/sandbox.h"

typedef struct Pool Pool;

Pool *pool_new(RuntimeContext *runtime);

/* sandbox_destroy() must have been called for every acquired sandbox. */
void fiber_fn pool_free(Pool *pool);

RuntimeContext *pool_get_runtime(const Pool *pool);

/* Returns an unused container. Waiting principals are served round-robin. */
Sandbox *fiber_fn pool_acquire(Pool *pool, const ContainerRequest *request, Progress *progress,
                               Scope *scope, GError **error);

/* Counts a long-lived `sandbox` toward the total limit only, and not its principal's quota. */
void pool_detach_lease(Pool *pool, Sandbox *sandbox);

/* Checks that pool_acquire() succeeds, and returns the container to the pool. */
bool fiber_fn pool_probe(Pool *pool, const ContainerRequest *request, Progress *progress,
                         Scope *scope, GError **error);

/* Starts idle containers for `request`, without waiting for them. */
bool fiber_fn pool_prewarm(Pool *pool, const ContainerRequest *request, Scope *scope,
                           GError **error);

/* Waits until no container is starting. */
bool fiber_fn pool_wait_until_idle(Pool *pool, Scope *scope);

/* Counts containers of every kind. */
typedef struct {
    unsigned warm, starting;
    unsigned in_use; /* includes those that are being removed */
    unsigned queued; /* waiting callers */
} PoolStats;

PoolStats pool_get_stats(const Pool *pool);
