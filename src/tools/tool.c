#include "tools/tool.h"

#include "base/text.h"
#include "tools/arguments.h"
#include "tools/content.h"
#include "tools/definitions.h"
#include "tools/handlers.h"

typedef struct {
    const char *name;
    ToolHandler *handler;
    ToolRouting routing;
    bool needs_codemode; /* is offered only if an upstream server is configured */
} Tool;

static const Tool tools[] = {
    {.name = "run_js_ephemeral", .handler = tool_handle_run_js_ephemeral},
    {.name = "sandbox_initialize",
     .handler = tool_handle_sandbox_initialize,
     .routing = {.kind = ROUTE_IF_NAME_UNUSED, .argument = "name"}},
    {.name = "sandbox_exec",
     .handler = tool_handle_sandbox_exec,
     .routing = {.kind = ROUTE_BY_SANDBOX, .argument = "container_id"}},
    {.name = "run_js",
     .handler = tool_handle_run_js,
     .routing = {.kind = ROUTE_BY_SANDBOX, .argument = "container_id"}},
    {.name = "sandbox_stop",
     .handler = tool_handle_sandbox_stop,
     .routing = {.kind = ROUTE_BY_SANDBOX, .argument = "container_id"}},
    {.name = "sandbox_list",
     .handler = tool_handle_sandbox_list,
     .routing = {.kind = ROUTE_MERGE_LISTS}},
    {.name = "get_dependency_types", .handler = tool_handle_get_dependency_types},
    {.name = "search_npm_packages", .handler = tool_handle_search_npm_packages},
    {.name = "run_javascript", .handler = tool_handle_run_javascript},
    {.name = "run_typescript", .handler = tool_handle_run_typescript},
    {.name = "run",
     .handler = tool_handle_run,
     .routing = {.kind = ROUTE_BY_REQUEST_STATE},
     .needs_codemode = true},
    {.name = "resume",
     .handler = tool_handle_resume,
     .routing = {.kind = ROUTE_BY_HANDLE, .argument = "executionId"},
     .needs_codemode = true},
    {.name = "create_types", .handler = tool_handle_create_types, .needs_codemode = true},
    {.name = "describe_actions", .handler = tool_handle_describe_actions, .needs_codemode = true},
};

static const Tool *find_tool(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(tools); i++) {
        if (g_strcmp0(name, tools[i].name) == 0)
            return &tools[i];
    }
    return nullptr;
}

static bool is_enabled(const Tool *tool, const Manager *manager)
{
    return !tool->needs_codemode || codemode_is_enabled(manager->codemode);
}

json_t *tools_describe(const Manager *manager)
{
    json_t *list = json_array();
    for (size_t i = 0; i < G_N_ELEMENTS(tools); i++) {
        if (is_enabled(&tools[i], manager))
            json_array_append(list, tool_get_definition(tools[i].name));
    }
    return list;
}

ToolRouting tools_get_routing(const char *name)
{
    const Tool *tool = find_tool(name);
    return tool ? tool->routing : (ToolRouting){.kind = ROUTE_LOCAL};
}

static json_t *fiber_fn run_tool(const Tool *tool, const ToolCall *call, GError **error)
{
    const json_t *schema = json_object_get(tool_get_definition(tool->name), "inputSchema");
    if (!arguments_check(call->arguments, schema, error))
        return nullptr;
    json_t *result = tool->handler(call, error);
    if (!result || tool->routing.kind != ROUTE_MERGE_LISTS)
        return result;
    return call->is_partial ? json_pack("{s:o}", "items", result) : tool_result_from_json(result);
}

json_t *fiber_fn tools_call(const char *name, const ToolCall *call, GError **error)
{
    const Tool *tool = find_tool(name);
    if (!tool || !is_enabled(tool, call->manager)) {
        g_autoptr(GString) names = g_string_new(nullptr);
        for (size_t i = 0; i < G_N_ELEMENTS(tools); i++) {
            if (is_enabled(&tools[i], call->manager))
                text_append_item(names, ", ", tools[i].name);
        }
        return fail_null(error, ERROR_NOT_FOUND, "unknown tool \"%.200s\"; the tools are %s", name,
                         names->str);
    }

    g_autoptr(GError) cause = nullptr;
    json_t *result = run_tool(tool, call, &cause);
    if (result)
        return result;
    bool is_sandbox_missing =
        tool->routing.kind == ROUTE_BY_SANDBOX && error_is(cause, ERROR_NOT_FOUND);
    g_autofree char *message =
        g_strconcat(cause->message, is_sandbox_missing ? MISSING_SANDBOX_HINT : "", nullptr);
    return tool_result_from_error(message);
}
