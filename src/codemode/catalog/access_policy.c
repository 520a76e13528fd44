#include "codemode/catalog/access_policy.h"

#include "base/text.h"
#include "codemode/catalog/syntax.h"

#include <string.h>

struct AccessPolicy {
    json_t *actions;
    json_t *approval;
    json_t *roles;
};

G_GNUC_PRINTF(4, 5)
static bool fail_at_key(const Settings *settings, const char *key, GError **error,
                        const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    g_autofree char *location = settings_locate_key(settings, key);
    return fail(error, ERROR_INVALID, "%s: %s", location, message);
}

static bool check_actions(const Settings *settings, json_t *actions, GError **error)
{
    g_autoptr(json_t) aliased_paths = json_object();
    const char *name;
    json_t *value;

    json_object_foreach (actions, name, value) {
        const char *path = json_get_cstring(value);
        if (!syntax_is_identifier(name) || syntax_is_reserved(name))
            return fail_at_key(settings, name, error,
                               "the action \"%s\" is not a valid function name; use an identifier "
                               "that starts in lowercase and is not a keyword or a global",
                               name);
        if (!path || !strchr(path, '.'))
            return fail_at_key(settings, name, error,
                               "the action \"%s\" must be a tool's path, such as \"math.add\"",
                               name);
        if (json_object_get(aliased_paths, path))
            return fail_at_key(settings, name, error, "two actions refer to \"%s\"; remove one",
                               path);
        json_object_set(aliased_paths, path, value);
    }
    return true;
}

/* Checks that each member of `object` is named in `keys` and is a list of patterns. */
static bool check_pattern_lists(const Settings *settings, const char *name, json_t *object,
                                const char *const *keys, GError **error)
{
    const char *key;
    json_t *list;

    json_object_foreach (object, key, list) {
        if (!g_strv_contains(keys, key)) {
            g_autofree char *known_names = g_strjoinv("\" or \"", (char **)keys);
            return fail_at_key(settings, key, error, "unknown key \"%s\" in \"%s\"; use \"%s\"",
                               key, name, known_names);
        }
        bool valid = json_is_array(list);
        for (size_t i = 0; i < json_array_size(list); i++)
            valid = valid && json_get_cstring(json_array_get(list, i));
        if (!valid)
            return fail_at_key(
                settings, name, error,
                "\"%s\" in \"%s\" must be a list of patterns, such as [\"fs.read*\"]", key, name);
    }
    return true;
}

static bool check_roles(const Settings *settings, json_t *roles, GError **error)
{
    g_autoptr(GString) known_names = g_string_new(nullptr);
    const char *name;
    json_t *role;

    json_object_foreach (roles, name, role) {
        if (!check_pattern_lists(settings, name, role, (const char *[]){"tools", nullptr}, error))
            return false;
        if (!json_object_get(role, "tools"))
            return fail_at_key(settings, name, error,
                               "the role \"%s\" must be an object with a list of \"tools\"", name);
        text_append_item(known_names, ", ", name);
    }
    if (settings->role && !json_object_get(roles, settings->role))
        return fail(error, ERROR_INVALID,
                    "SANDPIT_ROLE: unknown role \"%s\"; \"roles\" in %s has %s", settings->role,
                    settings->config_path, known_names->len ? known_names->str : "none");
    return true;
}

static bool load_section(const Settings *settings, const char *key, json_t **section,
                         GError **error)
{
    *section = json_incref(json_object_get(settings->config, key));
    if (*section && !json_is_object(*section))
        return fail_at_key(settings, key, error, "\"%s\" must be an object", key);
    return true;
}

AccessPolicy *access_policy_load(const Settings *settings, GError **error)
{
    static const char *const overrides[] = {"always", "never", nullptr};
    g_autoptr(AccessPolicy) policy = g_new0(AccessPolicy, 1);

    if (!load_section(settings, "actions", &policy->actions, error))
        return nullptr;
    if (!load_section(settings, "approval", &policy->approval, error))
        return nullptr;
    if (!load_section(settings, "roles", &policy->roles, error))
        return nullptr;
    if (!check_actions(settings, policy->actions, error))
        return nullptr;
    if (!check_pattern_lists(settings, "approval", policy->approval, overrides, error))
        return nullptr;
    if (!check_roles(settings, policy->roles, error))
        return nullptr;
    return g_steal_pointer(&policy);
}

void access_policy_free(AccessPolicy *policy)
{
    json_decref(policy->actions);
    json_decref(policy->approval);
    json_decref(policy->roles);
    g_free(policy);
}

json_t *access_policy_get_actions(const AccessPolicy *policy)
{
    return policy->actions;
}

static bool matches_any_pattern(json_t *patterns, const char *path)
{
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        if (g_pattern_match_simple(json_string_value(json_array_get(patterns, i)), path))
            return true;
    }
    return false;
}

static json_t *get_role_patterns(const AccessPolicy *policy, const char *role)
{
    return json_object_get(json_object_get(policy->roles, role), "tools");
}

bool access_policy_allows_tool(const AccessPolicy *policy, const char *role, const char *path)
{
    return !role || matches_any_pattern(get_role_patterns(policy, role), path);
}

bool access_policy_allows_server(const AccessPolicy *policy, const char *role, const char *server)
{
    if (!role)
        return true;

    g_autofree char *prefix = g_strconcat(server, ".", nullptr);
    json_t *patterns = get_role_patterns(policy, role);
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        const char *pattern = json_string_value(json_array_get(patterns, i));
        if (strncmp(pattern, prefix, MIN(strcspn(pattern, "*?"), strlen(prefix))) == 0)
            return true;
    }
    return false;
}

bool access_policy_requires_approval(const AccessPolicy *policy, const char *path,
                                     json_t *annotations)
{
    if (matches_any_pattern(json_object_get(policy->approval, "always"), path))
        return true;
    if (matches_any_pattern(json_object_get(policy->approval, "never"), path))
        return false;
    return !json_is_true(json_object_get(annotations, "readOnlyHint")) &&
           !json_is_false(json_object_get(annotations, "destructiveHint"));
}
