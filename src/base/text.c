#include "base/text.h"

#include <string.h>

void text_append_item(GString *list, const char *separator, const char *item)
{
    g_string_append(list->len ? g_string_append(list, separator) : list, item);
}

bool text_has_only_chars(const char *text, const char *alphabet)
{
    return text && *text && !text[strspn(text, alphabet)];
}

char *text_parse_path(const char *text)
{
    bool in_home = text[0] == '~' && (text[1] == '/' || !text[1]);
    g_autofree char *path = g_strconcat(in_home ? g_get_home_dir() : "", text + in_home, nullptr);
    return g_canonicalize_filename(path, nullptr);
}

char **text_split_list(const char *text)
{
    g_auto(GStrv) parts = g_strsplit(text, ",", -1);
    g_autoptr(GStrvBuilder) list = g_strv_builder_new();
    for (char **part = parts; *part; part++) {
        if (*g_strstrip(*part))
            g_strv_builder_add(list, *part);
    }
    return g_strv_builder_end(list);
}
