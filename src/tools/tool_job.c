#include "tools/tool_job.h"

#include "base/hash.h"
#include "base/utf8.h"
#include "run/diagnose.h"

#include <string.h>

constexpr size_t MAX_QUOTED_COMMAND_BYTES = 200;

#define ES_MODULE "That file is an ES module: "

static const char *const advice_by_cause[FAILURE_CAUSE_COUNT] = {
    [FAILURE_UNKNOWN] = "Its output shows what happened; fix that and run it again.",
    [FAILURE_TIMEOUT] = "If it needs longer, raise timeoutMs or RUN_SCRIPT_TIMEOUT; if it has "
                        "finished, close what keeps it open. To leave a server running, start it "
                        "in a sandbox with listenOnPort.",
    [FAILURE_LISTEN_TIMEOUT] = "Make the server listen on that port, or raise timeoutMs.",
    [FAILURE_SERVICE_EXITED] = "Keep a server running on that port, or omit listenOnPort.",
    [FAILURE_UNSETTLED_AWAIT] = "A top-level await never settled.",
    [FAILURE_SYNTAX_ERROR] =
        "Fix the line shown. Send only code, with its imports first and no prose around it. "
        "TypeScript needs an image with Node 22.18 or later.",
    [FAILURE_PROGRAM_NOT_FOUND] =
        "The sandbox has no such program. Install it with npm, or use an `image` that has it.",
    [FAILURE_FILE_NOT_FOUND] =
        "Relative paths resolve against " WORKSPACE ". None of the user's files are here: "
        "send them in `files`, or have the user set FILES_DIR.",
    [FAILURE_BROWSER_NOT_FOUND] =
        "This image has no browser. Set `image` to one that does, such as sandpit-browser, which "
        "the user builds with `make image-browser`, and omit playwright from `dependencies`.",
    [FAILURE_EXPORT_NOT_FOUND] =
        "Check what the package exports, for example with get_dependency_types.",
    [FAILURE_NOT_EXECUTABLE] =
        "That file is not executable: `chmod +x` it, or pass it to `sh` or `node`.",
    [FAILURE_PERMISSION_DENIED] = "Code does not run as root: write under /workspace, ./files or "
                                  "/tmp, and put system packages in a custom image, named in "
                                  "`image`.",
    [FAILURE_READ_ONLY] = "Installed dependencies are read-only: write under /workspace or /tmp.",
    [FAILURE_PORT_IN_USE] =
        "Another process in the sandbox has that port: stop it, or choose another.",
    [FAILURE_BASH_SOURCE] = "That shell is `sh`, not bash: write `.` for `source`.",
    [FAILURE_COMMONJS_NAMED_IMPORT] =
        "That package is CommonJS: import its default export, and destructure that.",
    [FAILURE_ESM_REQUIRE] =
        ES_MODULE "write `import x from 'x'` in place of `const x = require('x')`.",
    [FAILURE_ESM_MODULE] = ES_MODULE "remove `module.exports`, or use `export`.",
    [FAILURE_ESM_EXPORTS] = ES_MODULE "remove `exports`, or use `export`.",
    [FAILURE_ESM_DIRNAME] = ES_MODULE "use `import.meta.dirname`, or a relative path.",
    [FAILURE_ESM_FILENAME] = ES_MODULE "use `import.meta.filename`.",
};

/* Returns nullptr if the diagnosis needs no advice. */
static char *format_advice(const Diagnosis *diagnosis, const Sandbox *sandbox, const JobSpec *spec)
{
    FailureCause cause = diagnosis->cause;
    if (cause == FAILURE_PACKAGE_NOT_FOUND)
        return g_strdup_printf(spec->kind == JOB_SHELL ? "Run `npm install %s` first."
                                                       : "Add %s to `dependencies`.",
                               diagnosis->missing_package);
    if (cause == FAILURE_LOCALHOST_REFUSED)
        return g_strdup_printf("localhost is the sandbox itself: use a sandbox's server from that "
                               "same sandbox, or reach the host as " HOST_ALIAS
                               ", and add " HOST_ALIAS ":%u to SANDPIT_ALLOW.",
                               diagnosis->refused_port);
    if (cause == FAILURE_FILE_NOT_FOUND && sandbox->spec->files)
        return g_strdup("Relative paths resolve against " WORKSPACE
                        ". Of the user's files, only those in FILES_DIR are here, under ./files.");
    bool is_generic = cause == FAILURE_UNKNOWN || cause == FAILURE_SERVICE_EXITED ||
                      cause == FAILURE_UNSETTLED_AWAIT;
    return is_generic && diagnosis->sandbox_causes ? nullptr : g_strdup(advice_by_cause[cause]);
}

static void add_process_failure(Report *report, const Sandbox *sandbox, const JobSpec *spec)
{
    g_auto(Diagnosis) diagnosis =
        diagnose_job(sandbox, spec, &report->job, &report->out.buffer, &report->err.buffer);
    g_autoptr(GString) text = g_string_new(nullptr);

    /* The process can write to the control descriptor too, so the count is not trusted. */
    size_t started_count = report->control_bytes;
    guint count = spec->kind == JOB_SHELL ? g_strv_length((char **)spec->args) : 0;
    if (started_count > 0 && started_count <= count) {
        const char *command = spec->args[started_count - 1];
        size_t length =
            utf8_get_truncated_length(command, strlen(command), MAX_QUOTED_COMMAND_BYTES);
        g_string_printf(text, "command %zu of %u, `%.*s%s`: ", started_count, count, (int)length,
                        command, command[length] ? "..." : "");
    }
    g_string_append(text, diagnosis.summary);
    g_autofree char *advice = format_advice(&diagnosis, sandbox, spec);
    if (advice)
        g_string_append_printf(text, " %s", advice);
    if (diagnosis.sandbox_causes)
        g_string_append_printf(text, " %s", diagnosis.sandbox_causes);
    if (started_count > 0 && started_count < count)
        g_string_append(text, " The commands after it did not run.");
    report_add_failure(report, text->str);
}

static void fiber_fn run_job(const ToolCall *call, SandboxSession *session, const JobSpec *spec,
                             Report *report)
{
    bool is_shell = spec->kind == JOB_SHELL;
    const JobIo io = {.output = &report->output,
                      .progress = call->progress,
                      .data = report,
                      .on_change = is_shell ? nullptr : report_add_change};
    const JobResult *result = &report->job;
    g_autoptr(GError) error = nullptr;
    job_run(session, spec, &io, &report->job, call->scope, &error);

    if (result->has_outcome && !result->is_success)
        add_process_failure(report, session->sandbox, spec);
    if (result->is_success && is_shell && !spec->service &&
        report->control_bytes < g_strv_length((char **)spec->args))
        report_add_failure(report, "a command ended the shell with `exit` or `exec`, so the "
                                   "commands after it did not run. Send them in another call.");
    if (error)
        report_add_failure(report, error->message);
    if (result->step == JOB_STEP_INSTALL && error_is(error, ERROR_NOT_FOUND))
        report_add_failure(report, "search_npm_packages finds the exact name of a package.");
}

/* `spec` supplies the entry. `package_json` is uploaded unless it is nullptr. */
static void fiber_fn run_script(const ToolCall *call, SandboxSession *session, const ScriptJob *job,
                                JobSpec spec, GBytes *package_json, Report *report)
{
    g_autoptr(GBytes) code = g_bytes_new_static(job->code, job->code_bytes);
    g_autoptr(GArray) files = g_array_new(false, false, sizeof(InputFile));
    if (package_json)
        g_array_append_vals(files, &(InputFile){.path = "package.json", .content = package_json},
                            1);
    g_array_append_vals(files, &(InputFile){.path = (char *)spec.entry, .content = code}, 1);
    /* These go last, so that a package.json in `files` replaces the generated file. */
    g_array_append_vals(files, job->files->data, job->files->len);

    g_autoptr(json_t) package = json_pack("{s:O}", "dependencies", job->dependencies);
    const ServiceSpec service = {.port = job->port, .description = "node (run_js)"};
    spec.kind = JOB_NODE;
    spec.entry_kind = ENTRY_SNIPPET;
    spec.store = call->manager->store;
    spec.dependencies.package = package;
    spec.files = &g_array_index(files, InputFile, 0);
    spec.file_count = files->len;
    spec.service = job->port ? &service : nullptr;
    spec.timeout_ms = job->timeout_ms;
    run_job(call, session, &spec, report);
}

void fiber_fn tool_job_run_ephemeral(const ToolCall *call, const char *image, const ScriptJob *job,
                                     Report *report)
{
    g_autoptr(GError) error = nullptr;
    g_autoptr(SandboxSession) session = sandbox_registry_create_ephemeral(
        call->manager->sandboxes, call->principal, image, call->progress, call->scope, &error);
    if (!session) {
        report_add_failure(report, error->message);
        return;
    }
    g_autoptr(json_t) package =
        json_pack("{s:s, s:O}", "type", "module", "dependencies", job->dependencies);
    char *text = json_print(package);
    g_autoptr(GBytes) package_json = g_bytes_new_take(text, strlen(text));
    run_script(call, session, job, (JobSpec){.entry = EPHEMERAL_ENTRY}, package_json, report);
}

void fiber_fn tool_job_run_script(const ToolCall *call, SandboxSession *session,
                                  const ScriptJob *job, Report *report)
{
    g_autofree char *id = hash_generate_random_id(12);
    g_autofree char *entry = g_strconcat(ENTRY_PREFIX, id, ".mjs", nullptr);
    const JobSpec spec = {.entry = entry, .is_entry_temporary = true, .prestarts_node = true};
    run_script(call, session, job, spec, nullptr, report);
}

void fiber_fn tool_job_run_commands(const ToolCall *call, SandboxSession *session,
                                    const CommandJob *job, Report *report)
{
    const char *last_command = job->commands[g_strv_length((char **)job->commands) - 1];
    const ServiceSpec service = {.port = job->port, .description = last_command};
    const JobSpec spec = {.kind = JOB_SHELL,
                          .args = job->commands,
                          .service = job->port ? &service : nullptr,
                          .timeout_ms = job->timeout_ms};
    run_job(call, session, &spec, report);
}
