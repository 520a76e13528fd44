/* Holds at most one prestarted process, so that the next call does not wait for a start. */
#pragma once

#include "agent_client/process.h"

/* `is_awaited` is true if a caller is waiting for this very process. */
typedef Process *fiber_fn ProcessStarter(void *data, bool is_awaited, Scope *scope, GError **error);

typedef struct {
    ProcessStarter *start;
    void *data;       /* for `start` */
    Process *process; /* or nullptr */
    Semaphore lock;   /* held during `start` */
} IdleProcess;

/* Starts the process, unless it is already running. */
bool fiber_fn idle_process_prestart(IdleProcess *idle, bool is_awaited, Scope *scope,
                                    GError **error);

/* Transfers the process to the caller, after starting it if necessary. */
Process *fiber_fn idle_process_take(IdleProcess *idle, Scope *scope, GError **error);

/* Kills the process, if there is one. `idle` remains usable. */
void idle_process_clear(IdleProcess *idle);
