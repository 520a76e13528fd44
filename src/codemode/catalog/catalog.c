#include "codemode/catalog/catalog.h"

#include "base/hash.h"
#include "codemode/catalog/syntax.h"
#include "codemode/catalog/tool_search.h"

#include <string.h>

#define JSON_TEXT(...) #__VA_ARGS__

/* clang-format off */
static const char builtin_definitions[] = JSON_TEXT([{
    "name": "search",
    "description": "Finds tools by keyword, best first.",
    "inputSchema": {
        "properties": {
            "query": {"type": "string"},
            "limit": {"type": "integer", "minimum": 0, "default": 10}
        },
        "required": ["query"]
    },
    "outputSchema": {
        "items": {
            "properties": {"path": {"type": "string"}, "description": {"type": "string"}},
            "required": ["path", "description"]
        }
    }
}, {
    "name": "describe.tool",
    "description": "Returns the schemas and the declarations of the tool at a path.",
    "inputSchema": {"properties": {"path": {"type": "string"}}, "required": ["path"]},
    "outputSchema": {
        "properties": {
            "path": {"type": "string"},
            "description": {"type": "string"},
            "inputSchema": {"type": "object"},
            "outputSchema": {"type": "object"},
            "types": {"type": "string"}
        },
        "required": ["path", "description", "inputSchema", "types"]
    }
}]);
/* clang-format on */

/* The sets of names that are already assigned. */
typedef struct {
    GHashTable *paths;
    GHashTable *functions;
    GHashTable *stems;
} UsedNames;

static void tool_free(void *data)
{
    CatalogTool *tool = data;
    g_free(tool->path);
    g_free(tool->function);
    g_free(tool->type_stem);
    json_decref(tool->definition);
    g_free(tool);
}

static CatalogTool *add_tool(GPtrArray *tools, const char *path, json_t *definition,
                             UsedNames *names)
{
    CatalogTool *tool = g_new0(CatalogTool, 1);
    tool->path = g_strdup(syntax_reserve_name(names->paths, path));
    tool->definition = json_incref(definition);
    g_ptr_array_add(tools, tool);
    return tool;
}

static void assign_type_name(CatalogTool *tool, const char *base_name, UsedNames *names)
{
    g_autofree char *preferred_name = syntax_to_pascal_case(base_name);
    tool->type_stem = g_strdup(syntax_reserve_name(names->stems, preferred_name));
}

static void add_builtin_tools(Catalog *catalog, UsedNames *names)
{
    g_autoptr(json_t) definitions =
        json_parse(builtin_definitions, strlen(builtin_definitions), nullptr);
    size_t i;
    json_t *definition;

    json_array_foreach (definitions, i, definition) {
        const char *path = json_get_string(definition, "name");
        g_autofree char *full_path = g_strconcat("tools.", path, nullptr);
        assign_type_name(add_tool(catalog->builtin_tools, path, definition, names), full_path,
                         names);
    }
}

/* Assigns action names first, then preferred names that are free, and numbered names last. */
static void assign_function_names(Catalog *catalog, const AccessPolicy *policy, UsedNames *names)
{
    const char *name;
    json_t *path;
    json_object_foreach (access_policy_get_actions(policy), name, path) {
        CatalogTool *tool = g_hash_table_lookup(catalog->by_name, json_string_value(path));
        syntax_reserve_name(names->functions, name);
        if (tool)
            tool->function = g_strdup(name);
    }

    for (int numbering = 0; numbering < 2; numbering++) {
        for (unsigned i = 0; i < catalog->tools->len; i++) {
            CatalogTool *tool = catalog->tools->pdata[i];
            if (tool->function)
                continue;
            g_autofree char *camel_case = syntax_to_camel_case(tool->path);
            g_autofree char *preferred_name =
                g_strconcat(camel_case, syntax_is_reserved(camel_case) ? "Tool" : "", nullptr);
            if (numbering || !g_hash_table_contains(names->functions, preferred_name))
                tool->function = g_strdup(syntax_reserve_name(names->functions, preferred_name));
        }
    }
}

/*
 * Returns the name that the policy matches. It differs from the path only if the path was numbered.
 */
static char *make_qualified_name(const ToolListing *listing, json_t *definition)
{
    return g_strconcat(listing->server, ".", json_get_string(definition, "name"), nullptr);
}

static void add_listed_tools(Catalog *catalog, const ToolListing *listings, size_t listing_count,
                             UsedNames *names)
{
    for (size_t listing_index = 0; listing_index < listing_count; listing_index++) {
        size_t i;
        json_t *definition;
        json_array_foreach (listings[listing_index].tools, i, definition) {
            g_autofree char *name = make_qualified_name(&listings[listing_index], definition);
            CatalogTool *tool = add_tool(catalog->tools, name, definition, names);
            tool->listing_index = listing_index;
            g_hash_table_insert(catalog->by_name, tool->path, tool);
        }
    }
}

static void apply_policy(Catalog *catalog, const ToolListing *listings, const AccessPolicy *policy,
                         const char *role, UsedNames *names)
{
    g_autoptr(GPtrArray) all = catalog->tools;
    catalog->tools = g_ptr_array_new_full(all->len, tool_free);

    for (unsigned i = 0; i < all->len; i++) {
        CatalogTool *tool = all->pdata[i];
        g_autofree char *name =
            make_qualified_name(&listings[tool->listing_index], tool->definition);
        assign_type_name(tool, tool->function, names);
        if (!access_policy_allows_tool(policy, role, name)) {
            g_hash_table_remove(catalog->by_name, tool->path);
            tool_free(tool);
            continue;
        }
        tool->needs_approval = access_policy_requires_approval(
            policy, name, json_object_get(tool->definition, "annotations"));
        g_hash_table_insert(catalog->by_name, tool->function, tool);
        g_ptr_array_add(catalog->tools, tool);
    }
}

Catalog *catalog_new(const ToolListing *listings, size_t listing_count, const AccessPolicy *policy,
                     const char *role)
{
    g_autoptr(GHashTable) paths = syntax_names_new();
    g_autoptr(GHashTable) functions = syntax_names_new();
    g_autoptr(GHashTable) stems = syntax_names_new();
    UsedNames names = {.paths = paths, .functions = functions, .stems = stems};

    Catalog *catalog = g_rc_box_new0(Catalog);
    catalog->key = hash_generate_random_id(32);
    catalog->tools = g_ptr_array_new();
    catalog->builtin_tools = g_ptr_array_new_with_free_func(tool_free);
    catalog->by_name = g_hash_table_new(g_str_hash, g_str_equal);

    add_builtin_tools(catalog, &names);
    add_listed_tools(catalog, listings, listing_count, &names);
    assign_function_names(catalog, policy, &names);
    apply_policy(catalog, listings, policy, role, &names);
    return catalog;
}

Catalog *catalog_ref(Catalog *catalog)
{
    return g_rc_box_acquire(catalog);
}

static void catalog_clear(void *data)
{
    Catalog *catalog = data;
    g_clear_pointer(&catalog->index, search_index_free);
    g_bytes_unref(catalog->declarations);
    g_bytes_unref(catalog->profile);
    g_hash_table_unref(catalog->by_name);
    g_ptr_array_unref(catalog->builtin_tools);
    g_ptr_array_unref(catalog->tools);
    g_free(catalog->key);
}

void catalog_unref(Catalog *catalog)
{
    g_rc_box_release_full(catalog, catalog_clear);
}

const CatalogTool *catalog_find_tool(const Catalog *catalog, const char *name)
{
    return name ? g_hash_table_lookup(catalog->by_name, name) : nullptr;
}

const CatalogTool *catalog_require_tool(const Catalog *catalog, const char *name, GError **error)
{
    const CatalogTool *tool = catalog_find_tool(catalog, name);
    if (!tool)
        error_set(error, ERROR_NOT_FOUND, "there is no tool \"%.200s\"; tools.search finds tools",
                  name ?: "");
    return tool;
}

GPtrArray *catalog_search_tools(Catalog *catalog, const char *query, size_t limit)
{
    if (!catalog->index) {
        catalog->index = search_index_new();
        for (unsigned i = 0; i < catalog->tools->len; i++) {
            CatalogTool *tool = catalog->tools->pdata[i];
            const char *description = catalog_tool_get_description(tool);
            g_autofree char *name = g_strconcat(tool->path, " ", tool->function, nullptr);
            search_index_add(catalog->index, tool, name, description ?: "");
        }
    }
    return search_index_query(catalog->index, query, limit);
}

const char *catalog_tool_get_description(const CatalogTool *tool)
{
    const char *description = json_string_value(json_object_get(tool->definition, "description"));
    return description ?: json_get_string(tool->definition, "title");
}

json_t *catalog_tool_get_input_schema(const CatalogTool *tool)
{
    static json_t *any_object;
    json_t *schema = json_object_get(tool->definition, "inputSchema");
    if (json_is_object(schema))
        return schema;
    if (g_once_init_enter(&any_object))
        g_once_init_leave(&any_object, json_pack("{s:s}", "type", "object"));
    return any_object;
}
