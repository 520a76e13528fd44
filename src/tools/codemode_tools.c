/* The code mode tools. */
#include "io/thread_pool.h"
#include "run/report.h"
#include "tools/abridge.h"
#include "tools/content.h"
#include "tools/handlers.h"
#include "tools/resources.h"

/* Clients close the connection at 10 MiB, and JSON escaping enlarges the text. */
constexpr size_t MAX_LISTING_BYTES = 7 * MiB;

/* A model reads the text block, so it is bounded. structuredContent has the whole outcome. */
constexpr size_t MAX_TEXT_BYTES = 32 * KiB;

/* For `calls` and `data` each: they repeat what the model sent, again at every pause. */
constexpr size_t MAX_ECHO_BYTES = 4 * KiB;

#define OUTCOME_FILE_NAME "result.json"

/* Returns `calls` within MAX_ECHO_BYTES. Arguments are omitted before any call is. */
static json_t *abridge_calls(json_t *calls)
{
    if (abridge_measure_json(calls, MAX_ECHO_BYTES) <= MAX_ECHO_BYTES)
        return json_incref(calls);
    g_autoptr(json_t) paths = json_array();
    size_t i;
    json_t *call;
    json_array_foreach (calls, i, call) {
        json_array_append_new(paths,
                              json_pack("{s:O, s:{}, s:b}", "path", json_object_get(call, "path"),
                                        "args", "argsOmitted", true));
    }
    return abridge_json(paths, MAX_ECHO_BYTES);
}

/* The result equals `outcome` if nothing is omitted. */
static json_t *abridge_outcome(json_t *outcome)
{
    g_autoptr(json_t) copy = json_copy(outcome);
    json_object_set_new(copy, "calls", abridge_calls(json_object_get(outcome, "calls")));
    json_object_set_new(copy, "data",
                        abridge_json(json_object_get(outcome, "data"), MAX_ECHO_BYTES));
    return abridge_json(copy, MAX_TEXT_BYTES - KiB); /* leaves space for "truncated" */
}

/* Returns a result with the text `abridged`, and a link to a saved copy of `outcome`. */
static json_t *fiber_fn format_abridged(const ToolCall *call, json_t *outcome, json_t *abridged)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    thread_pool_append_json(text, outcome);
    g_auto(Report) report;
    report_init(&report, &call->manager->results, call->principal, nullptr);
    g_auto(CapturedOutput) file = {};
    captured_output_init(&file, OUTCOME_FILE_NAME, 0);
    captured_output_append(&file, &report.directory, text->str, text->len);

    bool is_saved = file.saved_bytes == text->len;
    json_object_set_new(
        abridged, "truncated",
        json_sprintf("This text is shortened. All %zu bytes are in structuredContent%s%s",
                     text->len, is_saved ? ", and at " : "", is_saved ? file.uri : ""));
    json_t *result = tool_result_from_json(json_incref(abridged));
    if (is_saved)
        resource_add(result, call, file.uri, OUTCOME_FILE_NAME, &(InlineBudget){});
    return result;
}

/* Takes ownership of `outcome`. Returns nullptr if `outcome` is nullptr. */
static json_t *fiber_fn format_outcome(const ToolCall *call, json_t *outcome)
{
    if (!outcome)
        return nullptr;
    g_autoptr(json_t) abridged = abridge_outcome(outcome);
    json_t *result = json_equal(abridged, outcome) ? tool_result_from_json(json_incref(outcome))
                                                   : format_abridged(call, outcome, abridged);
    if (!json_is_true(json_object_get(outcome, "success")))
        json_object_set(result, "isError", json_true());
    json_object_set_new(result, "structuredContent", outcome);
    return result;
}

json_t *fiber_fn tool_handle_run(const ToolCall *call, GError **error)
{
    const ScriptCaller caller = {
        .principal = call->principal, .progress = call->progress, .prompter = call->prompter};
    const json_t *code = json_object_get(call->arguments, "script");
    const ScriptSource script = {
        .text = json_string_value(code),
        .length = json_string_length(code),
        .data = json_object_get(call->arguments, "data"),
    };
    json_t *outcome =
        codemode_run_script(call->manager->codemode, &caller, &script, call->scope, error);
    if (call->prompter && call->prompter->deferred_result) {
        json_decref(outcome);
        return g_steal_pointer(&call->prompter->deferred_result);
    }
    return format_outcome(call, outcome);
}

json_t *fiber_fn tool_handle_resume(const ToolCall *call, GError **error)
{
    const ScriptCaller caller = {.principal = call->principal};
    const char *id = json_get_string(call->arguments, "executionId");
    ApprovalDecision decision = json_is_true(json_object_get(call->arguments, "approve"))
                                    ? APPROVAL_GRANTED
                                    : APPROVAL_DENIED;
    return format_outcome(call, codemode_resume_script(call->manager->codemode, &caller, id,
                                                       decision, call->scope, error));
}

static json_t *format_listing(const GString *text, GError **error)
{
    if (text->len > MAX_LISTING_BYTES)
        return fail_null(error, ERROR_LIMIT,
                         "there are too many tools for one response. Find tools with tools.search "
                         "in a script, and pass their `names` to describe_actions");
    return tool_result_from_text(text);
}

json_t *fiber_fn tool_handle_create_types(const ToolCall *call, GError **error)
{
    g_autoptr(GString) declarations =
        codemode_get_declarations(call->manager->codemode, call->principal, call->scope, error);
    if (!declarations)
        return nullptr;
    return format_listing(declarations, error);
}

json_t *fiber_fn tool_handle_describe_actions(const ToolCall *call, GError **error)
{
    g_autoptr(json_t) actions =
        codemode_describe_actions(call->manager->codemode, call->principal,
                                  json_object_get(call->arguments, "names"), call->scope, error);
    if (!actions)
        return nullptr;
    g_autoptr(GString) text = g_string_new(nullptr);
    thread_pool_append_json(text, actions);
    return format_listing(text, error);
}
