/*
 * A worker: an embedded Node program that runs alone in a hardened container and exchanges
 * Messages.
 */
#pragma once

#include "deps/store.h"
#include "isolate/message.h"

typedef struct {
    const char *directory;   /* in images/; has worker.js and a package.json with exact versions */
    const char *node_option; /* or nullptr */
    int64_t memory_bytes;    /* the container's memory limit; 0 for the default */
} WorkerKind;

/* The contents of a SETUP message. They stay in effect until the worker receives the next one. */
typedef struct {
    const char *key; /* setups with equal keys are interchangeable */
    json_t *head;    /* or nullptr */
    GBytes *body;    /* or nullptr */
} WorkerSetup;

WorkerSetup *worker_setup_copy(const WorkerSetup *setup);
void worker_setup_free(WorkerSetup *setup);

typedef struct Worker Worker;

/*
 * Starts a worker, first installing its packages if `store` lacks them. Startup errors in Node are
 * reported by the first worker_apply_setup().
 */
Worker *fiber_fn worker_start(Pool *pool, DepsStore *store, const WorkerKind *kind,
                              const Principal *principal, Progress *progress, Scope *scope,
                              GError **error);

/* Kills `worker` and schedules the removal of its container. */
void worker_free(Worker *worker);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Worker, worker_free)

/* Sends SETUP, and waits for READY. */
bool fiber_fn worker_apply_setup(Worker *worker, const WorkerSetup *setup, Scope *scope,
                                 GError **error);

/* One fiber may send while another receives. After an error, `worker` is unusable. */
bool fiber_fn worker_send(Worker *worker, const Message *message, Scope *scope, GError **error);
bool fiber_fn worker_receive(Worker *worker, Message *message, Scope *scope, GError **error);

bool worker_is_usable(const Worker *worker);

typedef enum {
    WORKER_LOST, /* any other reason; the GError has the details */
    WORKER_OUT_OF_MEMORY,
    WORKER_OUT_OF_STACK,
} WorkerExitReason;

/* Returns why `worker` exited. Call it after worker_send() or worker_receive() set ERROR_LOST. */
WorkerExitReason fiber_fn worker_get_exit_reason(Worker *worker, Scope *scope);
