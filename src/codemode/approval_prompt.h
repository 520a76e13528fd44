/* Formats the prompt that asks for approval of a tool call. */
#pragma once

#include "base/json.h"

/*
 * Lists `arguments` one per line, escaping characters that could hide or disguise text. The list is
 * truncated to `max_bytes`; pass SIZE_MAX if the approver sees nothing but this prompt.
 */
char *approval_prompt_format(const char *path, json_t *arguments, size_t max_bytes);
