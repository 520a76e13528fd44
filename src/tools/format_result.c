#include "tools/format_result.h"

#include "tools/content.h"
#include "tools/resources.h"

/* Returns nullptr unless the call started a service. */
static char *format_service_notice(const ToolCall *call, const Report *report)
{
    if (!report->job.service_address)
        return nullptr;
    g_autofree char *url = port_format_url(call->url_pattern, report->job.service_address);
    return g_strdup_printf("Server started in background. It is at %s (sandbox_list shows its log)",
                           url);
}

static void add_errors(json_t *result, const Report *report)
{
    if (report->err.buffer.total_bytes) {
        g_autoptr(GString) text = g_string_new("Standard error:\n");
        captured_output_format(&report->err, text);
        tool_result_add_text(result, text->str, text->len);
    }
    if (report->job.deps.notice)
        tool_result_add_printf(result, "Note: %s.", report->job.deps.notice);
    if (report->failure)
        tool_result_add_error(result, report->failure);
}

/* Links each output that was too long to show, and was saved to a file. */
static void fiber_fn add_output_links(json_t *result, const ToolCall *call, const Report *report)
{
    const CapturedOutput *outputs[] = {&report->out, &report->err, &report->changes};
    for (size_t i = 0; i < G_N_ELEMENTS(outputs); i++) {
        if (outputs[i]->uri)
            resource_add(result, call, outputs[i]->uri, outputs[i]->file_name, &(InlineBudget){});
    }
}

static void fiber_fn add_changed_files(json_t *result, const ToolCall *call, const Report *report)
{
    if (report->file_count == 0)
        return;
    g_autoptr(GString) list = g_string_new("List of changed files:");
    for (guint i = 0; i < report->files->len; i++) {
        const ChangedFile *file = &g_array_index(report->files, ChangedFile, i);
        g_string_append_printf(list, "\n- %s", file->summary);
    }
    if (report->file_count > report->files->len)
        g_string_append_printf(
            list, "\n[... %zu of %zu files omitted. The full list, with each file's URI, %s%s ...]",
            report->file_count - report->files->len, report->file_count,
            report->changes.uri ? "is at " : "could not be saved", report->changes.uri ?: "");
    tool_result_add_text(result, list->str, list->len);

    InlineBudget budget = report->requested_files ? REQUESTED_INLINE_BUDGET : DEFAULT_INLINE_BUDGET;
    for (guint i = 0; i < report->files->len; i++) {
        const ChangedFile *file = &g_array_index(report->files, ChangedFile, i);
        bool may_embed = !report->requested_files || file->is_requested;
        if (file->uri)
            resource_add(result, call, file->uri, file->path,
                         may_embed ? &budget : &(InlineBudget){});
        fiber_maybe_yield();
    }
}

/* Omits the deletions if the list of changed files already shows them all. */
static void add_files_notices(json_t *result, const Report *report)
{
    const JobResult *job = &report->job;
    bool is_listed = !job->has_unhandled_deletions && report->file_count == report->files->len;
    if (job->deletion_notice && !is_listed)
        tool_result_add_printf(result, "%s", job->deletion_notice);
    if (job->files_warning)
        tool_result_add_printf(result, "%s", job->files_warning);
}

static void add_telemetry(json_t *result, const ToolCall *call, const Report *report)
{
    const JobResult *job = &report->job;
    bool has_dependencies = json_array_size(json_object_get(call->arguments, "dependencies"));
    const char *install_output = job->deps.output   ? job->deps.output
                                 : has_dependencies ? "Not installed"
                                                    : "Skipped npm install (no dependencies)";
    bool has_exited = job->has_outcome && job->outcome.kind != OUTCOME_LISTENING;
    g_autoptr(json_t) telemetry = json_pack(
        "{s:I, s:o, s:I, s:o, s:O*}", "installTimeMs", (json_int_t)job->deps.duration_ms,
        "installOutput", json_new_from_text(install_output), "runTimeMs",
        (json_int_t)job->outcome.duration_ms, "exitCode",
        has_exited ? json_integer(job->outcome.exit.code) : json_null(), "skippedInstallScripts",
        json_array_size(job->deps.skipped_scripts) ? job->deps.skipped_scripts : nullptr);
    g_autofree char *text = json_print(telemetry);
    tool_result_add_printf(result, "Telemetry:\n%s", text);
}

json_t *fiber_fn format_script_result(const ToolCall *call, const Report *report)
{
    g_autoptr(GString) text = g_string_new("Node.js process output:\n");
    captured_output_format(&report->out, text);
    g_autofree char *service_notice = format_service_notice(call, report);
    if (service_notice)
        g_string_append_printf(text, "%s%s", text->str[text->len - 1] == '\n' ? "" : "\n",
                               service_notice);
    json_t *result = tool_result_from_text(text);
    add_errors(result, report);
    add_files_notices(result, report);
    add_changed_files(result, call, report);
    add_output_links(result, call, report);
    add_telemetry(result, call, report);
    return result;
}

json_t *fiber_fn format_commands_result(const ToolCall *call, const Report *report)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    captured_output_format(&report->out, text);
    json_t *result = tool_result_from_text(text);
    g_autofree char *service_notice = format_service_notice(call, report);
    if (service_notice)
        tool_result_add_printf(result, "%s", service_notice);
    add_errors(result, report);
    add_files_notices(result, report);
    add_output_links(result, call, report);
    return result;
}
