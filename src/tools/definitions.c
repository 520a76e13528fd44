#include "tools/definitions.h"

#include "base/text.h"

#include <string.h>

static const char source_text[] = {
#embed "tools.json"
};

static json_t *resolve_reference(const json_t *source, json_t *value)
{
    const char *reference = json_get_string(value, "$ref");
    if (!reference)
        return value;
    json_t *target =
        json_object_get(json_object_get(source, "$defs"), reference + strlen("#/$defs/"));
    g_assert(target);
    return target;
}

static void append_description(GString *text, const json_t *source, json_t *description)
{
    description = resolve_reference(source, description);
    if (json_is_string(description))
        text_append_item(text, " ", json_string_value(description));
    for (size_t i = 0; i < json_array_size(description); i++)
        append_description(text, source, json_array_get(description, i));
}

static json_t *expand_definition(const json_t *source, const char *name, const json_t *entry)
{
    g_autoptr(GString) description = g_string_new(nullptr);
    append_description(description, source, json_object_get(entry, "description"));

    json_t *properties = json_object();
    const char *key;
    json_t *property;
    json_object_foreach (json_object_get(entry, "properties"), key, property)
        json_object_set(properties, key, resolve_reference(source, property));
    json_t *schema =
        json_pack("{s:s, s:o, s:O, s:b}", "type", "object", "properties", properties, "required",
                  json_object_get(entry, "required"), "additionalProperties", false);

    const char *title = json_get_string(entry, "title");
    json_t *annotations =
        json_pack("{s:s, s:b, s:b, s:b, s:b}", "title", title, "readOnlyHint", false,
                  "destructiveHint", false, "idempotentHint", false, "openWorldHint", false);
    json_object_update(annotations, json_object_get(entry, "annotations"));

    return json_pack("{s:s, s:s, s:s, s:o, s:o}", "name", name, "title", title, "description",
                     description->str, "inputSchema", schema, "annotations", annotations);
}

static json_t *load_definitions(void)
{
    g_autoptr(json_t) source = json_parse(source_text, sizeof source_text, nullptr);
    json_t *definitions = json_object();
    const char *name;
    json_t *entry;
    json_object_foreach (json_object_get(source, "tools"), name, entry)
        json_object_set_new(definitions, name, expand_definition(source, name, entry));
    return definitions;
}

json_t *tool_get_definition(const char *name)
{
    static json_t *definitions;
    if (!definitions)
        definitions = load_definitions();
    json_t *definition = json_object_get(definitions, name);
    g_assert(definition);
    return definition;
}
