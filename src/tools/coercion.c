#include "tools/coercion.h"

#include "io/thread_pool.h"

#include <string.h>

#define WHITESPACE " \t\r\n"

/* Returns the value that the string `value` encodes once or twice, or nullptr. */
static json_t *fiber_fn decode_json_string(const json_t *value)
{
    g_autoptr(json_t) decoded =
        thread_pool_parse_json(json_string_value(value), json_string_length(value), nullptr);
    if (!json_is_string(decoded))
        return g_steal_pointer(&decoded);
    return thread_pool_parse_json(json_string_value(decoded), json_string_length(decoded), nullptr);
}

void fiber_fn coercion_decode_arguments(json_t *params)
{
    const json_t *value = json_object_get(params, "arguments");
    if (!json_is_string(value))
        return;
    g_autoptr(json_t) decoded =
        json_string_length(value) ? decode_json_string(value) : json_object();
    if (json_is_object(decoded))
        json_object_set(params, "arguments", decoded);
}

static bool is_required(const char *key, const json_t *schema)
{
    const json_t *required = json_object_get(schema, "required");
    for (size_t i = 0; i < json_array_size(required); i++) {
        if (g_str_equal(key, json_string_value(json_array_get(required, i))))
            return true;
    }
    return false;
}

bool coercion_is_placeholder(const char *key, const json_t *value, const json_t *schema)
{
    /* Dummy parameters for tools that have none, and clients' own bookkeeping. */
    static const char *const client_keys[] = {"random_string", "toolCallId", "sessionId",
                                              "chatInput",     "action",     "wait_for_previous",
                                              nullptr};
    static const char *const empty_texts[] = {"", "null", "undefined", "None", nullptr};

    if (json_is_null(value))
        return true;
    const json_t *property = json_object_get(json_object_get(schema, "properties"), key);
    if (!property)
        return *key == '_' || g_strv_contains(client_keys, key);
    bool is_free_text = g_strcmp0(json_get_string(property, "type"), "string") == 0 &&
                        !json_object_get(property, "enum");
    if (is_free_text || is_required(key, schema))
        return false;
    const char *text = json_get_cstring(value);
    return text && g_strv_contains(empty_texts, text);
}

/* Compares without case and hyphens, so that "UTF-8" matches "utf8". */
static bool matches_choice(const char *text, const char *choice)
{
    for (; *text; text++) {
        if (*text != '-' && g_ascii_tolower(*text) != *choice++)
            return false;
    }
    return !*choice;
}

static json_t *convert_to_string(const char *key, json_t *value, const json_t *schema)
{
    const json_t *choices = json_object_get(schema, "enum");
    const char *text = choices ? json_get_cstring(value) : nullptr;
    for (size_t i = 0; text && i < json_array_size(choices); i++) {
        const char *choice = json_string_value(json_array_get(choices, i));
        if (matches_choice(text, choice))
            return json_string(choice);
    }
    /* A real is not converted, because the version 1.10 has already become 1.1. */
    if (g_str_equal(key, "version") && json_is_integer(value))
        return json_sprintf("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    if (g_str_equal(key, "boostExact") && json_is_boolean(value))
        return json_string(json_is_true(value) ? "true" : "false");
    return nullptr;
}

static json_t *convert_to_boolean(const json_t *value)
{
    const char *text = json_get_cstring(value);
    if (text && g_ascii_strcasecmp(text, "true") == 0)
        return json_true();
    if (text && g_ascii_strcasecmp(text, "false") == 0)
        return json_false();
    return nullptr;
}

/* Converts "name" or "name@version", as on npm's command line. */
static json_t *parse_dependency(const char *text)
{
    const char *at = *text ? strchr(text + 1, '@') : nullptr;
    if (!at)
        return json_pack("{s:s}", "name", text);
    return json_pack("{s:s%, s:s}", "name", text, (size_t)(at - text), "version", at + 1);
}

/* Converts {name: version}, as in package.json. */
static json_t *fiber_fn convert_dependency_map(json_t *map)
{
    json_t *list = json_array();
    const char *name;
    json_t *version;
    json_object_foreach (map, name, version) {
        json_array_append_new(list, json_pack("{s:s, s:O}", "name", name, "version", version));
        fiber_maybe_yield();
    }
    return list;
}

static json_t *fiber_fn convert_to_object(const char *key, json_t *value)
{
    if (json_is_array(value) && json_array_size(value) == 0)
        return json_object();
    if (!json_is_string(value))
        return nullptr;
    g_autoptr(json_t) decoded = decode_json_string(value);
    if (json_is_object(decoded))
        return g_steal_pointer(&decoded);
    if (g_str_equal(key, "dependencies") && json_get_cstring(value))
        return parse_dependency(json_string_value(value));
    return nullptr;
}

/* Whether `text` starts like a list of strings or objects, and unlike `[ -f x ]` or `[ab].txt`. */
static bool starts_like_array(const char *text)
{
    text += strspn(text, WHITESPACE);
    if (*text != '[')
        return false;
    return text[1] == '"' || text[1] == '\'' || text[1] == '{' || text[1] == '\n';
}

/* A single item becomes an array of one. A malformed array is not an item. */
static json_t *fiber_fn convert_to_array(const char *key, json_t *value)
{
    g_autoptr(json_t) decoded = json_is_string(value) ? decode_json_string(value) : nullptr;
    if (json_is_array(decoded))
        return g_steal_pointer(&decoded);
    if (json_is_object(decoded))
        value = decoded;
    if (json_is_string(value))
        return starts_like_array(json_string_value(value)) ? nullptr : json_pack("[O]", value);
    if (!json_is_object(value))
        return nullptr;
    if (json_object_size(value) == 0)
        return json_array();
    if (g_str_equal(key, "dependencies") && !json_object_get(value, "name") &&
        !json_object_get(value, "version"))
        return convert_dependency_map(value);
    return json_pack("[O]", value);
}

json_t *fiber_fn coercion_convert_value(const char *key, json_t *value, const json_t *schema)
{
    const char *type = json_get_string(schema, "type") ?: "";
    json_t *converted = nullptr;
    if (g_str_equal(type, "string"))
        converted = convert_to_string(key, value, schema);
    else if (g_str_equal(type, "boolean"))
        converted = convert_to_boolean(value);
    else if (g_str_equal(type, "object"))
        converted = convert_to_object(key, value);
    else if (g_str_equal(type, "array"))
        converted = convert_to_array(key, value);
    else if (*type && json_is_string(value))
        converted = decode_json_string(value);
    return converted ?: json_incref(value);
}
