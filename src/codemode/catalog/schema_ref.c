#include "codemode/catalog/schema_ref.h"

#include <string.h>

/* A longer chain of references is treated as circular, which bounds the recursion depth. */
constexpr unsigned MAX_CHAIN_LENGTH = 64;

struct SchemaRefs {
    json_t *root;
    GHashTable *identifiers;       /* "#anchor" or $id -> schema; built on first use */
    GHashTable *is_circular_cache; /* schema -> bool */
};

SchemaRefs *schema_refs_new(json_t *root)
{
    SchemaRefs *refs = g_new0(SchemaRefs, 1);
    refs->root = root;
    refs->is_circular_cache = g_hash_table_new(nullptr, nullptr);
    return refs;
}

void schema_refs_free(SchemaRefs *refs)
{
    g_clear_pointer(&refs->identifiers, g_hash_table_unref);
    g_hash_table_unref(refs->is_circular_cache);
    g_free(refs);
}

static void collect_identifiers(GHashTable *identifiers, json_t *value);

static void collect_from_keyword(GHashTable *identifiers, const char *keyword, json_t *value)
{
    static const char *const data_keywords[] = {"const",   "default",  "enum",
                                                "example", "examples", nullptr};
    static const char *const map_keywords[] = {"$defs", "definitions", "properties", nullptr};
    const char *name;
    json_t *schema;

    if (g_strv_contains(map_keywords, keyword)) {
        json_object_foreach (value, name, schema)
            collect_identifiers(identifiers, schema);
    } else if (!g_strv_contains(data_keywords, keyword)) {
        collect_identifiers(identifiers, value);
    }
}

static void collect_identifiers(GHashTable *identifiers, json_t *value)
{
    const char *id = json_string_value(json_object_get(value, "$id"));
    const char *anchor = json_string_value(json_object_get(value, "$anchor"));
    const char *key;
    size_t i;
    json_t *child;

    if (id)
        g_hash_table_insert(identifiers, g_strdup(id), value);
    if (anchor)
        g_hash_table_insert(identifiers, g_strconcat("#", anchor, nullptr), value);
    json_object_foreach (value, key, child) {
        collect_from_keyword(identifiers, key, child);
    }
    json_array_foreach (value, i, child) {
        collect_identifiers(identifiers, child);
    }
}

static json_t *find_by_identifier(SchemaRefs *refs, const char *identifier)
{
    if (!refs->identifiers) {
        refs->identifiers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
        collect_identifiers(refs->identifiers, refs->root);
    }
    return g_hash_table_lookup(refs->identifiers, identifier);
}

static json_t *resolve_pointer(json_t *value, const char *fragment)
{
    g_autofree char *pointer = g_uri_unescape_string(fragment, nullptr);
    if (!pointer)
        return nullptr;

    g_auto(GStrv) segments = g_strsplit(pointer, "/", -1);
    for (size_t i = 1; segments[0] && segments[i]; i++) {
        g_autoptr(GString) segment = g_string_new(segments[i]);
        guint64 index;

        g_string_replace(segment, "~1", "/", 0);
        g_string_replace(segment, "~0", "~", 0);
        if (json_is_array(value) &&
            g_ascii_string_to_unsigned(segment->str, 10, 0, G_MAXUINT, &index, nullptr))
            value = json_array_get(value, index);
        else
            value = json_object_get(value, segment->str);
    }
    return value;
}

json_t *schema_refs_resolve(SchemaRefs *refs, const char *ref)
{
    const char *hash = ref + strcspn(ref, "#");
    const char *fragment = *hash ? hash + 1 : hash;

    if (*fragment && *fragment != '/')
        return find_by_identifier(refs, hash);

    g_autofree char *document = g_strndup(ref, (size_t)(hash - ref));
    return resolve_pointer(*document ? find_by_identifier(refs, document) : refs->root, fragment);
}

static bool is_circular(SchemaRefs *refs, json_t *schema, unsigned chain_length)
{
    static const char *const compositions[] = {"allOf", "anyOf", "oneOf"};
    gpointer cached;

    if (!json_is_object(schema))
        return false;
    if (g_hash_table_lookup_extended(refs->is_circular_cache, schema, nullptr, &cached))
        return GPOINTER_TO_INT(cached);
    if (chain_length > MAX_CHAIN_LENGTH)
        return true;

    /* Cache true first: reaching `schema` again during this traversal means that it is circular. */
    g_hash_table_insert(refs->is_circular_cache, schema, GINT_TO_POINTER(true));

    const char *ref = json_string_value(json_object_get(schema, "$ref"));
    if (ref && is_circular(refs, schema_refs_resolve(refs, ref), chain_length + 1))
        return true;
    for (size_t c = 0; c < G_N_ELEMENTS(compositions); c++) {
        json_t *parts = json_object_get(schema, compositions[c]);
        for (size_t i = 0; i < json_array_size(parts); i++) {
            if (is_circular(refs, json_array_get(parts, i), chain_length + 1))
                return true;
        }
    }
    g_hash_table_insert(refs->is_circular_cache, schema, GINT_TO_POINTER(false));
    return false;
}

bool schema_refs_is_circular(SchemaRefs *refs, json_t *schema)
{
    return is_circular(refs, schema, 0);
}
