#include "isolate/snippet.h"

#include "isolate/fetch.h"

#include <string.h>

/* Hints for errors that an isolate's restrictions cause. `pattern` matches "name: message". */
static const struct {
    const char *pattern, *text;
    bool suggests_container; /* `text` is followed by the command that runs a container */
} hints[] = {
    {.pattern = "^(SyntaxError: import and export |Error: Not supported$)",
     .text = "To import modules or packages,",
     .suggests_container = true},
    {.pattern = "^ReferenceError: (require|module|exports|process|Buffer|global|__dirname|crypto|"
                "performance|WebAssembly|Request|FormData|Blob|\\w+Stream) is not defined",
     .text = "An isolate has no modules, no files, and few of Node's globals. For those,",
     .suggests_container = true},
    {.pattern = "^(ReferenceError: set(Timeout|Interval|Immediate) |"
                "TypeError: AbortSignal\\.timeout )",
     .text = "An isolate has no timers. For those,",
     .suggests_container = true},
    {.pattern = "^RangeError: Array buffer allocation failed",
     .text = "Buffers count towards the limit of " G_STRINGIFY(ISOLATE_HEAP_MB) " MB of memory."},
};

typedef struct {
    const Settings *settings;
    const Snippet *snippet;
} SnippetContext;

static bool fiber_fn write_log(void *data, IsolateLevel level, const char *text, size_t length,
                               Scope *scope, GError **error)
{
    ProcessOutput *output = ((SnippetContext *)data)->snippet->output;
    uint8_t type = level < ISOLATE_WARN ? RECORD_STDOUT : RECORD_STDERR;
    g_autoptr(GString) line = g_string_append_c(g_string_new_len(text, (gssize)length), '\n');
    return output->write(output, type, line->str, line->len, scope, error);
}

static bool fiber_fn handle_request(void *data, IsolateRequest *request, Scope *scope,
                                    GError **error)
{
    const SnippetContext *context = data;
    if (!g_str_equal(request->method, "fetch"))
        return fail(error, ERROR_DENIED, "request method \"%.40s\" is not allowed; expected fetch",
                    request->method);
    return fetch_handle_request(context->settings, context->snippet->principal, request, scope,
                                error);
}

static void add_hint(IsolateOutcome *outcome, const char *container_command)
{
    g_autofree char *summary =
        g_strdup_printf("%.50s: %.200s", json_string_value(json_object_get(outcome->head, "name")),
                        json_string_value(json_object_get(outcome->head, "message")));
    for (size_t i = 0; i < G_N_ELEMENTS(hints); i++) {
        if (!g_regex_match_simple(hints[i].pattern, summary, G_REGEX_RAW, 0))
            continue;
        g_autoptr(GString) hint = g_string_append(g_string_new("\n\n"), hints[i].text);
        if (hints[i].suggests_container)
            g_string_append_printf(hint, " use %s, which runs Node itself.", container_command);
        GByteArray *text = g_bytes_unref_to_array(outcome->text);
        g_byte_array_append(text, (const guint8 *)hint->str, (guint)hint->len);
        outcome->text = g_byte_array_free_to_bytes(text);
    }
}

bool fiber_fn snippet_run(WorkerPool *workers, const Snippet *snippet, IsolateOutcome *outcome,
                          Scope *scope, GError **error)
{
    static const char limits[] = "{\"maxBodyBytes\":" G_STRINGIFY(FETCH_MAX_BODY_BYTES) "}";
    g_autoptr(GBytes) setup = g_bytes_new_static(limits, strlen(limits));
    const IsolateProfile profile = {.name = "snippet",
                                    .key = "snippet",
                                    .setup = setup,
                                    .max_parallel_requests = FETCH_MAX_PARALLEL,
                                    .max_requests = FETCH_MAX_PER_RUN};
    const IsolateJob job = {
        .principal = snippet->principal,
        .progress = snippet->progress,
        .profile = &profile,
        .language = snippet->language,
        .code = snippet->code,
        .code_length = snippet->code_length,
        .timeout_ms = snippet->timeout_ms,
        .write_log = write_log,
        .handle_request = handle_request,
        .data =
            &(SnippetContext){.settings = worker_pool_get_settings(workers), .snippet = snippet},
    };
    if (!isolate_run(workers, &job, outcome, scope, error))
        return false;
    if (outcome->failed)
        add_hint(outcome, snippet->container_command);
    return true;
}
