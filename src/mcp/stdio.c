#include "mcp/stdio.h"

#include "io/fd.h"
#include "io/thread_pool.h"
#include "mcp/session.h"

#include <unistd.h>

/* How long requests may run after EOF, so that `echo REQUEST | sandpit mcp` gets a response. */
constexpr int64_t EOF_GRACE_MS = 500;

typedef struct {
    McpSession session;
    Stream *output;
    Semaphore write_lock;
    Scope scope; /* cancelled when a write fails */
} StdioTransport;

static void fiber_fn send_line(McpSession *session, const json_t *message)
{
    StdioTransport *self = container_of(session, StdioTransport, session);
    g_autoptr(GString) line = g_string_new(nullptr);
    thread_pool_append_json(line, message);
    g_string_append_c(line, '\n');
    g_autoptr(SemaphoreGuard) lock = semaphore_acquire(&self->write_lock, &self->scope, nullptr);
    if (!lock)
        return;
    if (!stream_write(self->output, line->str, line->len, &self->scope, nullptr))
        scope_cancel(&self->scope);
}

static void fiber_fn read_lines(StdioTransport *self)
{
    g_autoptr(Stream) input = fd_stream_new(STDIN_FILENO);
    g_auto(LineReader) reader = {.stream = input, .max_bytes = MCP_MAX_MESSAGE_BYTES};
    for (;;) {
        g_autoptr(GError) error = nullptr;
        g_autoptr(GString) line = line_reader_read_line(&reader, &self->scope, &error);
        if (error_is(error, ERROR_LIMIT)) {
            g_autoptr(json_t) response =
                jsonrpc_make_error(nullptr, RPC_INVALID_REQUEST, MCP_MESSAGE_TOO_LARGE, nullptr);
            send_line(&self->session, response);
        } else if (!line) {
            return;
        } else if (line->len) {
            mcp_session_receive_text(&self->session, g_steal_pointer(&line));
        }
        fiber_maybe_yield();
    }
}

void fiber_fn mcp_serve_stdio(Manager *manager, Scope *scope)
{
    g_autoptr(Stream) output = fd_stream_new(STDOUT_FILENO);
    StdioTransport self = {
        .session = {.send = send_line, .manager = manager, .principal = manager->local},
        .output = output,
    };
    scope_init(&self.scope, scope, NO_TIMEOUT);
    mcp_session_init(&self.session, &self.scope);
    read_lines(&self);

    Scope grace_period;
    scope_init(&grace_period, &self.scope, EOF_GRACE_MS);
    fiber_group_wait_in_scope(&self.session.fibers, &grace_period);
    scope_clear(&grace_period);
    scope_cancel(&self.scope);
    mcp_session_clear(&self.session);
    scope_clear(&self.scope);
}
