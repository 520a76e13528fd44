#include "workspace/path_list.h"

constexpr size_t MAX_LISTED_PATHS = 100;

void path_list_add(PathList *list, const char *path, const char *suffix)
{
    if (list->count++ >= MAX_LISTED_PATHS)
        return;
    if (!list->lines)
        list->lines = g_string_new(nullptr);
    g_string_append(list->lines, "\n- ");
    for (; *path; path++) {
        if (g_ascii_iscntrl(*path))
            g_string_append_printf(list->lines, "\\x%02x", *path);
        else
            g_string_append_c(list->lines, *path);
    }
    g_string_append(list->lines, suffix);
}

char *path_list_take_text(PathList *list, const char *heading)
{
    if (!list->lines)
        return nullptr;
    if (list->count > MAX_LISTED_PATHS)
        g_string_append_printf(list->lines, "\n[... and %zu more ...]",
                               list->count - MAX_LISTED_PATHS);
    char *text = g_strconcat(heading, list->lines->str, nullptr);
    path_list_clear(list);
    return text;
}

void path_list_clear(PathList *list)
{
    if (list->lines)
        g_string_free(list->lines, true);
    *list = (PathList){};
}
