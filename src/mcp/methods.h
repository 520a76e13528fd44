#pragma once

#include "mcp/session.h"

/* Runs `request->method`, and returns its result in the form of `request->version`. */
json_t *fiber_fn mcp_call_method(McpRequest *request, GError **error);
