#include "codemode/upstream/param_headers.h"

#include "rpc/mcp_protocol.h"

#include <string.h>

#define KEYWORD "x-mcp-header"

/* Returns whether `type`, or every element of a list of types, can be sent in a header. */
static bool is_header_type(json_t *type, bool may_be_null)
{
    static const char *const header_types[] = {"string", "integer", "boolean", nullptr};
    const char *name = json_get_cstring(type);
    if (name)
        return g_strv_contains(header_types, name) || (may_be_null && g_str_equal(name, "null"));

    for (size_t i = 0; i < json_array_size(type); i++) {
        if (!is_header_type(json_array_get(type, i), true))
            return false;
    }
    return json_array_size(type) > 0;
}

static bool check_header_keyword(json_t *schema, bool is_property, json_t *seen, GError **error)
{
    const char *name = json_get_string(schema, KEYWORD);
    if (!name || !http_is_token(name))
        return fail(error, ERROR_INVALID, KEYWORD " is not a valid header name");
    if (!is_property || !is_header_type(json_object_get(schema, "type"), false))
        return fail(error, ERROR_INVALID,
                    KEYWORD " is not on a string, integer or boolean property");

    g_autofree char *lowercase_name = g_ascii_strdown(name, -1);
    if (json_object_get(seen, lowercase_name))
        return fail(error, ERROR_INVALID, "two properties have the same " KEYWORD " \"%.64s\"",
                    name);
    json_object_set(seen, lowercase_name, json_true());
    return true;
}

typedef enum {
    POSITION_ROOT,
    POSITION_PROPERTY, /* reachable from the root through "properties" only */
    POSITION_OTHER
} SchemaPosition;

static bool check_subschemas(json_t *schema, SchemaPosition position, json_t *seen, GError **error)
{
    static const char *const data_keywords[] = {"const", "default", "enum", "examples", nullptr};
    const char *keyword, *name;
    json_t *value, *property;
    size_t i;

    if (json_object_get(schema, KEYWORD) &&
        !check_header_keyword(schema, position == POSITION_PROPERTY, seen, error))
        return false;
    json_array_foreach (schema, i, value) {
        if (!check_subschemas(value, POSITION_OTHER, seen, error))
            return false;
    }
    json_object_foreach (schema, keyword, value) {
        if (g_str_equal(keyword, "properties")) {
            json_object_foreach (value, name, property) {
                if (!check_subschemas(property, MAX(position, POSITION_PROPERTY), seen, error))
                    return false;
            }
        } else if (!g_strv_contains(data_keywords, keyword) &&
                   !check_subschemas(value, POSITION_OTHER, seen, error)) {
            return false;
        }
    }
    return true;
}

bool param_headers_check_schema(json_t *schema, GError **error)
{
    g_autoptr(json_t) seen = json_object();
    return check_subschemas(schema, POSITION_ROOT, seen, error);
}

static bool is_safe_header_value(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        if (!g_ascii_isprint(text[i]))
            return false;
    }
    return length == 0 ||
           (text[0] != ' ' && text[length - 1] != ' ' && !mcp_header_is_encoded(text));
}

static void add_value(HttpHeaders *headers, const char *name, json_t *value)
{
    const char *string = json_string_value(value);
    g_autofree char *text = nullptr;

    if (string)
        text = is_safe_header_value(string, json_string_length(value)) ? g_strdup(string)
                                                                       : mcp_header_encode(value);
    else if (json_is_number(value) || json_is_big_integer(value) || json_is_boolean(value))
        text = json_print(value);
    http_headers_add(headers, name, text);
}

static void add_parameters(HttpHeaders *headers, json_t *schema, json_t *arguments)
{
    const char *key;
    json_t *value;
    json_object_foreach (arguments, key, value) {
        json_t *property = json_object_get(json_object_get(schema, "properties"), key);
        const char *suffix = json_get_string(property, KEYWORD);
        if (suffix) {
            g_autofree char *name = g_strconcat("Mcp-Param-", suffix, nullptr);
            add_value(headers, name, value);
        } else if (property) {
            add_parameters(headers, property, value);
        }
    }
}

void param_headers_append(HttpHeaders *headers, json_t *message, json_t *schema)
{
    json_t *params = json_object_get(message, "params");
    add_value(headers, "Mcp-Method", json_object_get(message, "method"));
    add_value(headers, "Mcp-Name", json_object_get(params, "name"));
    add_parameters(headers, schema, json_object_get(params, "arguments"));
}
