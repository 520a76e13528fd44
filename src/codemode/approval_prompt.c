#include "codemode/approval_prompt.h"

#include "base/utf8.h"

static bool is_invisible(gunichar c)
{
    return !g_unichar_isprint(c) || c == 0x2028 || c == 0x2029;
}

static void append_escaped_text(GString *out, const char *text)
{
    for (const char *position = text; *position; position = g_utf8_next_char(position)) {
        gunichar c = g_utf8_get_char(position);
        if (is_invisible(c))
            g_string_append_printf(out, "\\u{%x}", c);
        else
            g_string_append_unichar(out, c);
    }
}

static void append_json(GString *out, json_t *value)
{
    g_autofree char *text = json_print(value);
    append_escaped_text(out, text);
}

char *approval_prompt_format(const char *path, json_t *arguments, size_t max_bytes)
{
    GString *text = g_string_new("Call ");
    append_escaped_text(text, path);
    g_string_append(text, json_object_size(arguments) ? " with these arguments?" : "?");

    size_t start = text->len;
    const char *key;
    json_t *value;
    json_object_foreach (arguments, key, value) {
        g_autoptr(json_t) name = json_string(key);
        g_string_append(text, "\n  ");
        append_json(text, name);
        g_string_append(text, ": ");
        append_json(text, value);
    }
    if (text->len - start > max_bytes) {
        g_string_truncate(text, start + utf8_get_complete_length(text->str + start, max_bytes));
        g_string_append(text, "…");
    }
    return g_string_free(text, false);
}
