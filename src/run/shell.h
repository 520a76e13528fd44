/* Runs a list of commands in a sandbox's prestarted shell. */
#pragma once

#include "sandbox/sandbox.h"

/*
 * Runs `commands` sequentially in one shell, and stops at the first nonzero exit code. Their
 * outputs are separated by a newline. The process outputs one RECORD_CONTROL byte as each command
 * starts. The caller must close its stdin. `service` may be nullptr.
 */
Process *fiber_fn shell_start_commands(Sandbox *sandbox, const char *const *commands,
                                       const ServiceSpec *service, Scope *scope, GError **error);
