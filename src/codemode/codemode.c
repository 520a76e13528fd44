#include "codemode/codemode.h"

#include "codemode/approval_prompt.h"
#include "codemode/catalog/syntax.h"
#include "codemode/checker.h"
#include "codemode/discovery.h"
#include "codemode/execution.h"
#include "codemode/profile.h"
#include "codemode/result_builder.h"

constexpr unsigned MAX_CHECKERS = 4;

struct CodeMode {
    ExecutionContext context;
    WorkerPool *checkers;
};

CodeMode *codemode_new(const Settings *settings, Pool *pool, DepsStore *store, WorkerPool *isolates,
                       GError **error)
{
    UpstreamRegistry *registry = upstream_registry_new(settings, error);
    if (!registry)
        return nullptr;

    CodeMode *codemode = g_new0(CodeMode, 1);
    codemode->context = (ExecutionContext){
        .settings = settings,
        .registry = registry,
        .isolates = isolates,
        .pause_quota = {.capacity =
                            (unsigned)MAX(settings->max_containers, 2 * settings->max_paused),
                        .max_per_principal = (unsigned)settings->max_paused},
    };
    fiber_group_init(&codemode->context.fibers, nullptr);
    codemode->checkers = worker_pool_new(pool, store, &checker_worker_kind, MAX_CHECKERS);
    return codemode;
}

bool codemode_check_settings(const Settings *settings, GError **error)
{
    return upstream_registry_check_settings(settings, error);
}

char *codemode_describe_environment(const Settings *settings)
{
    g_autofree char *directory = g_get_current_dir();
    g_autofree char *servers = upstream_registry_describe_environment(settings);
    return g_strconcat(directory, "\n", servers, nullptr);
}

void fiber_fn codemode_free(CodeMode *codemode)
{
    fiber_group_clear(&codemode->context.fibers);
    worker_pool_free(codemode->checkers);
    upstream_registry_close(codemode->context.registry);
    g_free(codemode);
}

bool codemode_is_enabled(const CodeMode *codemode)
{
    return !upstream_registry_is_empty(codemode->context.registry);
}

char *codemode_format_server_names(const CodeMode *codemode, const Principal *principal)
{
    return upstream_registry_format_names(codemode->context.registry, principal->role);
}

void codemode_prewarm(CodeMode *codemode, const Principal *principal)
{
    upstream_registry_start_servers(codemode->context.registry, principal->role, nullptr);
}

char *fiber_fn codemode_check_servers(CodeMode *codemode, const Principal *principal, Scope *scope,
                                      GError **error)
{
    return upstream_registry_check_servers(codemode->context.registry, principal->role, scope,
                                           error);
}

static json_t *add_server_warnings(const CodeMode *codemode, const Principal *principal,
                                   json_t *result)
{
    if (result)
        script_result_add_warnings(
            result, upstream_registry_get_warnings(codemode->context.registry, principal->role));
    return result;
}

static json_t *fiber_fn start_script(CodeMode *codemode, const ScriptCaller *caller,
                                     const ScriptSource *script, Scope *scope, GError **error)
{
    const Principal *principal = caller->principal;

    /* On a cold start, the servers and both workers start concurrently. */
    checker_prewarm(codemode->checkers, principal);
    profile_prewarm(codemode->context.isolates, principal);
    g_autoptr(Catalog) catalog = upstream_registry_get_catalog(
        codemode->context.registry, principal->role, script->text, scope, error);
    if (!catalog)
        return nullptr;

    g_autoptr(json_t) diagnostics =
        checker_check_script(codemode->checkers, caller, catalog, script, scope, error);
    if (!diagnostics)
        return nullptr;
    json_t *result =
        json_array_size(diagnostics) > 0
            ? script_result_new_compile_error(script->data, diagnostics)
            : execution_start(&codemode->context, caller, catalog, script, scope, error);
    return add_server_warnings(codemode, principal, result);
}

json_t *fiber_fn codemode_resume_script(CodeMode *codemode, const ScriptCaller *caller,
                                        const char *id, ApprovalDecision decision, Scope *scope,
                                        GError **error)
{
    json_t *result = execution_resume(&codemode->context, caller, id, decision, scope, error);
    return add_server_warnings(codemode, caller->principal, result);
}

json_t *fiber_fn codemode_run_script(CodeMode *codemode, const ScriptCaller *caller,
                                     const ScriptSource *script, Scope *scope, GError **error)
{
    ApprovalPrompter *prompter = caller->prompter;
    json_t *result = prompter && prompter->request_state
                         ? codemode_resume_script(codemode, caller, prompter->request_state,
                                                  prompter->decision, scope, error)
                         : start_script(codemode, caller, script, scope, error);

    for (json_t *paused; prompter && (paused = json_object_get(result, "paused"));) {
        g_autoptr(json_t) paused_result = result;
        const char *id = json_get_string(paused, "executionId");
        g_autofree char *prompt = approval_prompt_format(json_get_string(paused, "toolPath"),
                                                         json_object_get(paused, "args"), SIZE_MAX);

        g_auto(Scope) timeout_scope = {};
        scope_init(&timeout_scope, scope, codemode->context.settings->approval_timeout_ms);
        ApprovalDecision decision = prompter->get_decision(prompter, prompt, id, &timeout_scope);
        if (prompter->deferred_result)
            return g_steal_pointer(&paused_result);

        /* Without a decision `timeout_scope` has ended, and resuming in it cancels the script. */
        result = codemode_resume_script(codemode, caller, id, decision,
                                        decision == APPROVAL_NONE ? &timeout_scope : scope, error);
    }
    return result;
}

GString *fiber_fn codemode_get_declarations(CodeMode *codemode, const Principal *principal,
                                            Scope *scope, GError **error)
{
    UpstreamRegistry *registry = codemode->context.registry;
    g_autoptr(Catalog) catalog =
        upstream_registry_get_catalog(registry, principal->role, nullptr, scope, error);
    if (!catalog)
        return nullptr;

    GString *file = g_string_new(nullptr);
    g_autoptr(json_t) warnings = upstream_registry_get_warnings(registry, principal->role);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        syntax_append_comment(file, json_string_value(json_array_get(warnings, i)), 0);
    size_t length;
    const char *declarations = g_bytes_get_data(catalog->declarations, &length);
    return g_string_append_len(file, declarations, (gssize)length);
}

json_t *fiber_fn codemode_describe_actions(CodeMode *codemode, const Principal *principal,
                                           json_t *names, Scope *scope, GError **error)
{
    g_autoptr(Catalog) catalog = upstream_registry_get_catalog(
        codemode->context.registry, principal->role, nullptr, scope, error);
    return catalog ? discovery_list_actions(catalog, names) : nullptr;
}

unsigned codemode_count_paused(const CodeMode *codemode)
{
    return codemode->context.paused.length;
}
