/* The per-user daemon (`sandpit manager`). Its stdin is its listening socket (daemon_socket.h). */
#include "cli/commands.h"

#include "base/units.h"
#include "cli/daemon/client_connection.h"
#include "cli/daemon_socket.h"
#include "cli/foreground_manager.h"
#include "io/socket.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

constexpr size_t MAX_LOG_BYTES = MiB;
constexpr int64_t MAX_IDLE_MS = 15 * 60 * INT64_C(1000);
constexpr int64_t SHUTDOWN_GRACE_MS = 100;

typedef struct {
    Manager *manager;
    Scope scope; /* cancelled by a signal or by `sandpit shutdown` */
    FiberGroup connections;
    int64_t last_active_ms;
} Daemon;

typedef struct {
    ClientConnection client;
    Daemon *daemon;
    Stream *socket;
    Stream *stream;
    WaitQueue stream_opened;
} DaemonConnection;

static void on_stream(void *data, Stream *stream, StreamOpenParams)
{
    DaemonConnection *connection = data;
    if (connection->stream)
        stream_free(stream);
    else
        connection->stream = stream;
    waitq_wake(&connection->stream_opened);
}

static void on_frame(void *data, const Frame *frame)
{
    const ClientConnection *client = &((DaemonConnection *)data)->client;
    uint32_t signal;
    if (frame->type == FRAME_SIGNAL && client->process &&
        frame_read_struct(frame, &signal, sizeof signal))
        process_send_signal(client->process, (int)signal);
}

static void on_close(void *data)
{
    scope_cancel(&((DaemonConnection *)data)->client.scope);
}

int fiber_fn handle_shutdown_command(ClientConnection *client, GError **)
{
    client->is_shutdown_requested = true;
    return 0;
}

static void fiber_fn execute_command(DaemonConnection *connection, Channel *channel)
{
    ClientConnection *client = &connection->client;
    g_autoptr(GError) error = nullptr;
    int status = EXIT_SANDPIT_ERROR;
    if (client_init(client, connection->stream, &error) &&
        client->invocation.command->run_in_daemon)
        status = client->invocation.command->run_in_daemon(client, &error);
    client_end_progress(client);

    if (client->is_sandbox_unknown) {
        g_autofree char *message = g_strconcat(
            error->message, ". `sandpit ls` lists sandboxes, and `sandpit up` starts one", nullptr);
        client_write(client, CLI_RECORD_SANDBOX_NOT_FOUND, message, strlen(message), nullptr);
    } else {
        if (error)
            client_print_notice(client, "%s", error->message);
        records_send(client->records, CLI_RECORD_EXIT,
                     (uint32_t)(error ? EXIT_SANDPIT_ERROR : status), nullptr, 0, &client->scope,
                     nullptr);
    }
    /* The client may still be writing buffered output. It disconnects once it has finished. */
    if (client->is_shutdown_requested)
        channel_flush(channel, &client->scope, nullptr);
    else
        scope_sleep(&client->scope, NO_TIMEOUT, nullptr);
    client_clear(client);
}

static void fiber_fn serve_connection(void *data)
{
    static const ChannelHandlers handlers = {
        .on_stream = on_stream, .on_frame = on_frame, .on_close = on_close};
    g_autofree DaemonConnection *connection = data;
    Daemon *daemon = connection->daemon;
    ClientConnection *client = &connection->client;
    client->manager = daemon->manager;
    scope_init(&client->scope, &daemon->connections.scope, NO_TIMEOUT);
    int duplicate_fd = fcntl(fd_stream_get_fd(connection->socket), F_DUPFD_CLOEXEC, 0);
    g_autoptr(Channel) channel =
        channel_new(connection->socket, 2, "the client disconnected", &handlers, connection);

    while (!connection->stream && waitq_wait(&connection->stream_opened, &client->scope, nullptr))
        continue;
    if (connection->stream)
        execute_command(connection, channel);
    scope_clear(&client->scope);
    daemon->last_active_ms = get_time_ms();

    /* For `sandpit shutdown`, `duplicate_fd` stays open: its closing signals our exit. */
    if (client->is_shutdown_requested)
        scope_cancel(&daemon->scope);
    else
        close(duplicate_fd);
}

/* Returns when no client has connected for `idle_timeout_ms`, or `daemon->scope` is cancelled. */
static void fiber_fn accept_clients(Daemon *daemon, Stream *listener, int64_t idle_timeout_ms)
{
    for (;;) {
        g_auto(Scope) timeout_scope = {};
        scope_init(&timeout_scope, &daemon->scope, idle_timeout_ms);
        Stream *socket = socket_accept(listener, &timeout_scope, nullptr);
        if (!socket)
            return;
        const DaemonConnection connection = {.daemon = daemon, .socket = socket};
        fiber_group_spawn(&daemon->connections, serve_connection,
                          g_memdup2(&connection, sizeof connection));
    }
}

static bool is_idle(const Daemon *daemon, int64_t max_idle_ms)
{
    return !daemon->connections.running_count &&
           !sandbox_registry_is_needed(daemon->manager->sandboxes) &&
           get_time_ms() - daemon->last_active_ms >= max_idle_ms;
}

static int fiber_fn serve_clients(Manager *manager, const Invocation *invocation, Scope *scope,
                                  GError **error)
{
    if (chdir("/") != 0) {
        error_set_errno(error, "cannot change the working directory to /");
        return EXIT_SANDPIT_ERROR;
    }
    g_autoptr(Stream) listener = fd_stream_new(STDIN_FILENO);
    Daemon daemon = {.manager = manager, .last_active_ms = get_time_ms()};
    scope_init(&daemon.scope, scope, NO_TIMEOUT);
    fiber_group_init(&daemon.connections, &daemon.scope);
    manager_warm_up(manager, manager->local);

    int64_t max_idle_ms = MIN(MAX_IDLE_MS, manager->settings->idle_timeout_ms);
    while (scope_check(&daemon.scope, nullptr) && !is_idle(&daemon, max_idle_ms))
        accept_clients(&daemon, listener, max_idle_ms / 8 + 1);

    /* A client may connect just before the socket is unlinked, and must still be served. */
    daemon_unlink_socket(*invocation_get_operands(invocation, 0));
    do
        accept_clients(&daemon, listener, SHUTDOWN_GRACE_MS);
    while (scope_check(&daemon.scope, nullptr) && !is_idle(&daemon, 0));

    fiber_group_clear(&daemon.connections);
    scope_clear(&daemon.scope);
    return 0;
}

int fiber_fn handle_manager_command(const Invocation *invocation, GError **error)
{
    int is_listening = false;
    getsockopt(STDIN_FILENO, SOL_SOCKET, SO_ACCEPTCONN, &is_listening,
               &(socklen_t){sizeof is_listening});
    if (!is_listening)
        return fail_command(
            error, ERROR_INVALID,
            "do not run `sandpit manager` directly: the first command starts it automatically");
    set_warning_log_limit(MAX_LOG_BYTES);
    return foreground_manager_run(invocation, serve_clients, error);
}
