#include "base/jsonc.h"

#include "base/json_scan.h"

#include <string.h>

#define WHITESPACE " \t\r\n"

/* Returns the length of the comment at the start of `text`, or 0 if none is complete there. */
static size_t get_comment_length(const char *text)
{
    if (g_str_has_prefix(text, "//"))
        return strcspn(text, "\r\n");
    const char *end = g_str_has_prefix(text, "/*") ? strstr(text + 2, "*/") : nullptr;
    return end ? (size_t)(end + 2 - text) : 0;
}

/* Returns the length of the string literal at the start of `text`, or else 1. */
static size_t get_token_length(const char *text)
{
    if (*text != '"')
        return 1;
    size_t length = 1;
    while (text[length] && text[length] != '"')
        length += text[length] == '\\' && text[length + 1] ? 2 : 1;
    return length + (text[length] == '"');
}

static char *strip_comments(const char *text)
{
    char *copy = g_strdup(text);
    for (char *position = copy; *position; position += get_token_length(position)) {
        size_t length = *position == '/' ? get_comment_length(position) : 0;
        for (size_t i = 0; i < length; i++)
            position[i] = position[i] == '\n' ? '\n' : ' ';
    }
    return copy;
}

char *jsonc_strip(const char *text)
{
    char *copy = strip_comments(text);
    char previous = '[';
    for (char *position = copy; *position; position += get_token_length(position)) {
        if (strchr(WHITESPACE, *position))
            continue;
        bool is_after_value = !strchr("[{,:", previous);
        previous = *position;
        if (*position != ',' || !is_after_value)
            continue;
        char next = position[1 + strspn(position + 1, WHITESPACE)];
        if (next == ']' || next == '}')
            *position = ' ';
    }
    return copy;
}

/* The byte range [start, end) of a value. */
typedef struct {
    size_t start, end;
} TextRange;

static TextRange get_span_range(const char *json, JsonSpan span)
{
    size_t start = (size_t)(span.text - json);
    return (TextRange){.start = start, .end = start + span.length};
}

static TextRange find_value(const char *json, size_t offset)
{
    JsonScanner scanner = {.position = json + offset, .end = json + strlen(json)};
    return get_span_range(json, json_scan_value(&scanner));
}

/* Returns an empty range if `key` is missing. As in json_parse(), the last duplicate wins. */
static TextRange find_member(const char *json, const char *key)
{
    TextRange range = {};
    JsonScanner scanner = json_span_scan_object(json_span_from_text(json, strlen(json)));
    for (JsonSpan name; json_scan_key(&scanner, &name);) {
        JsonSpan value = json_scan_value(&scanner);
        g_autofree char *decoded_name = json_span_dup_string(name);
        if (g_strcmp0(decoded_name, key) == 0)
            range = get_span_range(json, value);
    }
    return range;
}

/* Returns an empty range if `array` has no element `index`. */
static TextRange find_element(const char *json, TextRange array, size_t index)
{
    for (size_t offset = array.start + 1;; index--) {
        offset += strspn(json + offset, WHITESPACE ",");
        if (json[offset] == ']')
            return (TextRange){};
        TextRange element = find_value(json, offset);
        if (index == 0)
            return element;
        offset = element.end;
    }
}

/* Returns the offset after the last byte before `offset` that is not in `skipped_bytes`. */
static size_t skip_backward(const char *text, size_t offset, const char *skipped_bytes)
{
    while (offset > 0 && strchr(skipped_bytes, text[offset - 1]))
        offset--;
    return offset;
}

static const char *get_newline(const GString *text)
{
    return strstr(text->str, "\r\n") ? "\r\n" : "\n";
}

/* Appends `item` on its own line to the array or object `container`, whose depth is `depth`. */
static void append_item(GString *text, TextRange container, int depth, const char *item)
{
    g_autofree char *code = strip_comments(text->str);
    size_t closing_offset = container.end - 1;
    size_t code_end = skip_backward(code, closing_offset, WHITESPACE);
    size_t insert_offset = skip_backward(text->str, closing_offset, WHITESPACE);

    const char *newline = get_newline(text);
    g_autoptr(GString) insertion = g_string_new(nullptr);
    g_string_printf(insertion, "%s%*s%s", newline, 2 * (depth + 1), "", item);
    if (!memchr(text->str + insert_offset, '\n', closing_offset - insert_offset))
        g_string_append_printf(insertion, "%s%*s", newline, 2 * depth, "");
    g_string_insert(text, (gssize)insert_offset, insertion->str);
    if (!strchr("[{,", code[code_end - 1]))
        g_string_insert_c(text, (gssize)code_end, ',');
}

/* Replaces `range` with the comments that it contains, followed by `replacement`. */
static void replace_range(GString *text, TextRange range, const char *replacement)
{
    g_autoptr(GString) insertion = g_string_new(nullptr);
    for (size_t offset = range.start; offset < range.end;) {
        const char *position = text->str + offset;
        size_t length = get_comment_length(position);
        if (length)
            g_string_append_printf(insertion, "%.*s%s    ", (int)length, position,
                                   get_newline(text));
        offset += length ?: get_token_length(position);
    }
    g_string_append(insertion, replacement);
    g_string_erase(text, (gssize)range.start, (gssize)(range.end - range.start));
    g_string_insert(text, (gssize)range.start, insertion->str);
}

static void remove_line_if_blank(GString *text, size_t offset)
{
    size_t start = skip_backward(text->str, offset, " \t");
    size_t end = offset + strspn(text->str + offset, " \t\r");
    if (text->str[start - 1] == '\n' && text->str[end] == '\n')
        g_string_erase(text, (gssize)start, (gssize)(end + 1 - start));
}

/* Also removes one adjacent comma, so that plain JSON stays plain JSON. */
static void remove_element(GString *text, TextRange element)
{
    g_autofree char *code = strip_comments(text->str);
    size_t next_offset = element.end + strspn(code + element.end, WHITESPACE);
    size_t previous_offset = skip_backward(code, element.start, WHITESPACE) - 1;
    if (code[next_offset] == ',') {
        g_string_erase(text, (gssize)next_offset, 1);
    } else if (code[previous_offset] == ',') {
        g_string_erase(text, (gssize)previous_offset, 1);
        element = (TextRange){.start = element.start - 1, .end = element.end - 1};
    }
    replace_range(text, element, "");
    remove_line_if_blank(text, element.start);
}

static void ensure_array(GString *text, const char *key)
{
    g_autofree char *original = jsonc_strip(text->str);
    if (!strchr(original, '{')) {
        bool is_at_line_start = !text->len || g_str_has_suffix(text->str, "\n");
        g_string_append(text, is_at_line_start ? "{}\n" : "\n{}\n");
    }
    g_autofree char *json = jsonc_strip(text->str);
    if (find_member(json, key).end)
        return;
    g_autofree char *member = g_strdup_printf("\"%s\": []", key);
    append_item(text, find_value(json, strcspn(json, "{")), 0, member);
}

void jsonc_set_array_element(GString *text, const char *key, size_t index, const json_t *element)
{
    ensure_array(text, key);
    g_autofree char *json = jsonc_strip(text->str);
    TextRange array = find_member(json, key);
    TextRange existing = find_element(json, array, index);
    g_autofree char *item = element ? json_dumps(element, 0) : nullptr;
    if (item && existing.end)
        replace_range(text, existing, item);
    else if (item)
        append_item(text, array, 1, item);
    else if (existing.end)
        remove_element(text, existing);
}
