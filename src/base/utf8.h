/* Validation and truncation of UTF-8. */
#pragma once

#include <glib.h>

/* Appends `bytes` to `out`, replacing each invalid byte with U+FFFD. NUL is preserved. */
void utf8_append_valid(GString *out, const char *bytes, size_t length);

/* Returns `length`, less the bytes of an incomplete character at the end of `bytes`. */
size_t utf8_get_complete_length(const char *bytes, size_t length);

/* Returns the length of `bytes` after truncation to `max_bytes` at a character boundary. */
size_t utf8_get_truncated_length(const char *bytes, size_t length, size_t max_bytes);

/* Returns `text` without a leading byte order mark, and updates `*length`. */
const char *utf8_skip_bom(const char *text, size_t *length);
