/*
 * Expands tools.json to MCP tool definitions. In that file:
 *
 * - `properties` and `required` are those of the input schema, which allows no other property.
 * - A `description` is a string, or an array of descriptions that are joined with spaces.
 * - A property or a description may be {"$ref": "#/$defs/NAME"}.
 * - Each annotation that is omitted is false.
 */
#pragma once

#include "base/json.h"

/* Returns a borrowed entry for `tools/list`, which must not be modified. `name` must exist. */
json_t *tool_get_definition(const char *name);
