#include "mcp/methods.h"

#include "mcp/elicitation.h"
#include "mcp/progress.h"
#include "tools/coercion.h"
#include "tools/instructions.h"
#include "tools/resources.h"
#include "tools/tool.h"

#include <string.h>

constexpr char PROMPT_NAME[] = "run-node-js-script";

/* Returns the members that the results of `initialize` and `server/discover` share. */
static json_t *describe_server(const McpSession *session)
{
    return json_pack("{s:{s:{}, s:{}, s:{}}, s:o}", "capabilities", "tools", "resources", "prompts",
                     "instructions", instructions_build(session->manager, session->principal));
}

static json_t *fiber_fn handle_initialize(McpRequest *request, GError **)
{
    McpSession *session = request->session;
    const char *requested_version = json_get_string(request->params, "protocolVersion");
    session->legacy_version =
        mcp_find_legacy_version(requested_version) ?: MCP_NEWEST_LEGACY_VERSION;
    session->legacy_supports_forms =
        elicitation_is_supported(json_object_get(request->params, "capabilities"));

    json_t *result = json_pack("{s:s, s:o}", "protocolVersion", session->legacy_version,
                               "serverInfo", mcp_make_implementation_info());
    json_object_update_new(result, describe_server(session));
    return result;
}

static json_t *fiber_fn handle_discover(McpRequest *request, GError **)
{
    json_t *result = json_pack("{s:[s]}", "supportedVersions", MCP_MODERN_VERSION);
    json_object_update_new(result, describe_server(request->session));
    return result;
}

static json_t *fiber_fn handle_ping(McpRequest *, GError **)
{
    return json_object();
}

/* No list ever changes, so the subscription is acknowledged with an empty filter. */
static json_t *fiber_fn handle_subscription(McpRequest *request, GError **)
{
    json_t *meta = json_pack("{s:O}", MCP_META_PREFIX "subscriptionId", request->id);
    mcp_request_send_notification(request, "notifications/subscriptions/acknowledged",
                                  json_pack("{s:{}, s:O}", "notifications", "_meta", meta));
    request->is_subscription = true;
    scope_sleep(&request->scope, NO_TIMEOUT, nullptr);
    return json_pack("{s:o}", "_meta", meta);
}

/* Returns `{key: items}`, and rejects a cursor. Takes ownership of `items`. */
static json_t *make_single_page(const McpRequest *request, const char *key, json_t *items,
                                GError **error)
{
    g_autoptr(json_t) page = json_pack("{s:o}", key, items);
    if (json_is_string(json_object_get(request->params, "cursor")))
        return fail_null(error, ERROR_INVALID, "%s has one page; omit `cursor`", request->method);
    return g_steal_pointer(&page);
}

static json_t *fiber_fn list_tools(McpRequest *request, GError **error)
{
    const McpSession *session = request->session;
    manager_warm_up(session->manager, session->principal);
    codemode_prewarm(session->manager->codemode, session->principal);
    return make_single_page(request, "tools", tools_describe(session->manager), error);
}

static json_t *fiber_fn call_tool(McpRequest *request, GError **error)
{
    const char *name = json_get_string(request->params, "name");
    json_t *value = json_object_get(request->params, "arguments");
    if (!name || (value && !json_is_object(value) && !json_is_null(value)))
        return fail_null(error, ERROR_INVALID,
                         "tools/call needs a string `name`, and `arguments` must be an object");

    g_autoptr(json_t) arguments = json_is_object(value) ? json_incref(value) : json_object();
    Elicitor elicitor;
    const ToolCall call = {
        .manager = request->session->manager,
        .principal = request->session->principal,
        .arguments = arguments,
        .progress = progress_notifier_new(request),
        .scope = &request->scope,
        .prompter = elicitor_init(&elicitor, request),
        .url_pattern = request->session->url_pattern,
        .supports_resource_links = strcmp(request->version, MCP_RESOURCE_LINK_VERSION) >= 0,
        .is_partial = request->is_partial,
    };
    json_t *result = tools_call(name, &call, error);
    progress_notifier_free(call.progress);
    return result;
}

static json_t *fiber_fn list_resources(McpRequest *request, GError **error)
{
    const McpSession *session = request->session;
    g_autofree char *cursor = g_strdup(json_get_string(request->params, "cursor"));
    json_t *files =
        result_store_list(&session->manager->results, session->principal, &cursor, error);
    if (!files)
        return nullptr;
    return json_pack("{s:o, s:s*}", "resources", files, "nextCursor", cursor);
}

static json_t *fiber_fn list_templates(McpRequest *request, GError **error)
{
    return make_single_page(request, "resourceTemplates", json_array(), error);
}

static json_t *fiber_fn read_resource(McpRequest *request, GError **error)
{
    const McpSession *session = request->session;
    const char *uri = json_get_string(request->params, "uri");
    if (!uri)
        return fail_null(error, ERROR_INVALID,
                         "resources/read needs the `uri` of a file from a run's result");
    json_t *contents = resource_read(&session->manager->results, session->principal, uri, error);
    if (!contents) {
        request->error_code =
            request->is_modern ? RPC_INVALID_PARAMS : RPC_LEGACY_RESOURCE_NOT_FOUND;
        request->error_data = json_pack("{s:s}", "uri", uri);
        return nullptr;
    }
    return json_pack("{s:o}", "contents", contents);
}

static json_t *fiber_fn list_prompts(McpRequest *request, GError **error)
{
    json_t *prompts =
        json_pack("[{s:s, s:s, s:[{s:s, s:s, s:b}]}]", "name", PROMPT_NAME, "description",
                  "Do a task by writing and running a Node.js script", "arguments", "name",
                  "prompt", "description", "The task", "required", true);
    return make_single_page(request, "prompts", prompts, error);
}

static json_t *fiber_fn get_prompt(McpRequest *request, GError **error)
{
    if (g_strcmp0(json_get_string(request->params, "name"), PROMPT_NAME) != 0)
        return fail_null(error, ERROR_NOT_FOUND, "unknown prompt; `name` must be %s", PROMPT_NAME);
    const char *task = json_get_string(json_object_get(request->params, "arguments"), "prompt");
    if (!task)
        return fail_null(error, ERROR_INVALID, "the argument `prompt` is required");
    json_t *text = json_sprintf(
        "%s\n\nDo this by running a Node.js script with run_js_ephemeral. Write an ES module, list "
        "the npm packages that it imports in `dependencies`, print the results, and save files "
        "under ./files. If you are unsure of a package's API, call get_dependency_types first. If "
        "the task needs several steps or a server, use sandbox_initialize, run_js and "
        "sandbox_exec, and then sandbox_stop.",
        task);
    return json_pack("{s:[{s:s, s:{s:s, s:o}}]}", "messages", "role", "user", "content", "type",
                     "text", "text", text);
}

typedef struct {
    const char *name;
    McpMethod *handler;
    bool is_legacy_only, is_modern_only;
    bool is_cacheable; /* a modern result must have `ttlMs` and `cacheScope` */
} MethodEntry;

static const MethodEntry methods[] = {
    {.name = "tools/call", .handler = call_tool},
    {.name = "tools/list", .handler = list_tools, .is_cacheable = true},
    {.name = "resources/read", .handler = read_resource, .is_cacheable = true},
    {.name = "resources/list", .handler = list_resources, .is_cacheable = true},
    {.name = "resources/templates/list", .handler = list_templates, .is_cacheable = true},
    {.name = "prompts/list", .handler = list_prompts, .is_cacheable = true},
    {.name = "prompts/get", .handler = get_prompt},
    {.name = "initialize", .handler = handle_initialize, .is_legacy_only = true},
    {.name = "ping", .handler = handle_ping, .is_legacy_only = true},
    {.name = "server/discover",
     .handler = handle_discover,
     .is_modern_only = true,
     .is_cacheable = true},
    {.name = "subscriptions/listen", .handler = handle_subscription, .is_modern_only = true},
};

static const MethodEntry *find_method(const char *name)
{
    for (size_t i = 0; i < G_N_ELEMENTS(methods); i++) {
        if (g_str_equal(name, methods[i].name))
            return &methods[i];
    }
    return nullptr;
}

json_t *fiber_fn mcp_call_method(McpRequest *request, GError **error)
{
    const MethodEntry *method = find_method(request->method);
    if (!method || (request->is_modern && method->is_legacy_only)) {
        request->error_code = RPC_METHOD_NOT_FOUND;
        return fail_null(error, ERROR_NOT_FOUND, "unknown method \"%.200s\"", request->method);
    }
    if (!request->is_modern && method->is_modern_only)
        return fail_null(error, ERROR_INVALID,
                         "%s needs " MCP_META_PREFIX "protocolVersion in `_meta`", method->name);

    /* The interceptor routes by the arguments, so they are decoded first. */
    coercion_decode_arguments(request->params);
    const McpSession *session = request->session;
    json_t *result = session->interceptor ? session->interceptor(request, method->handler, error)
                                          : method->handler(request, error);
    if (!result || !request->is_modern)
        return result;
    json_object_update_missing_new(result, json_pack("{s:s, s:{s:o}}", "resultType", "complete",
                                                     "_meta", MCP_META_PREFIX "serverInfo",
                                                     mcp_make_implementation_info()));
    if (method->is_cacheable)
        json_object_update_new(result,
                               json_pack("{s:i, s:s}", "ttlMs", 0, "cacheScope", "private"));
    return result;
}
