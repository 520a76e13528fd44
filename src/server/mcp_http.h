/* MCP's Streamable HTTP transport, for modern and legacy clients. */
#pragma once

#include "server/server.h"

void fiber_fn mcp_http_handle_request(Server *server, Token *token, ServerRequest *request);
