/* JSON with comments and trailing commas (JSONC), and edits that preserve the surrounding text. */
#pragma once

#include "base/json.h"

/*
 * Returns a copy of `text` in which comments and trailing commas are replaced by spaces. Offsets
 * and line numbers are unchanged.
 */
char *jsonc_strip(const char *text);

/*
 * Edits the array of objects in the top-level member `key` of `text`, which must be a valid JSONC
 * object or blank. Replaces element `index` with `element`, or removes it if `element` is nullptr.
 * An `index` past the end appends, and creates the array if it is missing. Comments are preserved.
 */
void jsonc_set_array_element(GString *text, const char *key, size_t index, const json_t *element);
