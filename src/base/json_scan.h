/*
 * Scans JSON text in place, without building values, and validates only what scanning requires. Use
 * it to extract a few members from a document of many megabytes.
 */
#pragma once

#include <glib.h>

typedef struct {
    const char *position, *end;
    bool is_malformed; /* if set, `position` equals `end` */
} JsonScanner;

/* A range of the source text, with its quotes and escapes. */
typedef struct {
    const char *text;
    size_t length;
} JsonSpan;

/* Consumes the opening brace of the next value. Returns false if that value is not an object. */
bool json_scan_enter_object(JsonScanner *scanner);

/* Reads the next member's key and stops at its value. Returns false at the end of the object. */
bool json_scan_key(JsonScanner *scanner, JsonSpan *key);

/* Consumes the next value and returns its span. */
JsonSpan json_scan_value(JsonScanner *scanner);

/* Returns whether `span` is `text` in double quotes. */
bool json_span_equals(JsonSpan span, const char *text);

/*
 * These return the span of a whole document, without its BOM. If `length` is 0, `text` may be
 * nullptr.
 */
JsonSpan json_span_from_text(const char *text, size_t length);
JsonSpan json_span_from_bytes(GBytes *bytes);

/* Returns a scanner at the first member of `object`. It is malformed if `object` is no object. */
JsonScanner json_span_scan_object(JsonSpan object);

/* Returns the value of the member `key` of `object`, or an empty span. */
JsonSpan json_span_get_member(JsonSpan object, const char *key);

/* Returns whether `span` is an object with a closing brace. */
bool json_span_is_object(JsonSpan span);

/*
 * Returns the unescaped string in `span`, or nullptr if it is not a string or contains NUL. Only
 * the first 64 KiB of source text are decoded. Free the result with g_free().
 */
char *json_span_dup_string(JsonSpan span);
