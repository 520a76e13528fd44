/* The commands that inspect and remove sandboxes: logs, ls and stop. */
#include "cli/commands.h"

#include "cli/daemon/client_connection.h"
#include "run/services.h"

constexpr int64_t FOLLOW_INTERVAL_MS = 100;

/* Enough for a complete log, and a bound for one that grows as fast as it is read. */
constexpr int MAX_READS_PER_POLL = 16;

/* The position up to which one service's log has been printed. */
typedef struct {
    ClientConnection *client;
    uint16_t port;
    uint64_t offset;
    bool has_more, is_running;
} LogTail;

static bool fiber_fn add_log_tail(void *data, const ServiceStatus *status, const char *, size_t,
                                  GError **)
{
    GArray *tails = data;
    for (guint i = 0; i < tails->len; i++) {
        if (g_array_index(tails, LogTail, i).port == status->port)
            return true;
    }
    g_array_append_vals(tails, &(LogTail){.port = status->port}, 1);
    return true;
}

static bool fiber_fn print_log(void *data, const ServiceStatus *status, const char *log,
                               size_t length, GError **error)
{
    LogTail *tail = data;
    tail->offset = status->log_offset + length;
    tail->has_more = length && tail->offset < status->log_bytes;
    tail->is_running = status->running;
    return client_write(tail->client, CLI_RECORD_STDOUT, log, length, error);
}

/* Sets `*is_running` if any service is still running. */
static bool fiber_fn print_new_logs(ClientConnection *client, Sandbox *sandbox, GArray *tails,
                                    bool *is_running, GError **error)
{
    *is_running = false;
    const ServiceQuery all = {.port = ANY_SERVICE_PORT};
    if (!services_query(sandbox, all, add_log_tail, tails, &client->scope, error))
        return false;
    for (guint i = 0; i < tails->len; i++) {
        LogTail *tail = &g_array_index(tails, LogTail, i);
        *tail = (LogTail){
            .client = client, .port = tail->port, .offset = tail->offset, .has_more = true};
        for (int read_count = 0; tail->has_more && read_count < MAX_READS_PER_POLL; read_count++) {
            const ServiceQuery query = {
                .port = tail->port, .log_offset = tail->offset, .max_log_bytes = UINT64_MAX};
            if (!services_query(sandbox, query, print_log, tail, &client->scope, error))
                return false;
        }
        *is_running = *is_running || tail->is_running;
    }
    return true;
}

int fiber_fn handle_logs_command(ClientConnection *client, GError **error)
{
    const char *id = *invocation_get_operands(&client->invocation, 0);
    g_autoptr(SandboxSession) session = client_acquire_session(client, id, error);
    if (!session)
        return EXIT_SANDPIT_ERROR;
    bool follows = invocation_get_option(&client->invocation, "follow") != nullptr;
    g_autoptr(GArray) tails = g_array_new(false, false, sizeof(LogTail));
    for (bool is_running; print_new_logs(client, session->sandbox, tails, &is_running, error);) {
        if (!follows || !is_running)
            break;
        if (!scope_sleep(&client->scope, FOLLOW_INTERVAL_MS, error))
            break;
    }
    /* --follow waits for the services to end, so the end of their sandbox is not an error. */
    if (*error && follows && tails->len && !sandbox_is_open(session->sandbox)) {
        client_print_notice(client, "%s", (*error)->message);
        g_clear_error(error);
    }
    if (*error)
        return EXIT_SANDPIT_ERROR;
    if (tails->len == 0)
        client_print_notice(client, "sandbox %s has no service; `sandpit exec --port` starts one",
                            id);
    return 0;
}

/* Prints JSON, which broadcast_ls_command() merges with that of the other daemons. */
int fiber_fn handle_ls_command(ClientConnection *client, GError **error)
{
    g_autoptr(json_t) sandboxes = services_list_sandboxes(
        client->manager->sandboxes, client->manager->local, nullptr, &client->scope, error);
    if (!sandboxes)
        return EXIT_SANDPIT_ERROR;
    g_autofree char *text = json_print(sandboxes);
    client_print_line(client, text);
    return 0;
}

int fiber_fn handle_stop_command(ClientConnection *client, GError **error)
{
    const char *id = *invocation_get_operands(&client->invocation, 0);
    bool is_forced = invocation_get_option(&client->invocation, "force") != nullptr;
    g_autofree char *notice = nullptr;
    if (!sandbox_registry_stop(client->manager->sandboxes, client->manager->local, id, is_forced,
                               &notice, &client->scope, error)) {
        client->is_sandbox_unknown = error_is(*error, ERROR_NOT_FOUND);
        return EXIT_SANDPIT_ERROR;
    }
    if (notice)
        client_print_notice(client, "%s", notice);
    client_print_line(client, id);
    return 0;
}
