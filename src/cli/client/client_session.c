#include "cli/client/client_session.h"

#include "cli/args.h"
#include "cli/client/client_stdio.h"
#include "cli/daemon_protocol.h"
#include "cli/daemon_socket.h"
#include "cli/display.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

/* How long a script may handle a signal before the client exits, which kills the script. */
constexpr int64_t SIGNAL_GRACE_MS = 2000;

typedef struct {
    RecordStream *records;
    FiberGroup fibers;
    bool has_process, is_on_terminal;
    int forwarded_signal; /* or 0 */
} ClientSession;

static bool fiber_fn send_terminal_size(RecordStream *records, Scope *scope, GError **error)
{
    const TerminalSize size = terminal_get_size();
    return records_send(records, CLI_RECORD_RESIZE, 0, &size, sizeof size, scope, error);
}

static bool fiber_fn send_request(RecordStream *records, const CommandRequest *request,
                                  GError **error)
{
    g_autofree char *cwd = g_get_current_dir();
    uint32_t flags = (request->source ? CLIENT_HAS_SOURCE : 0) |
                     (isatty(STDIN_FILENO) && isatty(STDOUT_FILENO) ? CLIENT_HAS_TERMINAL : 0) |
                     (isatty(STDERR_FILENO) ? CLIENT_STDERR_IS_TTY : 0) |
                     (isatty(STDIN_FILENO) && isatty(STDERR_FILENO) ? CLIENT_IS_INTERACTIVE : 0);
    const GString *source = request->source;
    if (!records_send_strings(records, CLI_RECORD_ARGUMENT, request->argv, nullptr, error))
        return false;
    if (!records_send_strings(records, CLI_RECORD_VARIABLE, request->env, nullptr, error))
        return false;
    if (source &&
        !records_send_bytes(records, CLI_RECORD_SOURCE, source->str, source->len, nullptr, error))
        return false;
    if (!records_send(records, CLI_RECORD_TIMEOUT, 0, &request->timeout_ms,
                      sizeof request->timeout_ms, nullptr, error))
        return false;
    if (!send_terminal_size(records, nullptr, error))
        return false;
    return records_send(records, CLI_RECORD_START, flags, cwd, strlen(cwd), nullptr, error);
}

static void fiber_fn forward_stdin(void *data)
{
    ClientSession *session = data;
    Scope *scope = &session->fibers.scope;
    for (;; fiber_maybe_yield()) {
        g_autoptr(GBytes) chunk = stdin_read(scope);
        size_t length = 0;
        const void *bytes = chunk ? g_bytes_get_data(chunk, &length) : nullptr;
        if (!records_send(session->records, CLI_RECORD_STDIN, 0, bytes, length, scope, nullptr))
            return;
        if (!chunk)
            return;
    }
}

/* Sends SIGSTOP: the script's process group has no terminal, and would ignore SIGTSTP. */
static void fiber_fn suspend_client_and_script(ClientSession *session)
{
    display_clear_progress();
    mux_stream_send_signal(session->records->stream, SIGSTOP);
    fiber_yield(); /* lets the channel's writer send the frame */
    suspend_client_if_requested();
    mux_stream_send_signal(session->records->stream, SIGCONT);
}

/* Handles SIGTSTP and SIGWINCH meanwhile. Returns 0 if `scope` ends. */
static int fiber_fn wait_for_termination_signal(ClientSession *session, Scope *scope)
{
    for (;;) {
        int signal = signals_wait(scope);
        if (signal == SIGTSTP)
            suspend_client_and_script(session);
        else if (signal != SIGWINCH)
            return signal;
        else if (session->is_on_terminal)
            send_terminal_size(session->records, scope, nullptr);
    }
}

static void fiber_fn forward_signals(void *data)
{
    ClientSession *session = data;
    Scope *scope = &session->fibers.scope;
    int signal = wait_for_termination_signal(session, scope);
    if (!signal)
        return;
    display_clear_progress();
    if (!session->has_process || session->is_on_terminal)
        exit_with_signal(signal);

    session->forwarded_signal = signal;
    mux_stream_send_signal(session->records->stream, signal);
    g_auto(Scope) grace = {};
    scope_init(&grace, scope, SIGNAL_GRACE_MS);
    wait_for_termination_signal(session, &grace);
    if (scope_check(scope, nullptr))
        exit_with_signal(signal);
}

static void start_input(ClientSession *session, StdinPurpose purpose)
{
    session->has_process = purpose != STDIN_FOR_PROMPT;
    session->is_on_terminal = purpose == STDIN_FOR_TERMINAL;
    if (session->is_on_terminal)
        terminal_make_raw();
    fiber_group_spawn(&session->fibers, forward_stdin, session);
}

static void show_progress(const Frame *record)
{
    ProgressRecord progress;
    if (frame_read_struct(record, &progress, sizeof progress))
        progress_report(&display_progress, progress.label, progress.done, progress.total);
}

/* Returns the record that ends the command. */
static const Frame *fiber_fn receive_output(ClientSession *session, GString *capture,
                                            GError **error)
{
    for (const Frame *record; (record = records_receive(session->records, nullptr, error));) {
        if (record->type == CLI_RECORD_PROGRESS) {
            show_progress(record);
            continue;
        }
        display_clear_progress();
        if (record->type == CLI_RECORD_REQUEST_STDIN) {
            start_input(session, record->number);
        } else if (record->type == CLI_RECORD_STDOUT && capture) {
            g_string_append_len(capture, record->payload, record->length);
        } else if (record->type == CLI_RECORD_STDOUT || record->type == CLI_RECORD_STDERR) {
            if (!stdio_write(record->type == CLI_RECORD_STDOUT ? STDOUT_FILENO : STDERR_FILENO,
                             record->payload, record->length, error))
                break;
        } else if (record->type == CLI_RECORD_NOTICE) {
            g_autofree char *text = g_strndup(record->payload, record->length);
            terminal_restore(true); /* in raw mode, a notice always means an abnormal end */
            display_print_notice(text);
        } else {
            return record;
        }
    }
    return nullptr;
}

int fiber_fn client_session_run(Stream *connection, const CommandRequest *request, GError **error)
{
    static const ChannelHandlers no_handlers;
    signals_install_handlers();
    g_autofree char *log_path = daemon_get_log_path();
    g_autofree char *close_reason = g_strconcat(
        "lost the connection to the manager; try again, or see the log ", log_path, nullptr);
    g_autoptr(Channel) channel = channel_new(connection, 1, close_reason, &no_handlers, nullptr);
    g_autoptr(RecordStream) records =
        records_new(channel_open_stream(channel, (StreamOpenParams){.kind = STREAM_REQUESTS}));
    ClientSession session = {.records = records};
    fiber_group_init(&session.fibers, nullptr);
    fiber_group_spawn(&session.fibers, forward_signals, &session);

    const Frame *end = send_request(records, request, error)
                           ? receive_output(&session, request->capture, error)
                           : nullptr;
    int status = end && end->type == CLI_RECORD_EXIT ? (int)end->number : EXIT_SANDPIT_ERROR;
    if (end && end->type == CLI_RECORD_SANDBOX_NOT_FOUND)
        error_set(error, ERROR_NOT_FOUND, "%.*s", (int)end->length, end->payload);
    display_clear_progress();
    terminal_restore(!end || status == 128 + SIGKILL);
    while (request->waits_for_daemon_exit && channel_is_open(channel))
        scope_sleep(nullptr, 2, nullptr);
    fiber_group_clear(&session.fibers);

    if (session.forwarded_signal && status == 128 + session.forwarded_signal)
        exit_with_signal(session.forwarded_signal);
    return status;
}
