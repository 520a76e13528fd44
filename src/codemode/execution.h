/*
 * An execution is one run of a code mode script. It has its own fiber, so that it can outlive the
 * call that started it while it waits for an approval.
 */
#pragma once

#include "codemode/script.h"
#include "codemode/upstream_registry.h"
#include "io/quota.h"
#include "isolate/worker_pool.h"

/* State that all executions share. */
typedef struct {
    const Settings *settings;
    UpstreamRegistry *registry;
    WorkerPool *isolates;
    FiberGroup fibers;
    GQueue paused;     /* of Execution */
    Quota pause_quota; /* limits `paused`, because each paused execution occupies a container */
} ExecutionContext;

/*
 * Runs `script`, which was checked against `catalog`, and returns its result at its end or its
 * first pause. If `scope` ends first, the script is cancelled.
 */
json_t *fiber_fn execution_start(ExecutionContext *context, const ScriptCaller *caller,
                                 Catalog *catalog, const ScriptSource *script, Scope *scope,
                                 GError **error);

/* Applies `decision` to the paused execution `id`, then continues like execution_start(). */
json_t *fiber_fn execution_resume(ExecutionContext *context, const ScriptCaller *caller,
                                  const char *id, ApprovalDecision decision, Scope *scope,
                                  GError **error);
