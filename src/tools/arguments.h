/* Validates and reads the arguments of a tool call. */
#pragma once

#include "tools/tool.h"

/*
 * Validates `arguments` against a schema from tools.json. The supported keywords are type,
 * properties, required, additionalProperties, items, enum, minimum and maximum. Values are first
 * coerced in place (tools/coercion.h), so no null member remains. Only `code`, `script` and a
 * file's `content` may contain NUL.
 */
bool fiber_fn arguments_check(json_t *arguments, const json_t *schema, GError **error);

/* Returns `dependencies` as an object that maps package names to version ranges. */
json_t *arguments_get_dependencies(const ToolCall *call, GError **error);

/* Returns `timeoutMs`, or the configured default. */
int64_t arguments_get_timeout_ms(const ToolCall *call);

/* Returns 0 if the argument `name` is absent. */
uint16_t arguments_get_port(const ToolCall *call, const char *name);

/* Returns nullptr if the argument `name` is absent or empty. */
const char *arguments_get_string(const ToolCall *call, const char *name);

/* Acquires the session of the sandbox that `container_id` names. */
SandboxSession *fiber_fn arguments_acquire_session(const ToolCall *call, GError **error);
