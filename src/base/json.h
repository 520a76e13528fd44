/* Parsing and printing of jansson values that accepts any JavaScript output and any bytes. */
#pragma once

#include "base/error.h"

#include <jansson.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

constexpr int JSON_MAX_VALUES = 4'000'000;
#define JSON_MAX_DEPTH 2048

/* Returns the length of the longest prefix of `text` that needs no escaping in a JSON string. */
size_t json_count_unescaped_bytes(const char *text, size_t length);

/*
 * Returns an upper bound on the number of values in `text`. A parsed value takes up to 250 bytes,
 * so the length of untrusted JSON does not usefully bound its memory cost.
 */
size_t json_count_values(const char *text, size_t length);

/*
 * Parses any JSON value. A leading BOM is skipped, a lone surrogate becomes U+FFFD, and an integer
 * that exceeds 64 bits becomes a real. Strings may contain NUL; keys may not. A syntax error is
 * ERROR_INVALID and names the line. More than JSON_MAX_VALUES values is ERROR_LIMIT.
 */
json_t *json_parse(const char *text, size_t length, GError **error);

/*
 * Like json_parse(), for a document that is passed on: an integer that exceeds json_int_t becomes a
 * big integer, which json_append() prints with its original digits.
 */
json_t *json_parse_exact(const char *text, size_t length, GError **error);

/* jansson has no such type, so it is an object with a key that no parsed document can have. */
json_t *json_new_big_integer(const char *digits);
bool json_is_big_integer(const json_t *value);

/* Appends `value` to `out` as compact JSON. */
void json_append(GString *out, const json_t *value);

/* Returns `value` as compact JSON. Free the result with g_free(). */
char *json_print(const json_t *value);

/* These create a JSON string from arbitrary bytes. Invalid UTF-8 becomes U+FFFD. */
json_t *json_new_from_bytes(const char *bytes, size_t length);
json_t *json_new_from_text(const char *text);

/* Creates a JSON array from the nullptr-terminated array `strings`. */
json_t *json_new_from_strv(const char *const *strings);

/* Creates a JSON string that contains `bytes` in base64. */
json_t *json_new_base64(const void *bytes, size_t length);

/* Returns the text of `value`, or nullptr if it is not a string or contains NUL. */
const char *json_get_cstring(const json_t *value);

/* Applies json_get_cstring() to the member `key` of `object`. */
const char *json_get_string(const json_t *object, const char *key);
