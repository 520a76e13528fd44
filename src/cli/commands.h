/* The command table, and the functions that it refers to. */
#pragma once

#include "cli/args.h"

/* Terminated by an entry whose `name` is nullptr. */
extern const Command commands[];

/* A shell command that prints the names or ids of the user's sandboxes, for completion. */
#define LIST_SANDBOXES "sandpit ls --quiet 2>/dev/null"

/* Commands that run in this process. */
LocalCommand handle_completion_command, handle_doctor_command, handle_health_command,
    handle_help_command, handle_manager_command, handle_manual_command, handle_mcp_command,
    handle_prune_command, handle_serve_command, handle_token_command;

/* Sends the command line to the daemon: once, or once for each operand even if some fail. */
LocalCommand forward_command, forward_command_per_operand;

/* Commands that are sent to every daemon of this user, whatever its settings. */
LocalCommand broadcast_ls_command, broadcast_shutdown_command;

/* Commands that run in the daemon. */
DaemonCommand handle_cp_command, handle_eval_command, handle_exec_command, handle_logs_command,
    handle_ls_command, handle_run_command, handle_script_command, handle_shell_command,
    handle_shutdown_command, handle_stop_command, handle_types_command, handle_up_command;
