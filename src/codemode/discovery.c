#include "codemode/discovery.h"

#include "codemode/catalog/declarations.h"
#include "io/thread_pool.h"

constexpr int DEFAULT_LIMIT = 10;
constexpr size_t ESTIMATED_BYTES_PER_TOOL = 256;

static const char *get_description(const CatalogTool *tool)
{
    return catalog_tool_get_description(tool) ?: "";
}

static json_t *format_types(const CatalogTool *tool)
{
    g_autoptr(GString) types = g_string_new(nullptr);
    declarations_append_tool(types, tool);
    return json_stringn(types->str, types->len);
}

typedef struct {
    Catalog *catalog;
    const json_t *input;
    json_t *hits;
} SearchJob;

static void run_search(void *data)
{
    const SearchJob *job = data;
    const char *query = json_string_value(json_object_get(job->input, "query"));
    json_t *limit = json_object_get(job->input, "limit");
    double max_count = limit ? CLAMP(json_number_value(limit), 0, G_MAXUINT) : DEFAULT_LIMIT;

    g_autoptr(GPtrArray) found = catalog_search_tools(job->catalog, query ?: "", (size_t)max_count);
    for (unsigned i = 0; i < found->len; i++) {
        const CatalogTool *tool = found->pdata[i];
        json_array_append_new(job->hits, json_pack("{s:s, s:s}", "path", tool->path, "description",
                                                   get_description(tool)));
    }
}

json_t *fiber_fn discovery_search_tools(Catalog *catalog, json_t *input, Scope *scope,
                                        GError **error)
{
    g_autoptr(SemaphoreGuard) lock = semaphore_acquire(&catalog->search_lock, scope, error);
    if (!lock)
        return nullptr;
    SearchJob job = {.catalog = catalog, .input = input, .hits = json_array()};
    thread_pool_run_if_large(catalog->tools->len * ESTIMATED_BYTES_PER_TOOL, run_search, &job);
    return job.hits;
}

json_t *discovery_describe_tool(const Catalog *catalog, json_t *input, GError **error)
{
    const CatalogTool *tool = catalog_require_tool(catalog, json_get_string(input, "path"), error);
    if (!tool)
        return nullptr;
    return json_pack("{s:s, s:s, s:O, s:O*, s:o}", "path", tool->path, "description",
                     get_description(tool), "inputSchema", catalog_tool_get_input_schema(tool),
                     "outputSchema", json_object_get(tool->definition, "outputSchema"), "types",
                     format_types(tool));
}

static void add_action(const CatalogTool *tool, json_t *actions)
{
    json_array_append_new(actions, json_pack("{s:s, s:s, s:O, s:s*, s:o}", "functionName",
                                             tool->function, "id", tool->path, "name",
                                             json_object_get(tool->definition, "name"),
                                             "description", catalog_tool_get_description(tool),
                                             "types", format_types(tool)));
}

json_t *fiber_fn discovery_list_actions(const Catalog *catalog, json_t *names)
{
    json_t *actions = json_array();
    for (unsigned i = 0; !names && i < catalog->tools->len; i++, fiber_maybe_yield())
        add_action(catalog->tools->pdata[i], actions);
    g_autoptr(GHashTable) described = g_hash_table_new(nullptr, nullptr);
    for (size_t i = 0; i < json_array_size(names); i++, fiber_maybe_yield()) {
        const CatalogTool *tool =
            catalog_find_tool(catalog, json_get_cstring(json_array_get(names, i)));
        if (tool && g_hash_table_add(described, (void *)tool))
            add_action(tool, actions);
    }
    return actions;
}
