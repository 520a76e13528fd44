/* Builds tool results. Invalid UTF-8 in any text becomes U+FFFD. */
#pragma once

#include "base/json.h"

/* Returns {"content": []}. */
json_t *tool_result_new(void);

/* Takes ownership of `block`. */
void tool_result_add_block(json_t *result, json_t *block);

void tool_result_add_text(json_t *result, const char *text, size_t length);
[[gnu::format(printf, 2, 3)]] void tool_result_add_printf(json_t *result, const char *format, ...);

/* Adds the block "Error during execution: `message`", and sets `isError`. */
void tool_result_add_error(json_t *result, const char *message);

/* Each returns a result with one text block. */
json_t *tool_result_from_text(const GString *text);
json_t *tool_result_from_error(const char *message);

/* Serializes `value` and takes ownership of it. Returns nullptr if `value` is nullptr. */
json_t *tool_result_from_json(json_t *value);
