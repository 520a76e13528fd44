/* The tools that run a script in a container. */
#include "io/thread_pool.h"
#include "tools/arguments.h"
#include "tools/format_result.h"
#include "tools/handlers.h"
#include "tools/tool_job.h"

#include <string.h>

static void input_file_clear(void *data)
{
    InputFile *file = data;
    g_free(file->path);
    g_clear_pointer(&file->content, g_bytes_unref);
}

typedef struct {
    const json_t *content;
    GBytes *decoded; /* output: nullptr if `content` is not base64 */
} DecodeJob;

/* Validates the text first, because GLib's decoder silently skips invalid characters. */
static void run_decode_job(void *data)
{
    DecodeJob *job = data;
    const char *text = json_string_value(job->content);
    size_t length = strspn(text, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "+/\r\n");
    if (length + strspn(text + length, "=\r\n") != json_string_length(job->content))
        return;

    g_autofree guchar *bytes = g_malloc(length / 4 * 3 + 6);
    int state = 0;
    guint saved = 0;
    size_t size = g_base64_decode_step(text, length, bytes, &state, &saved);
    if (state == 1) /* one trailing character cannot encode a byte */
        return;
    /* Padding is optional in the input, but GLib needs it to flush the last group. */
    size += g_base64_decode_step("==", state ? MIN(2, (size_t)(4 - state)) : 0, bytes + size,
                                 &state, &saved);
    job->decoded = g_bytes_new_take(g_steal_pointer(&bytes), size);
}

static GBytes *fiber_fn decode_base64(const json_t *content)
{
    DecodeJob job = {.content = content};
    thread_pool_run_if_large(json_string_length(content), run_decode_job, &job);
    return job.decoded;
}

static bool fiber_fn parse_input_file(json_t *entry, InputFile *file, GError **error)
{
    const char *path = json_get_string(entry, "path");
    g_autofree char *absolute_path = g_canonicalize_filename(path, WORKSPACE);
    if (!g_str_has_prefix(absolute_path, WORKSPACE "/") || g_str_has_suffix(path, "/"))
        return fail(error, ERROR_INVALID,
                    "the path \"%.200s\" in `files` must name a file inside the working directory, "
                    "such as data/in.csv",
                    path);

    json_t *content = json_object_get(entry, "content");
    file->content =
        g_strcmp0(json_get_string(entry, "encoding"), "base64") == 0
            ? decode_base64(content)
            : g_bytes_new_static(json_string_value(content), json_string_length(content));
    if (!file->content)
        return fail(error, ERROR_INVALID,
                    "the content of %.200s is not base64; encode it, or omit `encoding`", path);
    file->path = g_strdup(absolute_path + strlen(WORKSPACE "/"));
    return true;
}

static void script_job_clear(ScriptJob *job)
{
    json_decref(job->dependencies);
    g_clear_pointer(&job->files, g_array_unref);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ScriptJob, script_job_clear)

static bool fiber_fn parse_script_job(const ToolCall *call, ScriptJob *job, GError **error)
{
    const json_t *code = json_object_get(call->arguments, "code");
    const json_t *files = json_object_get(call->arguments, "files");
    *job = (ScriptJob){
        .code = json_string_value(code),
        .code_bytes = json_string_length(code),
        .files = g_array_new(false, false, sizeof(InputFile)),
        .timeout_ms = arguments_get_timeout_ms(call),
        .port = arguments_get_port(call, "listenOnPort"),
    };
    g_array_set_clear_func(job->files, input_file_clear);
    for (size_t i = 0; i < json_array_size(files); i++) {
        InputFile file;
        if (!parse_input_file(json_array_get(files, i), &file, error))
            return false;
        g_array_append_val(job->files, file);
        fiber_maybe_yield();
    }
    job->dependencies = arguments_get_dependencies(call, error);
    return job->dependencies != nullptr;
}

/* Leaves `*globs` unset if the call has no `outputFiles`. */
static bool parse_output_files(const ToolCall *call, PathGlobs **globs, GError **error)
{
    const json_t *patterns = json_object_get(call->arguments, "outputFiles");
    if (!patterns)
        return true;
    *globs = path_globs_new(WORKSPACE);
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        if (!path_globs_add(*globs, json_string_value(json_array_get(patterns, i)), error)) {
            g_prefix_error(error, "`outputFiles`: ");
            return false;
        }
    }
    return true;
}

/* A script without any visible effect has usually computed a value, or only defined functions. */
static json_t *fiber_fn format_run_result(const ToolCall *call, const Report *report)
{
    json_t *result = format_script_result(call, report);
    bool has_output = report->out.buffer.total_bytes || report->err.buffer.total_bytes;
    if (has_output || report->file_count || report->failure || report->job.service_address)
        return result;
    json_array_insert_new(json_object_get(result, "content"), 1,
                          json_pack("{s:s, s:s}", "type", "text", "text",
                                    "The script printed nothing. To get a value, call the "
                                    "functions that it defines, and print with console.log."));
    return result;
}

json_t *fiber_fn tool_handle_run_js_ephemeral(const ToolCall *call, GError **error)
{
    g_auto(ScriptJob) job = {};
    if (!parse_script_job(call, &job, error))
        return nullptr;
    g_autoptr(PathGlobs) output_files = nullptr;
    if (!parse_output_files(call, &output_files, error))
        return nullptr;
    for (guint i = 0; i < job.files->len; i++) {
        if (g_str_equal(g_array_index(job.files, InputFile, i).path, EPHEMERAL_ENTRY))
            return fail_null(error, ERROR_INVALID,
                             "`code` is saved as " EPHEMERAL_ENTRY
                             ", so give that entry of `files` another path");
    }

    g_auto(Report) report;
    report_init(&report, &call->manager->results, call->principal, call->progress);
    report.requested_files = output_files;
    tool_job_run_ephemeral(call, arguments_get_string(call, "image"), &job, &report);
    return format_run_result(call, &report);
}

json_t *fiber_fn tool_handle_run_js(const ToolCall *call, GError **error)
{
    g_auto(ScriptJob) job = {};
    if (!parse_script_job(call, &job, error))
        return nullptr;
    g_autoptr(PathGlobs) output_files = nullptr;
    if (!parse_output_files(call, &output_files, error))
        return nullptr;
    g_autoptr(SandboxSession) session = arguments_acquire_session(call, error);
    if (!session)
        return nullptr;

    g_auto(Report) report;
    report_init(&report, &call->manager->results, call->principal, call->progress);
    report.requested_files = output_files;
    tool_job_run_script(call, session, &job, &report);
    return format_run_result(call, &report);
}
