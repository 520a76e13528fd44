/*
 * Three kinds of fiber use an Execution. run_execution() runs the isolate. Each tool call has a
 * handler fiber, which may publish an ApprovalRequest. The caller's fiber waits for a result or an
 * ApprovalRequest and returns it; during a pause no caller waits, until execution_resume().
 *
 * An ApprovalRequest is published only when the script is idle, and no reply is delivered to the
 * script until it is decided. A paused script therefore makes no progress, and cannot end while its
 * approval is pending.
 *
 * The worker is trusted only to validate arguments. The role and the need for approval are checked
 * here, and the arguments shown for approval are the same json_t that is sent upstream.
 */
#include "codemode/execution.h"

#include "base/handle.h"
#include "base/hash.h"
#include "base/units.h"
#include "codemode/approval_prompt.h"
#include "codemode/discovery.h"
#include "codemode/profile.h"
#include "codemode/result_builder.h"
#include "io/thread_pool.h"

#include <string.h>

constexpr size_t MAX_SUMMARY_BYTES = 500;
constexpr size_t MAX_PENDING_VALUES = 1'000'000;

typedef struct {
    const CatalogTool *tool;
    json_t *arguments;
    size_t argument_bytes; /* the size of `arguments` as JSON */
} UpstreamCall;

typedef struct {
    const UpstreamCall *call;
    char *id;
    ApprovalDecision decision;
} ApprovalRequest;

typedef struct {
    ExecutionContext *context;
    Principal *owner;
    bool has_prompter;  /* must match on resume, so that a model cannot decide for the user */
    Progress *progress; /* the first caller's; used only while a worker starts */
    Catalog *catalog;
    GString *text;
    Scope scope;
    ResultBuilder builder;
    size_t pending_value_count; /* JSON values in the arguments of pending calls */

    Semaphore approval_lock;    /* held from the approval request until its call ends */
    ApprovalRequest *approval;  /* the pending request, or nullptr */
    QuotaPermit *resume_permit; /* held from the decision until the script continues */
    WaitQueue changed;
    json_t *result; /* when the script ends, either this or `error` is set */
    GError *error;
} Execution;

static void execution_clear(void *data)
{
    Execution *self = data;
    principal_free(self->owner);
    catalog_unref(self->catalog);
    g_string_free(self->text, true);
    result_builder_clear(&self->builder);
    json_decref(self->result);
    g_clear_error(&self->error);
}

static void execution_unref(Execution *self)
{
    g_rc_box_release_full(self, execution_clear);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Execution, execution_unref)

static bool is_owned_by(const Execution *self, const Principal *principal)
{
    return g_str_equal(self->owner->id, principal->id) &&
           g_strcmp0(self->owner->role, principal->role) == 0;
}

static void clear_approval_request(Execution *self)
{
    g_queue_remove(&self->context->paused, self);
    self->approval = nullptr;
    waitq_wake(&self->changed);
}

static QuotaPermit *acquire_pause_permit(const Execution *self, const UpstreamCall *call,
                                         GError **error)
{
    if (call->argument_bytes > RESULT_MAX_PAYLOAD_BYTES)
        return fail_null(
            error, ERROR_LIMIT,
            "%s needs approval, but arguments over %zu MiB cannot be shown. Send smaller arguments",
            call->tool->path, RESULT_MAX_PAYLOAD_BYTES / MiB);
    QuotaPermit *permit = quota_try_acquire(&self->context->pause_quota, self->owner);
    if (permit)
        return permit;
    unsigned owned_count = 0;
    for (const GList *link = self->context->paused.head; link; link = link->next)
        owned_count += is_owned_by(link->data, self->owner);
    bool is_own_limit = owned_count >= self->context->pause_quota.max_per_principal;
    return fail_null(error, ERROR_LIMIT, "%s needs approval, and %u runs are paused already. %s",
                     call->tool->path, is_own_limit ? owned_count : self->context->pause_quota.used,
                     is_own_limit ? "Resume one of them, or raise SANDPIT_MAX_PAUSED"
                                  : "Resume any of yours, or raise SANDPIT_MAX_CONTAINERS");
}

/* On timeout the script is cancelled, because no caller is waiting for its result. */
static ApprovalDecision fiber_fn wait_for_decision(Execution *self, const UpstreamCall *call,
                                                   Scope *scope)
{
    g_autofree char *id = handle_new(hash_generate_random_id(32));
    ApprovalRequest approval = {.call = call, .id = id};
    self->approval = &approval;
    g_queue_push_tail(&self->context->paused, self);
    waitq_wake(&self->changed);

    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, self->context->settings->approval_timeout_ms);
    while (!approval.decision && waitq_wait(&self->changed, &timeout_scope, nullptr))
        continue;
    if (!approval.decision) {
        clear_approval_request(self);
        scope_cancel(&self->scope);
    }
    return approval.decision;
}

static bool fiber_fn get_approval(Execution *self, IsolateRequest *request,
                                  const UpstreamCall *call, Scope *scope, GError **error)
{
    result_builder_set_data(&self->builder, json_object_get(request->params, "data"));
    if (!isolate_request_wait_until_idle(request, scope, error))
        return false;
    g_autoptr(QuotaPermit) permit = acquire_pause_permit(self, call, error);
    if (!permit)
        return false;

    isolate_request_pause(request);
    ApprovalDecision decision = wait_for_decision(self, call, scope);
    isolate_request_resume(request);
    g_clear_pointer(&self->resume_permit, quota_release);
    if (decision == APPROVAL_GRANTED)
        return scope_check(scope, error);

    request->error_name = "ApprovalDeniedError";
    return fail(error, ERROR_DENIED, "the call to %s was denied", call->tool->path);
}

static json_t *fiber_fn read_arguments(const IsolateRequest *request, GError **error)
{
    size_t length;
    const char *text = g_bytes_get_data(request->body, &length);
    g_autoptr(json_t) arguments = thread_pool_parse_exact_json(text, length, error);
    if (arguments && (!json_is_object(arguments) || json_is_big_integer(arguments)))
        return fail_null(error, ERROR_INVALID, "a tool's input must be an object");
    return g_steal_pointer(&arguments);
}

static bool fiber_fn call_upstream_tool(Execution *self, IsolateRequest *request, const char *path,
                                        Scope *scope, GError **error)
{
    const CatalogTool *tool = catalog_require_tool(self->catalog, path, error);
    if (!tool)
        return false;
    g_autoptr(SemaphoreGuard) lock = nullptr;
    if (tool->needs_approval) {
        lock = semaphore_acquire(&self->approval_lock, scope, error);
        if (!lock)
            return false;
    }

    g_autoptr(json_t) arguments = read_arguments(request, error);
    if (!arguments)
        return false;
    const UpstreamCall call = {
        .tool = tool, .arguments = arguments, .argument_bytes = g_bytes_get_size(request->body)};
    if (tool->needs_approval && !get_approval(self, request, &call, scope, error))
        return false;

    result_builder_add_call(&self->builder, tool->path, arguments, call.argument_bytes);
    request->error_name = "ToolError";
    g_autoptr(json_t) result =
        upstream_registry_call_tool(self->context->registry, tool, arguments, scope, error);
    if (!result)
        return false;
    if (json_is_true(json_object_get(request->params, "raw"))) {
        profile_reply_value(request, result);
        return true;
    }
    g_autoptr(json_t) omitted_blocks = json_array();
    if (!profile_reply_result(request, result, omitted_blocks, error))
        return false;
    result_builder_add_omitted_content(&self->builder, tool->path, omitted_blocks);
    return true;
}

static bool fiber_fn handle_discovery(Execution *self, IsolateRequest *request, bool is_search,
                                      Scope *scope, GError **error)
{
    g_autoptr(json_t) input = read_arguments(request, error);
    if (!input)
        return false;
    g_autoptr(json_t) found = is_search ? discovery_search_tools(self->catalog, input, scope, error)
                                        : discovery_describe_tool(self->catalog, input, error);
    if (!found)
        return false;
    profile_reply_value(request, found);
    return true;
}

static bool fiber_fn dispatch_request(Execution *self, IsolateRequest *request, Scope *scope,
                                      GError **error)
{
    if (self->pending_value_count > MAX_PENDING_VALUES)
        return fail(error, ERROR_LIMIT,
                    "the arguments of the pending calls exceed the limit of %zu JSON values. "
                    "Send smaller or fewer calls",
                    MAX_PENDING_VALUES);

    const char *path = json_get_string(request->params, "path");
    bool is_search = g_strcmp0(path, CATALOG_SEARCH_PATH) == 0;
    return is_search || g_strcmp0(path, CATALOG_DESCRIBE_PATH) == 0
               ? handle_discovery(self, request, is_search, scope, error)
               : call_upstream_tool(self, request, path, scope, error);
}

static bool fiber_fn handle_request(void *data, IsolateRequest *request, Scope *scope,
                                    GError **error)
{
    Execution *self = data;
    size_t length;
    const char *arguments = g_bytes_get_data(request->body, &length);
    size_t value_count = json_count_values(arguments, length);

    self->pending_value_count += value_count;
    bool succeeded = dispatch_request(self, request, scope, error);
    self->pending_value_count -= value_count;

    /* Withhold the reply while another call waits for approval. */
    while (self->approval && waitq_wait(&self->changed, scope, nullptr))
        continue;
    return succeeded;
}

static bool fiber_fn write_log(void *data, IsolateLevel level, const char *text, size_t length,
                               Scope *, GError **)
{
    static const char *const levels[] = {
        [ISOLATE_LOG] = "log",   [ISOLATE_INFO] = "info",   [ISOLATE_DEBUG] = "debug",
        [ISOLATE_WARN] = "warn", [ISOLATE_ERROR] = "error", [ISOLATE_TRACE] = "trace",
    };
    result_builder_add_log(&((Execution *)data)->builder, levels[level], text, length);
    return true;
}

static void fiber_fn run_execution(void *data)
{
    g_autoptr(Execution) self = data;
    /* `data` is sent as text, because the worker's JSON.parse() would round large integers. */
    g_autofree char *data_text = json_print(self->builder.data);
    g_autoptr(json_t) input = json_pack("{s:s}", "data", data_text);
    const IsolateProfile profile = profile_from_catalog(self->catalog);
    const IsolateJob job = {
        .profile = &profile,
        .principal = self->owner,
        .progress = self->progress,
        .language = ISOLATE_TYPESCRIPT,
        .code = self->text->str,
        .code_length = self->text->len,
        .input = input,
        .write_log = write_log,
        .handle_request = handle_request,
        .data = self,
    };

    g_auto(IsolateOutcome) outcome = {};
    if (isolate_run(self->context->isolates, &job, &outcome, &self->scope, &self->error))
        self->result = result_builder_finish(&self->builder, &outcome);
    scope_clear(&self->scope);
    waitq_wake(&self->changed);
}

static json_t *describe_pause(const Execution *self)
{
    const UpstreamCall *call = self->approval->call;
    g_autofree char *message =
        approval_prompt_format(call->tool->path, call->arguments, MAX_SUMMARY_BYTES);
    json_t *pause = json_pack("{s:s, s:s, s:s, s:O}", "executionId", self->approval->id, "toolPath",
                              call->tool->path, "message", message, "args", call->arguments);
    return result_builder_build(&self->builder, "paused", pause, call->argument_bytes);
}

/* Waits for the result or the next pause. If `scope` ends, cancels the script and waits for its
 * end. */
static json_t *fiber_fn wait_for_result(Execution *self, Scope *scope, GError **error)
{
    bool is_caller_active = true;
    while (!self->result && !self->error && !(is_caller_active && self->approval)) {
        if (!waitq_wait(&self->changed, is_caller_active ? scope : nullptr, nullptr)) {
            is_caller_active = false;
            scope_cancel(&self->scope);
        }
    }

    if (self->result)
        return json_incref(self->result);
    if (self->approval)
        return describe_pause(self);
    if (scope_check(scope, error))
        fail_with(error, &self->error);
    return nullptr;
}

json_t *fiber_fn execution_start(ExecutionContext *context, const ScriptCaller *caller,
                                 Catalog *catalog, const ScriptSource *script, Scope *scope,
                                 GError **error)
{
    g_autoptr(Execution) self = g_rc_box_new0(Execution);
    self->context = context;
    self->owner = principal_copy(caller->principal);
    self->has_prompter = caller->prompter != nullptr;
    self->progress = caller->progress;
    self->catalog = catalog_ref(catalog);
    self->text = g_string_new_len(script->text, (gssize)script->length);
    scope_init(&self->scope, &context->fibers.scope, NO_TIMEOUT);
    result_builder_init(&self->builder, script->data);

    fiber_group_spawn(&context->fibers, run_execution, g_rc_box_acquire(self));
    return wait_for_result(self, scope, error);
}

static Execution *find_paused_execution(const ExecutionContext *context, const ScriptCaller *caller,
                                        const char *id)
{
    for (const GList *link = context->paused.head; link; link = link->next) {
        Execution *self = link->data;
        if (is_owned_by(self, caller->principal) &&
            self->has_prompter == (caller->prompter != nullptr) &&
            g_str_equal(self->approval->id, id))
            return g_rc_box_acquire(self);
    }
    return nullptr;
}

json_t *fiber_fn execution_resume(ExecutionContext *context, const ScriptCaller *caller,
                                  const char *id, ApprovalDecision decision, Scope *scope,
                                  GError **error)
{
    g_autoptr(Execution) self = find_paused_execution(context, caller, id);

    /* A token's execution resumes only with a worker permit. If it gets none, it stays paused. */
    g_autoptr(QuotaPermit) permit = nullptr;
    if (self && caller->principal->name && decision != APPROVAL_NONE) {
        g_clear_pointer(&self, execution_unref);
        g_autoptr(GError) cause = nullptr;
        permit = worker_pool_acquire_permit(context->isolates, caller->principal, scope, &cause);
        if (error_is(cause, ERROR_LIMIT))
            return fail_null(error, ERROR_LIMIT, "the run is still paused: %s", cause->message);
        self = find_paused_execution(context, caller, id);
    }
    if (!self)
        return fail_null(
            error, ERROR_NOT_FOUND,
            "no run of yours is paused under that id: it was already resumed, has expired, or was "
            "lost in a restart. No tool was called by this request. To retry, run the script "
            "again");

    if (!scope_check(scope, nullptr)) {
        scope_cancel(&self->scope);
        clear_approval_request(self);
    } else if (decision != APPROVAL_NONE) {
        self->approval->decision = decision;
        self->resume_permit = g_steal_pointer(&permit);
        clear_approval_request(self);
    }
    return wait_for_result(self, scope, error);
}
