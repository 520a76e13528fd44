/* The tools that run a snippet in a V8 isolate. */
#include "isolate/fetch.h"
#include "isolate/snippet.h"
#include "run/report.h"
#include "tools/content.h"
#include "tools/handlers.h"

static_assert(ISOLATE_HEAP_MB == 512 && FETCH_TIMEOUT_S == 10 && FETCH_MAX_BODY_BYTES == 8388608,
              "update the limits in isolateDescription in tools.json");

static void append_section(GString *text, const char *heading, const CapturedOutput *output,
                           bool ends_with_newline)
{
    if (output->buffer.total_bytes == 0)
        return;
    g_string_append_printf(text, "\n\n%s:\n", heading);
    captured_output_format(output, text);
    g_string_truncate(text, text->len - ends_with_newline);
}

static json_t *fiber_fn run_snippet(const ToolCall *call, IsolateLanguage language, GError **error)
{
    const json_t *code = json_object_get(call->arguments, "code");
    g_auto(Report) report;
    report_init(&report, &call->manager->results, call->principal, call->progress);
    const Snippet snippet = {
        .principal = call->principal,
        .language = language,
        .code = json_string_value(code),
        .code_length = json_string_length(code),
        .output = &report.output,
        .progress = call->progress,
        .container_command = "run_js_ephemeral",
    };
    g_auto(IsolateOutcome) outcome = {};
    if (!snippet_run(call->manager->isolates, &snippet, &outcome, call->scope, error))
        return nullptr;

    size_t length;
    const char *bytes = g_bytes_get_data(outcome.text, &length);
    g_auto(CapturedOutput) value = {};
    captured_output_init(&value, outcome.failed ? "error.txt" : "result.txt",
                         MAX_INLINE_STDOUT_BYTES);
    captured_output_append(&value, &report.directory, bytes ?: "", length);

    g_autoptr(GString) text = g_string_new(nullptr);
    g_string_printf(text, "%s %.1f ms", outcome.failed ? "Failed after" : "Ran in",
                    (double)outcome.duration_us / 1000);
    append_section(text, "stdout", &report.out, true);
    append_section(text, "stderr", &report.err, true);
    append_section(text, outcome.failed ? "error" : "result", &value, false);

    json_t *result = tool_result_from_text(text);
    if (outcome.failed)
        json_object_set_new(result, "isError", json_true());
    return result;
}

json_t *fiber_fn tool_handle_run_javascript(const ToolCall *call, GError **error)
{
    return run_snippet(call, ISOLATE_JAVASCRIPT, error);
}

json_t *fiber_fn tool_handle_run_typescript(const ToolCall *call, GError **error)
{
    return run_snippet(call, ISOLATE_TYPESCRIPT, error);
}
