/* Everything that one manager process owns. Each component starts its resources on first use. */
#pragma once

#include "codemode/codemode.h"
#include "deps/store.h"
#include "io/quota.h"
#include "isolate/worker_pool.h"
#include "run/results.h"
#include "run/sandbox_registry.h"

typedef struct {
    const Settings *settings;
    Principal *local; /* the user who runs this process */
    GPtrArray *token_principals;
    RuntimeContext runtime;
    Pool *pool;
    DepsStore *store;
    SandboxRegistry *sandboxes;
    WorkerPool *isolates;
    CodeMode *codemode;
    ResultStore results;
    Quota npm_queries; /* calls that fetch and scan packuments */
    FiberGroup background;
    GHashTable *warming_principals; /* those with a current or recent warm-up */
    bool has_warmed_up;
} Manager;

/* `settings` must outlive the manager. */
Manager *fiber_fn manager_new(const Settings *settings, GError **error);

/* No call may be running. Waits until the containers have been removed. */
void fiber_fn manager_free(Manager *manager);

/* Takes ownership of a token's `principal`, which stays valid until manager_free(). */
void manager_add_principal(Manager *manager, Principal *principal);

/* Prepares for calls from `principal` in the background: prewarms containers and reopens ports. */
void manager_warm_up(Manager *manager, const Principal *principal);
