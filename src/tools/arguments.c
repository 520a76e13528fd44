#include "tools/arguments.h"

#include "base/match.h"
#include "tools/coercion.h"

#include <math.h>
#include <string.h>

constexpr size_t MAX_ARRAY_ENTRIES = 20000;

static bool fiber_fn check_value(json_t *value, const json_t *schema, const char *path,
                                 GError **error);

static bool has_type(const json_t *value, const char *type)
{
    static const char *const type_names[] = {
        [JSON_OBJECT] = "object",  [JSON_ARRAY] = "array", [JSON_STRING] = "string",
        [JSON_INTEGER] = "number", [JSON_REAL] = "number", [JSON_TRUE] = "boolean",
        [JSON_FALSE] = "boolean",  [JSON_NULL] = "null",
    };
    if (g_str_equal(type, "integer"))
        return json_is_number(value) && json_number_value(value) == floor(json_number_value(value));
    return g_str_equal(type, type_names[json_typeof(value)]);
}

static char *join_path(const char *path, const char *key)
{
    return g_strdup_printf("%s%s%.100s", path, *path ? "." : "", key);
}

/* Always fails. The error suggests the property closest to `key`, or lists all `properties`. */
static bool reject_unknown_member(const char *path, const char *key, json_t *properties,
                                  GError **error)
{
    if (json_object_size(properties) == 0)
        return fail(error, ERROR_INVALID, "unknown argument `%s`; there are none", path);

    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    const char *name;
    json_t *property;
    json_object_foreach (properties, name, property)
        g_strv_builder_add(builder, name);
    g_auto(GStrv) names = g_strv_builder_end(builder);
    const char *closest = match_find_closest(key, (const char *const *)names);
    if (closest)
        return fail(error, ERROR_INVALID, "unknown argument `%s`; use %s", path, closest);
    g_autofree char *list = g_strjoinv(", ", names);
    return fail(error, ERROR_INVALID, "unknown argument `%s`; the arguments are %s", path, list);
}

static bool fiber_fn check_members(json_t *object, const json_t *schema, const char *path,
                                   GError **error)
{
    json_t *properties = json_object_get(schema, "properties");
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (object, next, key, value) {
        const json_t *property = json_object_get(properties, key);
        g_autofree char *member_path = join_path(path, key);
        if (coercion_is_placeholder(key, value, schema)) {
            json_object_del(object, key);
        } else if (property) {
            json_object_set_new(object, key, coercion_convert_value(key, value, property));
            if (!check_value(json_object_get(object, key), property, member_path, error))
                return false;
        } else if (json_is_false(json_object_get(schema, "additionalProperties"))) {
            return reject_unknown_member(member_path, key, properties, error);
        }
    }

    const json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; i < json_array_size(required); i++) {
        const char *name = json_string_value(json_array_get(required, i));
        if (json_object_get(object, name))
            continue;
        g_autofree char *member_path = join_path(path, name);
        return fail(error, ERROR_INVALID, "the argument `%s` is required; add it", member_path);
    }
    return true;
}

static bool fiber_fn check_items(json_t *array, const json_t *item_schema, const char *path,
                                 GError **error)
{
    if (json_array_size(array) > MAX_ARRAY_ENTRIES)
        return fail(error, ERROR_LIMIT,
                    "the argument `%s` has more than %zu entries; send fewer at a time", path,
                    MAX_ARRAY_ENTRIES);
    for (size_t i = 0; i < json_array_size(array); i++) {
        g_autofree char *item_path = g_strdup_printf("%s[%zu]", path, i);
        json_array_set_new(array, i,
                           coercion_convert_value(path, json_array_get(array, i), item_schema));
        if (!check_value(json_array_get(array, i), item_schema, item_path, error))
            return false;
        fiber_maybe_yield();
    }
    return true;
}

static bool is_in_array(const json_t *value, const json_t *array)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (json_equal(value, json_array_get(array, i)))
            return true;
    }
    return false;
}

static bool fiber_fn check_value(json_t *value, const json_t *schema, const char *path,
                                 GError **error)
{
    const char *type = json_get_string(schema, "type");
    if (type && !has_type(value, type))
        return fail(error, ERROR_INVALID, "the argument `%s` must be %s %s", path,
                    strchr("aio", *type) ? "an" : "a", type);

    const json_t *minimum = json_object_get(schema, "minimum");
    const json_t *maximum = json_object_get(schema, "maximum");
    if (minimum && maximum &&
        (json_number_value(value) < json_number_value(minimum) ||
         json_number_value(value) > json_number_value(maximum)))
        return fail(error, ERROR_INVALID, "the argument `%s` must be from %.0f to %.0f", path,
                    json_number_value(minimum), json_number_value(maximum));

    const json_t *choices = json_object_get(schema, "enum");
    if (choices && !is_in_array(value, choices)) {
        g_autofree char *list = json_print(choices);
        return fail(error, ERROR_INVALID, "the argument `%s` must be one of %s", path, list);
    }

    bool allows_nul = g_str_equal(path, "code") || g_str_equal(path, "script") ||
                      g_str_has_suffix(path, ".content");
    if (json_is_string(value) && !allows_nul && !json_get_cstring(value))
        return fail(error, ERROR_INVALID, "the argument `%s` contains a NUL character; remove it",
                    path);

    const json_t *item_schema = json_object_get(schema, "items");
    if (item_schema)
        return check_items(value, item_schema, path, error);
    if (json_object_get(schema, "properties"))
        return check_members(value, schema, path, error);
    return true;
}

bool fiber_fn arguments_check(json_t *arguments, const json_t *schema, GError **error)
{
    return check_members(arguments, schema, "", error);
}

json_t *arguments_get_dependencies(const ToolCall *call, GError **error)
{
    const json_t *list = json_object_get(call->arguments, "dependencies");
    g_autoptr(json_t) dependencies = json_object();
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *item = json_array_get(list, i);
        if (!deps_add(dependencies, json_get_string(item, "name"), json_get_string(item, "version"),
                      error))
            return nullptr;
    }
    return g_steal_pointer(&dependencies);
}

int64_t arguments_get_timeout_ms(const ToolCall *call)
{
    const json_t *value = json_object_get(call->arguments, "timeoutMs");
    return value ? (int64_t)json_number_value(value) : call->manager->settings->run_timeout_ms;
}

uint16_t arguments_get_port(const ToolCall *call, const char *name)
{
    return (uint16_t)json_number_value(json_object_get(call->arguments, name));
}

const char *arguments_get_string(const ToolCall *call, const char *name)
{
    const char *text = json_get_string(call->arguments, name);
    return text && *text ? text : nullptr;
}

SandboxSession *fiber_fn arguments_acquire_session(const ToolCall *call, GError **error)
{
    return sandbox_registry_acquire(call->manager->sandboxes, call->principal,
                                    json_get_string(call->arguments, "container_id"), call->scope,
                                    error);
}
