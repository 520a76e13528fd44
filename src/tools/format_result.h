/* Formats a Report as a tool result. */
#pragma once

#include "run/report.h"
#include "tools/tool.h"

/* The blocks are stdout, stderr, the failure, changed files, their contents, and telemetry. */
json_t *fiber_fn format_script_result(const ToolCall *call, const Report *report);

/* The blocks are stdout without a heading, stderr and the failure. */
json_t *fiber_fn format_commands_result(const ToolCall *call, const Report *report);
