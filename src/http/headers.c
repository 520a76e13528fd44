#include "http/headers.h"

#include "base/text.h"

#include <string.h>

static void header_clear(HttpHeader *header)
{
    g_free(header->name);
    g_free(header->value);
}

void http_headers_clear(HttpHeaders *headers)
{
    for (size_t i = 0; i < headers->count; i++)
        header_clear(&headers->items[i]);
    g_free(headers->items);
    *headers = (HttpHeaders){};
}

/* Takes ownership of `value`. */
static void append_header(HttpHeaders *headers, const char *name, char *value)
{
    constexpr size_t GROWTH_STEP = 16;
    if (headers->count % GROWTH_STEP == 0)
        headers->items = g_renew(HttpHeader, headers->items, headers->count + GROWTH_STEP);
    headers->items[headers->count++] = (HttpHeader){.name = g_strdup(name), .value = value};
}

void http_headers_add(HttpHeaders *headers, const char *name, const char *value)
{
    if (value)
        append_header(headers, name, g_strdup(value));
}

void http_headers_add_printf(HttpHeaders *headers, const char *name, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append_header(headers, name, g_strdup_vprintf(format, args));
    va_end(args);
}

void http_headers_add_default(HttpHeaders *headers, const char *name, const char *value)
{
    if (!http_headers_get(headers, name))
        http_headers_add(headers, name, value);
}

void http_headers_add_all(HttpHeaders *headers, const HttpHeaders *source)
{
    for (size_t i = 0; i < source->count; i++)
        http_headers_add(headers, source->items[i].name, source->items[i].value);
}

void http_headers_remove(HttpHeaders *headers, const char *name)
{
    size_t kept_count = 0;
    for (size_t i = 0; i < headers->count; i++) {
        if (g_ascii_strcasecmp(headers->items[i].name, name) == 0)
            header_clear(&headers->items[i]);
        else
            headers->items[kept_count++] = headers->items[i];
    }
    headers->count = kept_count;
}

const char *http_headers_get(const HttpHeaders *headers, const char *name)
{
    for (size_t i = 0; i < headers->count; i++) {
        if (g_ascii_strcasecmp(headers->items[i].name, name) == 0)
            return headers->items[i].value;
    }
    return nullptr;
}

bool http_headers_has_item(const HttpHeaders *headers, const char *name, const char *item)
{
    size_t length = strlen(item);
    for (size_t i = 0; i < headers->count; i++) {
        if (g_ascii_strcasecmp(headers->items[i].name, name) != 0)
            continue;
        for (const char *cursor = headers->items[i].value; *cursor;
             cursor += strcspn(cursor, ",")) {
            cursor += strspn(cursor, ", \t");
            if (strcspn(cursor, ",; \t") == length &&
                g_ascii_strncasecmp(cursor, item, length) == 0)
                return true;
        }
    }
    return false;
}

bool http_is_hop_by_hop(const char *name)
{
    static const char *const names[] = {
        "Connection",       "Content-Length",
        "Keep-Alive",       "Proxy-Authorization",
        "Proxy-Connection", "TE",
        "Trailer",          "Transfer-Encoding",
        "Upgrade",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        if (g_ascii_strcasecmp(name, names[i]) == 0)
            return true;
    }
    return false;
}

bool http_is_token(const char *text)
{
    return text_has_only_chars(text, ALNUM "!#$%&'*+-.^_`|~");
}
