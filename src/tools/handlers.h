/* The handler of each tool in the table of tool.c. */
#pragma once

#include "tools/tool.h"

/* run_tools.c */
ToolHandler tool_handle_run_js_ephemeral, tool_handle_run_js;

/* sandbox_tools.c */
ToolHandler tool_handle_sandbox_initialize, tool_handle_sandbox_exec, tool_handle_sandbox_stop,
    tool_handle_sandbox_list;

/* npm_tools.c */
ToolHandler tool_handle_get_dependency_types, tool_handle_search_npm_packages;

/* isolate_tools.c */
ToolHandler tool_handle_run_javascript, tool_handle_run_typescript;

/* codemode_tools.c */
ToolHandler tool_handle_run, tool_handle_resume, tool_handle_create_types,
    tool_handle_describe_actions;
