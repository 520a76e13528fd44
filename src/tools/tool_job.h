/*
 * The MCP front end of job_run(). Each function records the output in `report`, and any failure,
 * with advice in terms of the tools' arguments, in `report->failure`.
 */
#pragma once

#include "run/report.h"
#include "tools/tool.h"

#define EPHEMERAL_ENTRY "index.js"

typedef struct {
    const char *code;
    size_t code_bytes;
    json_t *dependencies; /* an object that maps package names to version ranges */
    GArray *files;        /* of InputFile */
    int64_t timeout_ms;
    uint16_t port; /* if nonzero, the script is a service that listens on this port */
} ScriptJob;

typedef struct {
    const char *const *commands; /* at least one */
    int64_t timeout_ms;
    uint16_t port; /* if nonzero, the last command is a service that listens on this port */
} CommandJob;

/* `image` is nullptr for the default image. */
void fiber_fn tool_job_run_ephemeral(const ToolCall *call, const char *image, const ScriptJob *job,
                                     Report *report);
void fiber_fn tool_job_run_script(const ToolCall *call, SandboxSession *session,
                                  const ScriptJob *job, Report *report);
void fiber_fn tool_job_run_commands(const ToolCall *call, SandboxSession *session,
                                    const CommandJob *job, Report *report);
