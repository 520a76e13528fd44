/* The tools that manage persistent sandboxes. */
#include "run/services.h"
#include "tools/arguments.h"
#include "tools/content.h"
#include "tools/format_result.h"
#include "tools/handlers.h"
#include "tools/tool_job.h"

json_t *fiber_fn tool_handle_sandbox_initialize(const ToolCall *call, GError **error)
{
    g_autoptr(SandboxSession) session = sandbox_registry_create(
        call->manager->sandboxes, call->principal, arguments_get_string(call, "image"),
        arguments_get_string(call, "name"), call->progress, call->scope, error);
    if (!session)
        return nullptr;
    if (!scope_check(call->scope, error)) { /* the client will never receive the id */
        sandbox_registry_stop(call->manager->sandboxes, call->principal, session->sandbox->id, true,
                              nullptr, nullptr, nullptr);
        return nullptr;
    }

    json_t *result = tool_result_new();
    tool_result_add_printf(result, "%s", session->sandbox->id);
    uint16_t port = arguments_get_port(call, "port");
    if (!port)
        return result;
    g_autoptr(GError) cause = nullptr;
    const char *address = ports_expose(&session->ports, port, &cause);
    if (!address) {
        tool_result_add_error(result, cause->message);
        return result;
    }
    g_autofree char *url = port_format_url(call->url_pattern, address);
    tool_result_add_printf(result, "Port %u of the sandbox is at %s", port, url);
    return result;
}

json_t *fiber_fn tool_handle_sandbox_exec(const ToolCall *call, GError **error)
{
    const json_t *list = json_object_get(call->arguments, "commands");
    if (json_array_size(list) == 0)
        return fail_null(error, ERROR_INVALID, "`commands` is empty; pass at least one command");
    g_autofree const char **commands = g_new0(const char *, json_array_size(list) + 1);
    for (size_t i = 0; i < json_array_size(list); i++)
        commands[i] = json_string_value(json_array_get(list, i));
    g_autoptr(SandboxSession) session = arguments_acquire_session(call, error);
    if (!session)
        return nullptr;

    g_auto(Report) report;
    report_init(&report, &call->manager->results, call->principal, call->progress);
    const CommandJob job = {
        .commands = commands,
        .timeout_ms = arguments_get_timeout_ms(call),
        .port = arguments_get_port(call, "listenOnPort"),
    };
    tool_job_run_commands(call, session, &job, &report);
    return format_commands_result(call, &report);
}

json_t *fiber_fn tool_handle_sandbox_stop(const ToolCall *call, GError **error)
{
    const char *id = json_get_string(call->arguments, "container_id");
    bool is_forced = json_is_true(json_object_get(call->arguments, "force"));
    g_autofree char *notice = nullptr;
    if (!sandbox_registry_stop(call->manager->sandboxes, call->principal, id, is_forced, &notice,
                               call->scope, error))
        return nullptr;
    json_t *result = tool_result_new();
    tool_result_add_printf(result, "Container %s removed.", id);
    if (notice)
        tool_result_add_printf(result, "%s", notice);
    return result;
}

json_t *fiber_fn tool_handle_sandbox_list(const ToolCall *call, GError **error)
{
    return services_list_sandboxes(call->manager->sandboxes, call->principal, call->url_pattern,
                                   call->scope, error);
}
