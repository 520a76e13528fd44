/* Shared by sandbox_registry.c, sandbox_monitor.c and sandbox_stop.c. */
#pragma once

#include "base/lru_table.h"
#include "io/quota.h"
#include "run/sandbox_registry.h"

#define REASON_LOST "was lost: its container or the engine stopped"

struct SandboxRegistry {
    Pool *pool;
    ResultStore *results;
    RuntimeContext *runtime;
    GHashTable *sessions;            /* by id; only those that calls can acquire */
    LruTable *termination_reasons;   /* of the most recent unnamed sandboxes, by owner and id */
    GHashTable *rejected_stop_times; /* in microseconds on the monotonic clock, by id */
    unsigned port_loss_count;
    unsigned unnamed_count; /* includes the sandboxes that are being created */
    FiberGroup monitors;    /* one for each session, ephemeral ones included */

    /* Each limits a principal to one such operation at a time. */
    Quota open_quota, create_quota, list_quota;
};

/* Starts the fiber that owns `session`. Only that fiber frees it. */
void sandbox_monitor_start(SandboxRegistry *registry, SandboxSession *session);

/* Returns the principal's open session with this `id`, without acquiring it; or nullptr. */
SandboxSession *sandbox_registry_find_session(SandboxRegistry *registry, const Principal *principal,
                                              const char *id);

/* Unregisters `session`, and fails its calls with "the sandbox ID " and `reason`. Idempotent. */
void sandbox_registry_close_session(SandboxRegistry *registry, SandboxSession *session,
                                    const char *reason);

/* Sets `error` from the `cause` of a failed lookup, with the termination reason if it is known. */
void sandbox_registry_set_lookup_error(const SandboxRegistry *registry, const Principal *principal,
                                       const char *id_or_name, GError **cause, GError **error);
