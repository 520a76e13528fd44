/* The commands that run a job: run, up, exec and shell. */
#include "cli/commands.h"

#include "cli/daemon/client_job.h"

#include <fcntl.h>
#include <unistd.h>

static SandboxSession *fiber_fn create_ephemeral_session(ClientConnection *client, GError **error)
{
    return sandbox_registry_create_ephemeral(client->manager->sandboxes, client->manager->local,
                                             invocation_get_option(&client->invocation, "image"),
                                             &client->progress, &client->scope, error);
}

/* A server or an interactive command has no time limit, unless a flag sets one. */
static int64_t get_default_timeout_ms(const ClientConnection *client, bool is_open_ended)
{
    bool has_flag = g_hash_table_contains(client->invocation.setting_flags, "script-timeout");
    return is_open_ended && !has_flag ? NO_TIMEOUT : client->run_timeout_ms;
}

static bool open_output_directory(ClientJob *job, GError **error)
{
    const char *option = invocation_get_option(&job->client->invocation, "out");
    if (!option)
        return true;
    g_autofree char *path = client_resolve_path(job->client, option);
    if (g_mkdir_with_parents(path, 0777) == 0 && access(path, W_OK) == 0)
        job->output_directory.root_fd = open(path, O_PATH | O_CLOEXEC);
    if (job->output_directory.root_fd < 0)
        return fail_errno(error, "--out: cannot write in %s", option);
    return true;
}

int fiber_fn handle_run_command(ClientConnection *client, GError **error)
{
    g_auto(ClientJob) job;
    if (!client_job_init(&job, client, error))
        return EXIT_SANDPIT_ERROR;
    if (job.spec.kind == JOB_NONE)
        return fail_command(error, ERROR_INVALID,
                            "%s has nothing to run; give it an index.js, or a package.json with "
                            "\"main\" or a \"start\" script. For other commands, use `sandpit up` "
                            "on it, then `sandpit exec`",
                            job.project.directory);
    int64_t default_timeout_ms = get_default_timeout_ms(client, job.ports->len > 0);
    if (!client_parse_timeout(client, default_timeout_ms, &job.spec.timeout_ms, error))
        return EXIT_SANDPIT_ERROR;
    if (!open_output_directory(&job, error))
        return EXIT_SANDPIT_ERROR;
    job.collects_changes = true;

    g_autoptr(SandboxSession) session = create_ephemeral_session(client, error);
    return session ? client_job_run(&job, session, error) : EXIT_SANDPIT_ERROR;
}

int fiber_fn handle_up_command(ClientConnection *client, GError **error)
{
    Manager *manager = client->manager;
    g_auto(ClientJob) job;
    if (!client_job_init(&job, client, error))
        return EXIT_SANDPIT_ERROR;
    bool has_script = job.spec.kind != JOB_NONE;
    if (client->env->len && !has_script)
        return fail_command(
            error, ERROR_INVALID,
            "--env is for a script, and there is none; for a command, use `sandpit exec --env`");
    if (!has_script && client->invocation.operands->len > (job.project.directory ? 1 : 0))
        return fail_command(error, ERROR_INVALID,
                            "the arguments are for a script, and there is none; for a command, use "
                            "`sandpit exec`");
    g_autofree char *description =
        job.spec.entry ? g_strconcat("node ", job.spec.entry, nullptr) : g_strdup("npm start");
    const ServiceSpec service = {.port = g_array_index(job.ports, uint16_t, 0),
                                 .description = description};
    job.spec.service = has_script ? &service : nullptr;
    job.spec.timeout_ms = client->run_timeout_ms;

    g_autoptr(SandboxSession) session = sandbox_registry_create(
        manager->sandboxes, manager->local, invocation_get_option(&client->invocation, "image"),
        invocation_get_option(&client->invocation, "name"), &client->progress, &client->scope,
        error);
    if (!session)
        return EXIT_SANDPIT_ERROR;
    if (job.project.directory && !has_script)
        client_print_notice(
            client, "the directory has nothing to run; `sandpit exec --port` starts a service");

    int status = client_job_run(&job, session, error);
    /* A service that has started keeps its sandbox, even if ./files could not be saved. */
    bool is_up = status == 0 || job.report.job.is_success;
    if (is_up && scope_check(&client->scope, nullptr)) {
        client_print_line(client, session->sandbox->id);
        return status;
    }
    /* Nobody knows the sandbox's id, so nobody else would stop it. */
    sandbox_registry_stop(manager->sandboxes, manager->local, session->sandbox->id, true, nullptr,
                          nullptr, nullptr);
    return EXIT_SANDPIT_ERROR;
}

int fiber_fn handle_exec_command(ClientConnection *client, GError **error)
{
    const char *const *operands = invocation_get_operands(&client->invocation, 0);
    bool uses_terminal = invocation_get_option(&client->invocation, "tty") != nullptr;
    bool is_service = invocation_get_option(&client->invocation, "port") != nullptr;
    if (uses_terminal && is_service)
        return fail_command(error, ERROR_INVALID,
                            "a service has no terminal; omit either --tty or --port");
    if (uses_terminal && !(client->flags & CLIENT_HAS_TERMINAL))
        return fail_command(error, ERROR_INVALID,
                            "--tty needs a terminal on stdin and stdout; omit it in a pipeline");

    g_auto(ClientJob) job;
    if (!client_job_init(&job, client, error))
        return EXIT_SANDPIT_ERROR;
    int64_t default_timeout_ms = get_default_timeout_ms(client, uses_terminal);
    if (!client_parse_timeout(client, default_timeout_ms, &job.spec.timeout_ms, error))
        return EXIT_SANDPIT_ERROR;
    g_autofree char *description = g_strjoinv(" ", (char **)operands + 1);
    const ServiceSpec service = {.port = g_array_index(job.ports, uint16_t, 0),
                                 .description = description};
    job.spec.kind = JOB_EXEC;
    job.spec.args = operands + 1;
    job.spec.terminal = uses_terminal ? &client->terminal_size : nullptr;
    job.spec.service = is_service ? &service : nullptr;

    g_autoptr(SandboxSession) session = client_acquire_session(client, operands[0], error);
    return session ? client_job_run(&job, session, error) : EXIT_SANDPIT_ERROR;
}

int fiber_fn handle_shell_command(ClientConnection *client, GError **error)
{
    static const char *const argv[] = {"sh", "-c",
                                       "command -v bash >/dev/null && exec bash; exec sh", nullptr};
    const char *id = *invocation_get_operands(&client->invocation, 0);
    if (id && invocation_get_option(&client->invocation, "image"))
        return fail_command(error, ERROR_INVALID,
                            "--image is for a fresh sandbox; omit either --image or the id");
    g_auto(ClientJob) job;
    if (!client_job_init(&job, client, error))
        return EXIT_SANDPIT_ERROR;
    job.spec.kind = JOB_EXEC;
    job.spec.args = argv;
    job.spec.terminal = client->flags & CLIENT_HAS_TERMINAL ? &client->terminal_size : nullptr;
    job.spec.timeout_ms = NO_TIMEOUT;

    g_autoptr(SandboxSession) session =
        id ? client_acquire_session(client, id, error) : create_ephemeral_session(client, error);
    return session ? client_job_run(&job, session, error) : EXIT_SANDPIT_ERROR;
}
