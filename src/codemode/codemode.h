/*
 * Code mode: type-checked scripts that call the tools of other MCP servers.
 *
 * A result is {success, value?, data, calls, logs, paused?, error?, warnings?}. A script's own
 * failure is a result. A GError means that Sandpit could not run the script, or that `scope` ended.
 */
#pragma once

#include "codemode/script.h"
#include "isolate/worker_pool.h"

typedef struct CodeMode CodeMode;

/* Validates `settings`; starts no server or worker. The arguments must outlive the result. */
CodeMode *codemode_new(const Settings *settings, Pool *pool, DepsStore *store, WorkerPool *isolates,
                       GError **error);

/* Returns whether codemode_new() would accept `settings`. */
bool codemode_check_settings(const Settings *settings, GError **error);

/*
 * Returns the working directory and the expanded settings file. Processes for which this text is
 * equal start identical upstream servers.
 */
char *codemode_describe_environment(const Settings *settings);

/* Cancels paused scripts and stops the servers. No call may be in progress. */
void fiber_fn codemode_free(CodeMode *codemode);

/* Returns whether any upstream server is configured. */
bool codemode_is_enabled(const CodeMode *codemode);

/* Returns the comma-separated names of the servers that `principal` may use. */
char *codemode_format_server_names(const CodeMode *codemode, const Principal *principal);

/* Starts the servers of `principal` in the background. */
void codemode_prewarm(CodeMode *codemode, const Principal *principal);

/* Starts the servers of `principal` and returns their tool counts as text, or their errors. */
char *fiber_fn codemode_check_servers(CodeMode *codemode, const Principal *principal, Scope *scope,
                                      GError **error);

/*
 * Type-checks and runs `script`. Without `caller->prompter`, returns at the first pause. With it,
 * prompts at each pause, and returns when the script ends or the prompter sets `deferred_result`.
 * If the prompter has a `request_state`, that execution is resumed and `script` is ignored.
 */
json_t *fiber_fn codemode_run_script(CodeMode *codemode, const ScriptCaller *caller,
                                     const ScriptSource *script, Scope *scope, GError **error);

/*
 * Applies `decision` to the paused execution `id`, and runs to the next pause or the end.
 * APPROVAL_NONE returns the same pause again. If `scope` ends, even before this call, the script is
 * cancelled.
 */
json_t *fiber_fn codemode_resume_script(CodeMode *codemode, const ScriptCaller *caller,
                                        const char *id, ApprovalDecision decision, Scope *scope,
                                        GError **error);

/* Returns the TypeScript declaration file that the scripts of `principal` are checked against. */
GString *fiber_fn codemode_get_declarations(CodeMode *codemode, const Principal *principal,
                                            Scope *scope, GError **error);

/*
 * Returns an array of {functionName, id, name, description?, types}, for all tools if `names` is
 * nullptr.
 */
json_t *fiber_fn codemode_describe_actions(CodeMode *codemode, const Principal *principal,
                                           json_t *names, Scope *scope, GError **error);

unsigned codemode_count_paused(const CodeMode *codemode);
