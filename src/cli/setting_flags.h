/* Which settings each command uses. A command rejects the flags of all others. */
#pragma once

#include "cli/args.h"

bool command_uses_setting(const Command *command, const char *flag);

/* Fails if a flag of `invocation` would have no effect on its command and operands. */
bool invocation_check_flags(const Invocation *invocation, GError **error);

/* The same for a command on an unnamed sandbox, whose own manager's settings apply. */
bool invocation_check_flags_for_unnamed(const Invocation *invocation, GError **error);
