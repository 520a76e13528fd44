/*
 * The Mcp-Method, Mcp-Name and Mcp-Param-* headers, which repeat parts of a modern request's body.
 */
#pragma once

#include "base/json.h"
#include "http/headers.h"

/* Checks that every "x-mcp-header" keyword in the input schema `schema` conforms to MCP. */
bool param_headers_check_schema(json_t *schema, GError **error);

/* Adds the headers for `message`. For tools/call, `schema` is the tool's validated input schema. */
void param_headers_append(HttpHeaders *headers, json_t *message, json_t *schema);
