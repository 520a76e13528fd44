#pragma once

#include "manager/manager.h"

/* Serves MCP on stdin and stdout, until stdin reaches EOF or `scope` ends. */
void fiber_fn mcp_serve_stdio(Manager *manager, Scope *scope);
