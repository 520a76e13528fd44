#include "cli/daemon/client_job.h"

#include "fs/auto_close.h"
#include "run/diagnose.h"

constexpr size_t OUTPUT_TAIL_BYTES = 8 * KiB;

static bool parse_ports(ClientJob *job, GError **error)
{
    const char *const *values = invocation_get_option_values(&job->client->invocation, "port");
    for (; *values; values++) {
        guint64 port;
        if (!g_ascii_string_to_unsigned(*values, 10, 1, UINT16_MAX, &port, nullptr))
            return fail(error, ERROR_INVALID, "--port must be a number from 1 to 65535, not \"%s\"",
                        *values);
        g_array_append_vals(job->ports, &(uint16_t){(uint16_t)port}, 1);
    }
    return true;
}

bool fiber_fn client_job_init(ClientJob *job, ClientConnection *client, GError **error)
{
    *job = (ClientJob){
        .client = client,
        .ports = g_array_new(true, true, sizeof(uint16_t)), /* zero-terminated */
        .spec = {.store = client->manager->store, .env = (const char *const *)client->env->pdata},
        .output_directory.root_fd = -1,
    };
    report_init(&job->report, &client->manager->results, client->manager->local, nullptr);
    truncated_buffer_init(&job->stdout_tail, OUTPUT_TAIL_BYTES);
    truncated_buffer_init(&job->stderr_tail, OUTPUT_TAIL_BYTES);
    if (!parse_ports(job, error))
        return false;
    if (!project_load(&job->project, client, error))
        return false;
    project_fill_job_spec(&job->project, &job->spec);
    return true;
}

void client_job_clear(ClientJob *job)
{
    project_clear(&job->project);
    g_array_unref(job->ports);
    report_clear(&job->report);
    truncated_buffer_clear(&job->stdout_tail);
    truncated_buffer_clear(&job->stderr_tail);
    resolver_clear(&job->output_directory);
    close_fd(&job->output_directory.root_fd);
}

static void fiber_fn write_project(Tar *tar, void *data)
{
    ClientJob *job = data;
    project_write_archive(&job->project, tar, job->session->sandbox->spec->files != nullptr);
}

static bool fiber_fn expose_ports(ClientJob *job, GError **error)
{
    for (guint i = 0; i < job->ports->len; i++) {
        uint16_t port = g_array_index(job->ports, uint16_t, i);
        const char *url = ports_expose(&job->session->ports, port, error);
        if (!url)
            return false;
        client_print_notice(job->client, "port %u is at %s", port, url);
    }
    return true;
}

static bool fiber_fn on_project_uploaded(void *data, GError **error)
{
    ClientJob *job = data;
    const GString *excluded = job->project.excluded_paths;
    if (excluded->len)
        client_print_notice(job->client, "excluded %s; to copy one, add --include NAME",
                            excluded->str);
    return expose_ports(job, error);
}

static void fiber_fn pump_stdin(void *data)
{
    ClientJob *job = data;
    Scope *scope = &job->stdin_pump.scope;
    for (const Frame *record; (record = records_receive(job->client->records, scope, nullptr));) {
        uint8_t type = record->type == CLI_RECORD_RESIZE ? RECORD_RESIZE : RECORD_STDIN;
        if (!records_send(job->client->process, type, 0, record->payload, record->length, scope,
                          nullptr))
            return;
    }
}

static bool fiber_fn attach_process(void *data, Process *process, GError **error)
{
    ClientJob *job = data;
    ClientConnection *client = job->client;
    client_end_progress(client);
    if (!client_request_stdin(client, job->spec.terminal ? STDIN_FOR_TERMINAL : STDIN_FOR_PROCESS,
                              error))
        return false;
    client->process = process;
    fiber_group_init(&job->stdin_pump, &client->scope);
    fiber_group_spawn(&job->stdin_pump, pump_stdin, job);
    return true;
}

static void fiber_fn detach_process(void *data)
{
    ClientJob *job = data;
    fiber_group_clear(&job->stdin_pump);
    job->client->process = nullptr;
}

static bool fiber_fn tee_output(ProcessOutput *output, uint8_t type, const char *bytes,
                                size_t length, Scope *scope, GError **error)
{
    ClientJob *job = container_of(output, ClientJob, output);
    if (type == RECORD_STDERR)
        truncated_buffer_append(&job->stderr_tail, bytes, length);
    /* The end of a chunk is enough for diagnose_job(), and bulk output is not copied. */
    size_t tail_length = MIN(length, OUTPUT_TAIL_BYTES);
    if (type == RECORD_STDOUT)
        truncated_buffer_append(&job->stdout_tail, bytes + length - tail_length, tail_length);
    ProcessOutput *target = job->spec.service ? &job->report.output : &job->client->output;
    return target->write(target, type, bytes, length, scope, error);
}

/* Without --out, files are saved with the results, so that the script need not be run again. */
static bool fiber_fn save_changed_file(void *data, Tar *tar, const TarEntry *entry,
                                       const FileChange *change)
{
    ClientJob *job = data;
    if (change->kind == CHANGE_DELETED || !S_ISREG(entry->mode))
        return true;
    if (job->output_directory.root_fd >= 0)
        return tar_extract(tar, entry, &job->output_directory, change->path, EXTRACT_SAFE_MODES);
    if (job->session->sandbox->spec->files && g_str_has_prefix(change->path, FILES_NAME "/"))
        return true; /* it is saved in FILES_DIR */
    return report_add_change(&job->report, tar, entry, change);
}

/* The user has seen stderr, so this prints only what the process cannot have known. */
static void fiber_fn print_advice(ClientJob *job)
{
    ClientConnection *client = job->client;
    g_auto(Diagnosis) diagnosis = diagnose_job(job->session->sandbox, &job->spec, &job->report.job,
                                               &job->stdout_tail, &job->stderr_tail);
    bool shows_hints =
        client->source && (client->flags & CLIENT_STDERR_IS_TTY || job_get_port(&job->spec));

    if (job->report.job.outcome.kind == OUTCOME_TIMED_OUT) {
        bool has_timeout_flag = !g_str_equal(client->invocation.command->name, "up");
        client_print_notice(client, "timed out after %g s; if it needs longer%s",
                            (double)job->spec.timeout_ms / 1000,
                            has_timeout_flag ? ", raise --timeout, or give 0 for no limit"
                                             : " to start, raise --script-timeout");
    } else if (diagnosis.cause == FAILURE_RESOURCE_LIMIT) {
        client_print_notice(client, "%s", diagnosis.summary);
    } else if (diagnosis.sandbox_causes) {
        client_print_notice(client, "%s", diagnosis.sandbox_causes);
    } else if (shows_hints && diagnosis.cause == FAILURE_PACKAGE_NOT_FOUND) {
        client_print_notice(client, "to install that package, add --dep %s",
                            diagnosis.missing_package);
    } else if (shows_hints && diagnosis.cause == FAILURE_FILE_NOT_FOUND) {
        client_print_notice(client, "only the script is copied into the container; pass data on "
                                    "stdin, or share a directory as ./files with --files-dir DIR");
    }
}

/* The output goes to stderr, because stdout is reserved for the sandbox's id. */
static void fiber_fn report_service_failure(ClientJob *job, GError **error)
{
    g_autoptr(GString) output = g_string_new(nullptr);
    truncated_buffer_format(&job->report.out.buffer, nullptr, output);
    truncated_buffer_format(&job->report.err.buffer, nullptr, output);
    client_write(job->client, CLI_RECORD_STDERR, output->str, output->len, nullptr);
    print_advice(job);
    if (*error)
        client_print_notice(job->client, "%s", (*error)->message);
    g_clear_error(error);
    error_set(error, ERROR_FAILED, "the service exited with %d before it %s",
              job->report.job.outcome.exit.code,
              job_get_port(&job->spec) ? "listened on the first --port" : "had started");
}

static void fiber_fn print_saved_files(const ClientJob *job)
{
    size_t count = job->report.file_count;
    if (count == 0)
        return;
    client_print_notice(job->client,
                        "the script wrote %zu file%s (%s%s), saved in %s/workspace; to choose the "
                        "directory, add --out DIR",
                        count, count > 1 ? "s" : "",
                        g_array_index(job->report.files, ChangedFile, 0).path,
                        count > 1 ? ", ..." : "", job->report.directory.path);
}

static int get_exit_code(const JobResult *result)
{
    if (result->is_success)
        return 0;
    if (result->outcome.kind == OUTCOME_TIMED_OUT)
        return EXIT_TIMED_OUT;
    /* A process that reached the disk limit has failed even if it exited with 0. */
    return (result->outcome.exit.code & 0xff) ?: EXIT_SANDPIT_ERROR;
}

int fiber_fn client_job_run(ClientJob *job, SandboxSession *session, GError **error)
{
    ClientConnection *client = job->client;
    const JobResult *result = &job->report.job;
    bool is_service = job->spec.service != nullptr;
    bool has_project = client->invocation.command->traits & TAKES_SCRIPT;
    job->session = session;
    job->output.write = tee_output;
    const JobIo io = {.output = &job->output,
                      .progress = &client->progress,
                      .data = job,
                      .write_inputs = job->project.directory ? write_project : nullptr,
                      .on_uploaded = has_project ? on_project_uploaded : nullptr,
                      .attach = is_service ? nullptr : attach_process,
                      .detach = is_service ? nullptr : detach_process,
                      .on_change = job->collects_changes ? save_changed_file : nullptr};
    bool ok = job_run(session, &job->spec, &io, &job->report.job, &client->scope, error);

    if (result->deps.notice)
        client_print_notice(client, "%s", result->deps.notice);

    /* A program that cannot be executed is reported when it is waited for. */
    bool is_missing = error_is(*error, ERROR_NOT_FOUND);
    if (!is_service && result->step == JOB_STEP_WAIT &&
        (is_missing || error_is(*error, ERROR_FAILED))) {
        client_print_notice(client, "%s", (*error)->message);
        g_clear_error(error);
        return is_missing ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
    }
    if (!result->has_outcome)
        return ok ? 0 : EXIT_SANDPIT_ERROR;

    if (result->is_success) {
        if (!has_project)
            expose_ports(job, ok ? error : nullptr);
    } else if (is_service) {
        report_service_failure(job, error);
    } else if (!job->spec.terminal || result->outcome.kind == OUTCOME_TIMED_OUT) {
        print_advice(job);
    }
    print_saved_files(job);
    if (result->deletion_notice)
        client_print_notice(client, "%s", result->deletion_notice);
    if (result->files_warning)
        client_print_notice(client, "%s", result->files_warning);
    return *error ? EXIT_SANDPIT_ERROR : get_exit_code(result);
}
