/* Type-checks scripts in a long-lived compiler worker. */
#pragma once

#include "codemode/catalog/catalog.h"
#include "codemode/script.h"
#include "isolate/worker_pool.h"

/* The WorkerKind of the pool that the functions below take. */
extern const WorkerKind checker_worker_kind;

/* Starts a checker without declarations, if `principal` has none. */
void checker_prewarm(WorkerPool *workers, const Principal *principal);

/*
 * Returns an array of {line, column, message}, which is empty if `script` has no errors. Exceeding
 * the checker's time or memory limit is reported as a diagnostic.
 */
json_t *fiber_fn checker_check_script(WorkerPool *workers, const ScriptCaller *caller,
                                      Catalog *catalog, const ScriptSource *script, Scope *scope,
                                      GError **error);
