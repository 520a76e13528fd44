/* An ordered list of HTTP header fields. Names are compared case-insensitively. */
#pragma once

#include <glib.h>

typedef struct {
    char *name, *value;
} HttpHeader;

/* Owns its strings. Zero-initialized, it is empty. */
typedef struct {
    HttpHeader *items;
    size_t count;
} HttpHeaders;

void http_headers_clear(HttpHeaders *headers);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HttpHeaders, http_headers_clear)

/* Does nothing if `value` is nullptr. The caller ensures that `value` has no line break. */
void http_headers_add(HttpHeaders *headers, const char *name, const char *value);
void http_headers_add_printf(HttpHeaders *headers, const char *name, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* Like http_headers_add(), but does nothing if `name` is already present. */
void http_headers_add_default(HttpHeaders *headers, const char *name, const char *value);
void http_headers_add_all(HttpHeaders *headers, const HttpHeaders *source);

/* Removes every header called `name`. */
void http_headers_remove(HttpHeaders *headers, const char *name);

/* Returns the value of the first header called `name`, or nullptr. */
const char *http_headers_get(const HttpHeaders *headers, const char *name);

/* Whether a header called `name` has `item` in its comma-separated list, ignoring parameters. */
bool http_headers_has_item(const HttpHeaders *headers, const char *name, const char *item);

/* Whether the header `name` describes one connection or its framing, and must not be forwarded. */
bool http_is_hop_by_hop(const char *name);

/* Whether `text`, which may be nullptr, is valid as a method or a header name. */
bool http_is_token(const char *text);
