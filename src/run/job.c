#include "run/job.h"

#include "run/services.h"
#include "run/shell.h"
#include "run/unsaved_files.h"

typedef struct {
    SandboxSession *session;
    Sandbox *sandbox;
    const JobSpec *spec;
    const JobIo *io;
    JobResult *result;
    Scope *scope;
} Job;

void job_result_clear(JobResult *result)
{
    deps_report_clear(&result->deps);
    g_free(result->service_address);
    g_free(result->deletion_notice);
    g_free(result->files_warning);
}

static bool fiber_fn install_dependencies(const Job *job, GError **error)
{
    const JobSpec *spec = job->spec;
    if (deps_is_empty(&spec->dependencies))
        return true;
    if (job->session->is_ephemeral)
        return store_link_dependencies(spec->store, job->sandbox, &spec->dependencies,
                                       &job->result->deps, job->io->progress, job->scope, error);
    return store_add_dependencies(spec->store, job->sandbox, &spec->dependencies,
                                  &job->result->deps, job->io->progress, job->scope, error);
}

static bool fiber_fn push_files(const Job *job, GError **error)
{
    if (job->session->is_ephemeral)
        return workspace_push(job->sandbox->workspace, job->scope, error);
    return sandbox_prepare_call(job->sandbox, job->scope, error);
}

static void fiber_fn write_inputs(Tar *tar, void *data)
{
    const Job *job = data;
    for (size_t i = 0; i < job->spec->file_count; i++) {
        const InputFile *file = &job->spec->files[i];
        const TarEntry entry = {.name = file->path,
                                .mode = S_IFREG | 0644,
                                .size = g_bytes_get_size(file->content),
                                .modified = get_file_time()};
        tar_add(tar, &entry, g_bytes_get_data(file->content, nullptr));
    }
    if (job->io->write_inputs)
        job->io->write_inputs(tar, job->io->data);
}

static bool fiber_fn upload_inputs(Job *job, GError **error)
{
    Workspace *workspace = job->sandbox->workspace;
    for (size_t i = 0; i < job->spec->file_count; i++)
        workspace_record_input(workspace, job->spec->files[i].path);
    bool has_inputs = job->spec->file_count > 0 || job->io->write_inputs;
    if (has_inputs && !workspace_upload(workspace, write_inputs, job, job->scope, error))
        return false;
    if (job->io->on_uploaded)
        return job->io->on_uploaded(job->io->data, error);
    return true;
}

static bool fiber_fn provide_typescript(void *data, Scope *scope, GError **error)
{
    const Job *job = data;
    return store_provide_typescript(job->spec->store, job->sandbox, job->io->progress, scope,
                                    error);
}

static Process *fiber_fn start_process(Job *job, GError **error)
{
    const JobSpec *spec = job->spec;
    if (spec->kind == JOB_SHELL)
        return shell_start_commands(job->sandbox, spec->args, spec->service, job->scope, error);
    if (spec->kind == JOB_NODE) {
        g_autofree char *entry = g_canonicalize_filename(spec->entry, WORKSPACE);
        const NodeScript script = {.entry = entry,
                                   .args = spec->args,
                                   .env = spec->env,
                                   .service = spec->service,
                                   .kind = spec->entry_kind,
                                   .provide_typescript = provide_typescript,
                                   .data = job};
        return node_launcher_run(&job->sandbox->node_launcher, &script, job->scope, error);
    }
    const ProcessSpec program = {.argv = spec->args,
                                 .env = spec->env,
                                 .flags = spec->terminal ? START_TERMINAL : 0,
                                 .size = spec->terminal ? *spec->terminal : (TerminalSize){},
                                 .service = spec->service};
    return process_start(job->sandbox->channel, &program, job->scope, error);
}

static bool fiber_fn wait_for_process(const Job *job, Process *process, GError **error)
{
    const JobIo *io = job->io;
    JobResult *result = job->result;
    bool is_attached = io->attach ? io->attach(io->data, process, error)
                                  : process_close_stdin(process, job->scope, error);
    if (!is_attached)
        return false;
    result->has_outcome = sandbox_wait(job->sandbox, process, io->output, job->spec->timeout_ms,
                                       &result->outcome, job->scope, error);
    if (io->detach)
        io->detach(io->data);
    if (!result->has_outcome)
        return false;

    uint16_t port = job_get_port(job->spec);
    result->is_success =
        port ? result->outcome.kind == OUTCOME_LISTENING : outcome_is_success(&result->outcome);
    if (port && result->is_success)
        result->service_address = g_strdup(ports_get_address(&job->session->ports, port));
    return true;
}

static bool is_over_disk_limit(const Job *job)
{
    return job->result->outcome.exit.limits & HIT_DISK_LIMIT;
}

/* Deletions in FILES_DIR are reported for every job. */
static bool needs_checkpoint(const Job *job)
{
    return job->io->on_change || job->sandbox->spec->files;
}

static void fiber_fn collect_changes(const Job *job, Checkpoint *checkpoint, GError **error)
{
    ChangeHandler *handler = is_over_disk_limit(job) ? nullptr : job->io->on_change;
    if (!handler && !job->sandbox->spec->files)
        return;
    JobResult *result = job->result;
    Deletions deletions = {};
    workspace_collect_changes(checkpoint, result->outcome.call_id, handler, job->io->data,
                              &deletions, job->scope, error);
    result->deletion_notice =
        path_list_take_text(&deletions.paths, "Deleted in FILES_DIR during this call:");
    result->has_unhandled_deletions = !handler || deletions.has_directory;
}

/* Takes no scope, so that cancellation does not lose what the process wrote. */
static bool fiber_fn save_files(const Job *job, Checkpoint *checkpoint, GError **error)
{
    g_autoptr(GError) cause = nullptr;
    if (!needs_checkpoint(job) ||
        workspace_end_checkpoint(checkpoint, is_over_disk_limit(job), &cause))
        return true;
    if (!job->session->is_ephemeral || !sandbox_is_open(job->sandbox))
        return fail_with(error, &cause);
    g_autofree char *message = unsaved_files_keep(job->session, cause, nullptr);
    if (!message)
        return fail_with(error, &cause);
    return fail(error, ERROR_FAILED, "%s", message);
}

static void fiber_fn prepare_next_job(const Job *job)
{
    if (job->spec->is_entry_temporary) {
        g_autofree char *entry = g_build_filename(WORKSPACE, job->spec->entry, nullptr);
        workspace_remove_path(job->sandbox->workspace, entry, nullptr, nullptr);
    }
    if (job->spec->prestarts_node)
        sandbox_prestart_node(job->sandbox);
    if (job->spec->kind == JOB_SHELL)
        sandbox_prestart_shell(job->sandbox);
}

bool fiber_fn job_run(SandboxSession *session, const JobSpec *spec, const JobIo *io,
                      JobResult *result, Scope *scope, GError **error)
{
    Job job = {.session = session,
               .sandbox = session->sandbox,
               .spec = spec,
               .io = io,
               .result = result,
               .scope = scope};
    g_autoptr(SemaphoreGuard) port_lock = nullptr;
    g_autoptr(GError) cause = nullptr, save_error = nullptr;
    Checkpoint checkpoint;

    result->step = JOB_STEP_INSTALL;
    if (!install_dependencies(&job, error))
        return false;

    result->step = JOB_STEP_PREPARE;
    if (!push_files(&job, error))
        return false;
    if (spec->service) {
        port_lock = service_reserve_port(session, spec->service->port, scope, error);
        if (!port_lock)
            return false;
    }
    if (!upload_inputs(&job, &cause))
        goto finish;
    if (spec->kind == JOB_NONE)
        goto finish;
    CheckpointKind checkpoint_kind = io->on_change ? CHECKPOINT_ALL_CHANGES : CHECKPOINT_DELETIONS;
    if (needs_checkpoint(&job) &&
        !workspace_begin_checkpoint(job.sandbox->workspace, checkpoint_kind, &checkpoint, scope,
                                    &cause))
        goto finish;

    result->step = JOB_STEP_START;
    Process *process = start_process(&job, &cause);
    if (!process)
        goto save;

    result->step = JOB_STEP_WAIT;
    bool has_outcome = wait_for_process(&job, process, &cause);
    records_free(process); /* kills the process, unless it is a service that listens */
    if (!has_outcome)
        goto save;

    result->step = JOB_STEP_COLLECT;
    collect_changes(&job, &checkpoint, &cause);

save:
    /* A save error replaces a collect error: it matters more, and is usually the reason for it. */
    if (!save_files(&job, &checkpoint, &save_error) && result->has_outcome) {
        g_clear_error(&cause);
        cause = g_steal_pointer(&save_error);
    }
finish:
    result->files_warning = workspace_take_warning(job.sandbox->workspace);
    prepare_next_job(&job);
    if (cause)
        return fail_with(error, &cause);
    return true;
}
