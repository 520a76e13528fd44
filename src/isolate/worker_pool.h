/* A pool of reusable workers of one kind. Each worker serves one principal, one job at a time. */
#pragma once

#include "io/quota.h"
#include "isolate/worker.h"

typedef struct WorkerPool WorkerPool;

/* Workers are started on demand. `kind` must outlive the pool. */
WorkerPool *worker_pool_new(Pool *sandbox_pool, DepsStore *store, const WorkerKind *kind,
                            unsigned max_concurrent);

/* Every acquired worker must have been released. */
void fiber_fn worker_pool_free(WorkerPool *workers);

const Settings *worker_pool_get_settings(const WorkerPool *workers);

/* Starts a worker in the background, if `principal` has none and the pool has capacity. */
void worker_pool_prewarm(WorkerPool *workers, const Principal *principal, const WorkerSetup *setup);

/* Waits for a quota permit, then returns a worker of `principal` with `setup` applied. */
Worker *fiber_fn worker_pool_acquire(WorkerPool *workers, const Principal *principal,
                                     const WorkerSetup *setup, Progress *progress, Scope *scope,
                                     GError **error);

/*
 * Returns `worker` to the pool. Unless `is_reusable`, it is destroyed, even if it is still running.
 */
void worker_pool_release(WorkerPool *workers, Worker *worker, bool is_reusable);

/* A suspended worker holds no quota permit and does not count towards the pool's size limit. */
void worker_pool_set_suspended(WorkerPool *workers, const Worker *worker, bool is_suspended);

/*
 * Resuming a worker bypasses the quota. Hold the returned permit while resuming, so that
 * `principal` stays within its limit.
 */
QuotaPermit *fiber_fn worker_pool_acquire_permit(WorkerPool *workers, const Principal *principal,
                                                 Scope *scope, GError **error);

typedef struct {
    unsigned workers; /* includes idle and starting workers */
    unsigned busy;
    unsigned queued; /* callers that wait for a permit or a worker */
} WorkerPoolStats;

WorkerPoolStats worker_pool_get_stats(const WorkerPool *workers);
