/* Runs a manager in this process for the duration of one command. */
#pragma once

#include "cli/args.h"
#include "manager/manager.h"

/* `scope` is cancelled by SIGINT, SIGTERM or SIGHUP. */
typedef int fiber_fn ManagerCallback(Manager *manager, const Invocation *invocation, Scope *scope,
                                     GError **error);

int fiber_fn foreground_manager_run(const Invocation *invocation, ManagerCallback *callback,
                                    GError **error);

/* Allows the callback to run for `extra_ms` longer after its scope is cancelled. */
void foreground_manager_extend_shutdown(int64_t extra_ms);
