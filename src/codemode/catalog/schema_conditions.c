#include "codemode/catalog/schema_conditions.h"

/* A search that visits more subschemas, as on a circular $ref, reports the object as open. */
constexpr unsigned MAX_VISITS = 256;

typedef struct {
    SchemaRefs *refs;
    ConditionalProperties found;
    unsigned visit_count;
} Search;

void conditional_properties_clear(ConditionalProperties *properties)
{
    g_clear_pointer(&properties->schemas, json_decref);
}

bool schema_allows_unlisted_properties(json_t *schema)
{
    json_t *rest = json_object_get(schema, "additionalProperties")
                       ?: json_object_get(schema, "unevaluatedProperties");
    return (rest && !json_is_false(rest)) ||
           json_object_size(json_object_get(schema, "patternProperties")) > 0;
}

bool schema_is_structured(json_t *schema)
{
    static const char *const keywords[] = {
        "properties",
        "patternProperties",
        "additionalProperties",
        "items",
        "prefixItems",
        "$ref",
        "allOf",
        "anyOf",
        "oneOf",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(keywords); i++) {
        if (json_object_get(schema, keywords[i]))
            return true;
    }
    return false;
}

static void add_property(Search *search, const char *name, json_t *schema)
{
    if (!search->found.schemas)
        search->found.schemas = json_object();
    if (!json_object_get(search->found.schemas, name) || schema_is_structured(schema))
        json_object_set(search->found.schemas, name, schema);
}

static void add_names(Search *search, json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_get_cstring(json_array_get(names, i));
        if (name)
            add_property(search, name, json_true());
    }
}

static void visit_conditions(Search *search, json_t *schema);

/* Adds every property that `schema` declares for the object that it applies to. */
static void visit_branch(Search *search, json_t *schema)
{
    static const char *const compositions[] = {"allOf", "anyOf", "oneOf"};
    if (!json_is_object(schema))
        return;
    if (++search->visit_count > MAX_VISITS) {
        search->found.is_open = true;
        return;
    }

    const char *name;
    json_t *property;
    json_object_foreach (json_object_get(schema, "properties"), name, property)
        add_property(search, name, property);
    add_names(search, json_object_get(schema, "required"));
    search->found.is_open |= schema_allows_unlisted_properties(schema);

    const char *ref = json_get_string(schema, "$ref");
    if (ref)
        visit_branch(search, schema_refs_resolve(search->refs, ref));
    for (size_t c = 0; c < G_N_ELEMENTS(compositions); c++) {
        json_t *parts = json_object_get(schema, compositions[c]);
        for (size_t i = 0; i < json_array_size(parts); i++)
            visit_branch(search, json_array_get(parts, i));
    }
    visit_conditions(search, schema);
}

static void visit_conditions(Search *search, json_t *schema)
{
    static const char *const branches[] = {"then", "else", "if"};
    static const char *const dependencies[] = {"dependentSchemas", "dependentRequired",
                                               "dependencies"};

    for (size_t i = 0; i < G_N_ELEMENTS(branches); i++)
        visit_branch(search, json_object_get(schema, branches[i]));
    for (size_t i = 0; i < G_N_ELEMENTS(dependencies); i++) {
        const char *name;
        json_t *dependency;
        json_object_foreach (json_object_get(schema, dependencies[i]), name, dependency) {
            visit_branch(search, dependency);
            add_names(search, dependency);
            add_property(search, name, json_true());
        }
    }
}

ConditionalProperties schema_find_conditional_properties(SchemaRefs *refs, json_t *schema)
{
    Search search = {.refs = refs};
    visit_conditions(&search, schema);
    return search.found;
}
