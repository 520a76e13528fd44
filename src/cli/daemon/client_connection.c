#include "cli/daemon/client_connection.h"

#include "base/units.h"
#include "cli/setting_flags.h"

#include <string.h>

constexpr int64_t PROGRESS_INTERVAL_MS = 80;

bool fiber_fn client_write(ClientConnection *client, uint8_t record_type, const char *bytes,
                           size_t length, GError **error)
{
    return records_send_bytes(client->records, record_type, bytes, length, &client->scope, error);
}

void fiber_fn client_print_line(ClientConnection *client, const char *line)
{
    g_autofree char *text = g_strconcat(line, "\n", nullptr);
    client_write(client, CLI_RECORD_STDOUT, text, strlen(text), nullptr);
}

void fiber_fn client_print_notice(ClientConnection *client, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    client_write(client, CLI_RECORD_NOTICE, text, strlen(text), nullptr);
}

void client_end_progress(ClientConnection *client)
{
    throttle_cancel(&client->progress_throttle);
}

static bool fiber_fn forward_output(ProcessOutput *output, uint8_t type, const char *bytes,
                                    size_t length, Scope *, GError **error)
{
    ClientConnection *client = container_of(output, ClientConnection, output);
    client_end_progress(client);
    if (type == RECORD_CONTROL)
        return true;
    return client_write(client, type == RECORD_STDOUT ? CLI_RECORD_STDOUT : CLI_RECORD_STDERR,
                        bytes, length, error);
}

static void fiber_fn send_progress(void *data)
{
    ClientConnection *client = data;
    client_write(client, CLI_RECORD_PROGRESS, (const char *)&client->latest_progress,
                 sizeof client->latest_progress, nullptr);
}

static void record_progress(Progress *progress, const char *label, uint64_t done, uint64_t total)
{
    ClientConnection *client = container_of(progress, ClientConnection, progress);
    client->latest_progress = (ProgressRecord){.done = done, .total = total};
    g_strlcpy(client->latest_progress.label, label, sizeof client->latest_progress.label);
    if (client->flags & CLIENT_STDERR_IS_TTY)
        throttle_trigger(&client->progress_throttle);
}

static bool fiber_fn receive_request(ClientConnection *client, GError **error)
{
    g_autoptr(GString) source = g_string_new(nullptr);
    for (const Frame *record; (record = records_receive(client->records, &client->scope, error));) {
        switch (record->type) {
        case CLI_RECORD_ARGUMENT:
            g_ptr_array_add(client->argv, g_strndup(record->payload, record->length));
            break;
        case CLI_RECORD_VARIABLE:
            g_ptr_array_add(client->env, g_strndup(record->payload, record->length));
            break;
        case CLI_RECORD_SOURCE:
            g_string_append_len(source, record->payload, record->length);
            break;
        case CLI_RECORD_TIMEOUT:
            frame_read_struct(record, &client->run_timeout_ms, sizeof client->run_timeout_ms);
            break;
        case CLI_RECORD_RESIZE:
            frame_read_struct(record, &client->terminal_size, sizeof client->terminal_size);
            break;
        default: /* CLI_RECORD_START */
            client->cwd = g_strndup(record->payload, record->length);
            client->flags = record->number;
            client->source = client->flags & CLIENT_HAS_SOURCE ? g_steal_pointer(&source) : nullptr;
            return true;
        }
    }
    return false;
}

bool fiber_fn client_init(ClientConnection *client, Stream *stream, GError **error)
{
    client->records = records_new(stream);
    client->argv = g_ptr_array_new_null_terminated(8, g_free, true);
    client->env = g_ptr_array_new_null_terminated(1, g_free, true);
    client->progress.report = record_progress;
    client->output.write = forward_output;
    throttle_init(&client->progress_throttle, &client->scope, PROGRESS_INTERVAL_MS, send_progress,
                  client);
    if (!receive_request(client, error))
        return false;
    if (client->argv->len == 0 || !g_path_is_absolute(client->cwd))
        return fail(error, ERROR_INVALID,
                    "the request has no command, or its working directory is not absolute");
    return invocation_parse(&client->invocation, (char **)client->argv->pdata, error);
}

void fiber_fn client_clear(ClientConnection *client)
{
    throttle_clear(&client->progress_throttle);
    invocation_clear(&client->invocation);
    if (client->source)
        g_string_free(client->source, true);
    g_free(client->cwd);
    g_ptr_array_unref(client->env);
    g_ptr_array_unref(client->argv);
    records_free(client->records);
}

char *client_resolve_path(const ClientConnection *client, const char *path)
{
    return g_path_is_absolute(path) ? g_strdup(path) : g_build_filename(client->cwd, path, nullptr);
}

bool client_parse_timeout(const ClientConnection *client, int64_t default_ms, int64_t *timeout_ms,
                          GError **error)
{
    const char *text = invocation_get_option(&client->invocation, "timeout");
    *timeout_ms = default_ms;
    if (text && !units_parse_duration(text, 1000, timeout_ms))
        return fail(error, ERROR_INVALID,
                    "--timeout must be a time such as 500ms, 1s or 2m, not \"%s\"", text);
    if (*timeout_ms == 0)
        *timeout_ms = NO_TIMEOUT;
    return true;
}

SandboxSession *fiber_fn client_acquire_session(ClientConnection *client, const char *id_or_name,
                                                GError **error)
{
    g_autoptr(SandboxSession) session = sandbox_registry_acquire(
        client->manager->sandboxes, client->manager->local, id_or_name, &client->scope, error);
    client->is_sandbox_unknown = error_is(*error, ERROR_NOT_FOUND);
    if (!session)
        return nullptr;
    if (!sandbox_is_named(session->sandbox) &&
        !invocation_check_flags_for_unnamed(&client->invocation, error))
        return nullptr;
    return g_steal_pointer(&session);
}

bool fiber_fn client_request_stdin(ClientConnection *client, StdinPurpose purpose, GError **error)
{
    return records_send(client->records, CLI_RECORD_REQUEST_STDIN, purpose, nullptr, 0,
                        &client->scope, error);
}
