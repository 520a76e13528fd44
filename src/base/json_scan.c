#include "base/json_scan.h"

#include "base/json.h"
#include "base/units.h"
#include "base/utf8.h"

#include <string.h>

constexpr size_t MAX_STRING_BYTES = 64 * KiB;

static void mark_input_malformed(JsonScanner *scanner)
{
    scanner->position = scanner->end;
    scanner->is_malformed = true;
}

static void skip_whitespace(JsonScanner *scanner)
{
    while (scanner->position < scanner->end && g_ascii_isspace(*scanner->position))
        scanner->position++;
}

static bool consume_token(JsonScanner *scanner, char token)
{
    skip_whitespace(scanner);
    bool is_match = scanner->position < scanner->end && *scanner->position == token;
    scanner->position += is_match;
    return is_match;
}

static void skip_rest_of_string(JsonScanner *scanner)
{
    for (;; scanner->position += 2) {
        scanner->position += json_count_unescaped_bytes(scanner->position,
                                                        (size_t)(scanner->end - scanner->position));
        if (scanner->end - scanner->position < 2 || *scanner->position != '\\')
            break;
    }
    if (scanner->position < scanner->end && *scanner->position == '"')
        scanner->position++;
    else
        mark_input_malformed(scanner);
}

bool json_scan_enter_object(JsonScanner *scanner)
{
    return consume_token(scanner, '{');
}

JsonSpan json_scan_value(JsonScanner *scanner)
{
    skip_whitespace(scanner);
    const char *start = scanner->position;
    size_t depth = 0;
    while (scanner->position < scanner->end) {
        char next = *scanner->position;
        bool is_closing = next == '}' || next == ']';
        if (!depth && (is_closing || next == ',' || next == ':' || g_ascii_isspace(next)))
            break;
        scanner->position++;
        depth += (next == '{' || next == '[') - is_closing;
        if (next == '"')
            skip_rest_of_string(scanner);
    }
    if (depth || scanner->position == start)
        mark_input_malformed(scanner);
    return (JsonSpan){.text = start, .length = (size_t)(scanner->position - start)};
}

bool json_scan_key(JsonScanner *scanner, JsonSpan *key)
{
    if (consume_token(scanner, '}'))
        return false;
    consume_token(scanner, ',');
    *key = json_scan_value(scanner);
    if (!consume_token(scanner, ':'))
        mark_input_malformed(scanner);
    return !scanner->is_malformed;
}

bool json_span_equals(JsonSpan span, const char *text)
{
    return span.length == strlen(text) + 2 && *span.text == '"' &&
           memcmp(span.text + 1, text, span.length - 2) == 0;
}

JsonSpan json_span_from_text(const char *text, size_t length)
{
    text = utf8_skip_bom(length ? text : "", &length);
    return (JsonSpan){.text = text, .length = length};
}

JsonSpan json_span_from_bytes(GBytes *bytes)
{
    return json_span_from_text(g_bytes_get_data(bytes, nullptr), g_bytes_get_size(bytes));
}

JsonScanner json_span_scan_object(JsonSpan object)
{
    JsonScanner scanner = {.position = object.text, .end = object.text + object.length};
    if (!json_scan_enter_object(&scanner))
        mark_input_malformed(&scanner);
    return scanner;
}

JsonSpan json_span_get_member(JsonSpan object, const char *key)
{
    JsonScanner scanner = json_span_scan_object(object);
    for (JsonSpan name; json_scan_key(&scanner, &name);) {
        JsonSpan value = json_scan_value(&scanner);
        if (json_span_equals(name, key))
            return value;
    }
    return (JsonSpan){.text = ""};
}

bool json_span_is_object(JsonSpan span)
{
    JsonScanner scanner = json_span_scan_object(span);
    for (JsonSpan name; json_scan_key(&scanner, &name);)
        json_scan_value(&scanner);
    return !scanner.is_malformed;
}

char *json_span_dup_string(JsonSpan span)
{
    if (span.length < 2 || *span.text != '"')
        return nullptr;
    /* Truncate at a position that splits neither a character nor an escape. */
    size_t length = 0,
           max_length = utf8_get_complete_length(span.text, MIN(span.length - 1, MAX_STRING_BYTES));
    for (size_t next = 1; next <= max_length;) {
        length = next;
        next += next == max_length || span.text[next] != '\\' ? 1
                : span.text[next + 1] == 'u'                  ? 6
                                                              : 2;
    }
    g_autoptr(GString) text = g_string_new_len(span.text, (gssize)length);
    g_string_append_c(text, '"');
    g_autoptr(json_t) value = json_parse(text->str, text->len, nullptr);
    return g_strdup(json_get_cstring(value));
}
