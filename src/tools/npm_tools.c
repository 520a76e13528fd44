/* The tools that query the npm registry. */
#include "base/text.h"
#include "deps/search.h"
#include "deps/types.h"
#include "tools/arguments.h"
#include "tools/content.h"
#include "tools/handlers.h"

constexpr size_t MAX_QUERY_BYTES = 1000;

/* Adds `note` to a package's entry, which says how to get whatever the entry omits. */
static void add_types_note(json_t *entry, const TypesQuery *query)
{
    static const struct {
        const char *member, *advice;
    } notes[] = {
        {.member = "nextOffset",
         .advice = "To continue, call again for this package with `offset` set to nextOffset."},
        {.member = "commentsOmitted",
         .advice = "To read a file with its comments, pass its package, and its name as `path`."},
        {.member = "filesOmitted",
         .advice = "The package is too large to read whole; pass a missing file as `path`."},
        {.member = "omittedPackages", .advice = "Request omittedPackages separately."},
    };
    g_autoptr(GString) note = g_string_new(nullptr);
    for (size_t i = 0; i < G_N_ELEMENTS(notes); i++) {
        if (json_object_get(entry, notes[i].member))
            text_append_item(note, " ", notes[i].advice);
    }
    if (query->subpath && !json_object_get(entry, "types") && !json_object_get(entry, "error"))
        text_append_item(note, " ", "`path` names no declarations; omit it for the main module.");
    if (note->len)
        json_object_set_new(entry, "note", json_string(note->str));
}

json_t *fiber_fn tool_handle_get_dependency_types(const ToolCall *call, GError **error)
{
    Manager *manager = call->manager;
    g_autoptr(json_t) dependencies = arguments_get_dependencies(call, error);
    if (!dependencies)
        return nullptr;
    g_autoptr(QuotaPermit) permit =
        quota_acquire(&manager->npm_queries, call->principal, call->scope, error);
    if (!permit)
        return nullptr;
    const TypesQuery query = {
        .subpath = arguments_get_string(call, "path"),
        .offset = (size_t)json_number_value(json_object_get(call->arguments, "offset")),
    };
    json_t *packages = types_describe_packages(manager->runtime.npm_registry, dependencies, &query,
                                               call->scope, error);
    for (size_t i = 0; i < json_array_size(packages); i++)
        add_types_note(json_array_get(packages, i), &query);
    return tool_result_from_json(packages);
}

json_t *fiber_fn tool_handle_search_npm_packages(const ToolCall *call, GError **error)
{
    g_autoptr(GString) query = g_string_new(json_get_string(call->arguments, "searchTerm"));
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(call->arguments, "qualifiers"), name, value)
        g_string_append_printf(query, " %s:%s",
                               g_str_equal(name, "boostExact") ? "boost-exact" : name,
                               json_string_value(value));
    if (query->len > MAX_QUERY_BYTES)
        return fail_null(error, ERROR_LIMIT,
                         "`searchTerm` and `qualifiers` are over the limit of %zu bytes; use a few "
                         "keywords",
                         MAX_QUERY_BYTES);
    if (!*g_strstrip(query->str))
        return fail_null(error, ERROR_INVALID, "`searchTerm` is empty; use a few keywords");

    Manager *manager = call->manager;
    g_autoptr(QuotaPermit) permit =
        quota_acquire(&manager->npm_queries, call->principal, call->scope, error);
    if (!permit)
        return nullptr;
    g_autoptr(GError) cause = nullptr;
    json_t *packages =
        search_packages(manager->runtime.npm_registry, query->str, call->scope, &cause);
    if (packages)
        return tool_result_from_json(packages);
    if (error_is(cause, ERROR_FAILED))
        return fail_null(error, ERROR_FAILED,
                         "%s, and get_dependency_types shows whether a package exists",
                         cause->message);
    return fail_with_null(error, &cause);
}
