#include "base/env.h"

#include <glib.h>
#include <string.h>

const char *env_get(const char *name)
{
    const char *value = g_getenv(name);
    return value && *value ? value : nullptr;
}

char *env_get_state_path(const char *name)
{
    return g_build_filename(g_get_user_state_dir(), "sandpit", name, nullptr);
}

char *env_get_cache_path(const char *name)
{
    return g_build_filename(g_get_user_cache_dir(), "sandpit", name, nullptr);
}

static gboolean expand_variable(const GMatchInfo *match, GString *out, void *)
{
    g_autofree char *name = g_match_info_fetch(match, 1);
    g_string_append(out, g_getenv(name) ?: "");
    return false;
}

char *env_expand(const char *text)
{
    if (!strstr(text, "${"))
        return g_strdup(text);
    g_autoptr(GRegex) regex = g_regex_new("\\$\\{([^?}]*+)[^}]*+\\}", G_REGEX_RAW, 0, nullptr);
    return g_regex_replace_eval(regex, text, -1, 0, 0, expand_variable, nullptr, nullptr);
}
