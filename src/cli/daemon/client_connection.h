/* The daemon's side of one client's command (cli/daemon_protocol.h). */
#pragma once

#include "cli/args.h"
#include "cli/daemon_protocol.h"
#include "manager/manager.h"
#include "rpc/throttle.h"

struct ClientConnection {
    Manager *manager;
    Scope scope; /* cancelled when the client disconnects */
    RecordStream *records;

    /* The request. */
    GPtrArray *argv, *env; /* null-terminated */
    Invocation invocation;
    GString *source; /* the script, or nullptr */
    char *cwd;
    uint32_t flags; /* CLIENT_ flags */
    TerminalSize terminal_size;
    int64_t run_timeout_ms; /* the client's setting, which may be newer than the daemon's */

    ProcessOutput output; /* writes to the client's stdout and stderr */
    Progress progress;    /* draws the client's progress bar */
    ProgressRecord latest_progress;
    Throttle progress_throttle;
    Process *process; /* receives the client's signals; or nullptr */
    bool is_sandbox_unknown;
    bool is_shutdown_requested;
};

/* Takes ownership of `stream`, and reads the request from it. `client` must always be cleared. */
bool fiber_fn client_init(ClientConnection *client, Stream *stream, GError **error);
void fiber_fn client_clear(ClientConnection *client);

bool fiber_fn client_write(ClientConnection *client, uint8_t record_type, const char *bytes,
                           size_t length, GError **error);
void fiber_fn client_print_line(ClientConnection *client, const char *line);
void fiber_fn client_print_notice(ClientConnection *client, const char *format, ...)
    G_GNUC_PRINTF(2, 3);

/* Stops drawing the progress bar, which would erase a prompt or an unfinished line of output. */
void client_end_progress(ClientConnection *client);

/* Resolves `path` against the client's working directory. */
char *client_resolve_path(const ClientConnection *client, const char *path);

/* Sets `*timeout_ms` from --timeout, or to `default_ms` if that flag is absent. */
bool client_parse_timeout(const ClientConnection *client, int64_t default_ms, int64_t *timeout_ms,
                          GError **error);

/* If this daemon has no such sandbox, the client repeats the command with its other daemons. */
SandboxSession *fiber_fn client_acquire_session(ClientConnection *client, const char *id_or_name,
                                                GError **error);

/* The client's stdin then arrives as CLI_RECORD_STDIN records. */
bool fiber_fn client_request_stdin(ClientConnection *client, StdinPurpose purpose, GError **error);
