/*
 * The stdio transport: a child process that exchanges one JSON-RPC message per line.
 *
 * Background fibers do all reading and writing, so a cancelled caller never leaves a partial line,
 * and the server never blocks on a full stderr pipe.
 */
#include "codemode/upstream/mcp_client.h"

#include "base/truncated_buffer.h"
#include "base/units.h"
#include "io/child.h"
#include "io/thread_pool.h"

#include <string.h>

constexpr size_t MAX_SEND_BUFFER_BYTES = 2 * MCP_CLIENT_MAX_MESSAGE_BYTES;
constexpr size_t MAX_STDERR_BYTES = KiB;

/* The wait for exit after EOF, and again after SIGTERM. MCP clients give Sandpit 2 s to exit. */
constexpr int EXIT_GRACE_MS = 500;

typedef struct {
    GList link;
    json_int_t id;
    bool awaits_reply;            /* false for a subscription */
    bool may_own_malformed_reply; /* was pending when a malformed reply arrived */
    json_t *response;
    GError *error;
    WaitQueue completed;
} PendingRequest;

typedef struct {
    McpClient base;
    Child *child;
    GString *send_buffer;
    WaitQueue send_buffer_changed;
    bool is_closing;
    GQueue pending;
    unsigned malformed_count; /* malformed replies not yet attributed to a request */
    TruncatedBuffer stderr_tail;
} McpStdioClient;

static void complete_request(McpStdioClient *self, PendingRequest *pending)
{
    g_queue_unlink(&self->pending, &pending->link);
    waitq_wake(&pending->completed);
}

/*
 * A malformed reply has no usable id. Once no more candidate requests remain than there are
 * malformed replies, those requests must own them, so they fail without waiting for their timeout.
 */
static void fail_unmatched_requests(McpStdioClient *self)
{
    unsigned candidate_count = 0;
    for (GList *link = self->pending.head; link; link = link->next)
        candidate_count += ((PendingRequest *)link->data)->may_own_malformed_reply;
    if (candidate_count > self->malformed_count)
        return;

    self->malformed_count = 0;
    for (GList *link = self->pending.head; link;) {
        PendingRequest *pending = link->data;
        link = link->next;
        if (pending->may_own_malformed_reply) {
            error_set(&pending->error, ERROR_FAILED, "the response is not JSON, or exceeds %zu MiB",
                      MCP_CLIENT_MAX_MESSAGE_BYTES / MiB);
            complete_request(self, pending);
        }
    }
}

static void record_malformed_reply(McpStdioClient *self)
{
    for (GList *link = self->pending.head; link; link = link->next) {
        PendingRequest *pending = link->data;
        pending->may_own_malformed_reply = pending->awaits_reply;
    }
    self->malformed_count++;
}

static void dispatch_message(McpStdioClient *self, json_t *message)
{
    if (mcp_client_handle_message(&self->base, message))
        return;
    json_int_t id = json_integer_value(json_object_get(message, "id"));
    for (GList *link = self->pending.head; link; link = link->next) {
        PendingRequest *pending = link->data;
        if (pending->id == id) {
            pending->response = json_incref(message);
            complete_request(self, pending);
            return;
        }
    }
}

static void fiber_fn handle_line(McpStdioClient *self, const GString *line)
{
    /*
     * Many servers print log lines to stdout, so only a line that resembles JSON-RPC is an error.
     */
    g_autoptr(json_t) message = thread_pool_parse_exact_json(line->str, line->len, nullptr);
    if (!message && line->str[0] == '{' && strstr(line->str, "\"jsonrpc\""))
        record_malformed_reply(self);

    if (json_is_object(message))
        dispatch_message(self, message);
    for (size_t i = 0; i < json_array_size(message); i++)
        dispatch_message(self, json_array_get(message, i));
}

static bool fiber_fn wait_for_exit(McpStdioClient *self)
{
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, nullptr, EXIT_GRACE_MS);
    return child_wait(self->child, &timeout_scope, nullptr);
}

static void fiber_fn handle_disconnect(McpStdioClient *self)
{
    self->base.is_disconnected = true;
    g_autofree char *exit_description =
        wait_for_exit(self)
            ? g_strdup_printf("the process exited with status %d", self->child->exit_code)
            : g_strdup("the process closed its stdout");

    /* The server's stderr may contain secrets, so it is logged and never shown to a script. */
    if (!self->is_closing && self->stderr_tail.total_bytes) {
        g_autoptr(GString) stderr_text = g_string_new(nullptr);
        truncated_buffer_format(&self->stderr_tail, nullptr, stderr_text);
        log_warning("server \"%s\": %s; stderr:\n%s", self->base.spec->name, exit_description,
                    g_strchomp(stderr_text->str));
    }
    while (self->pending.head) {
        PendingRequest *pending = self->pending.head->data;
        error_set(&pending->error, ERROR_LOST, "%s", exit_description);
        complete_request(self, pending);
    }
}

static void fiber_fn read_messages(void *data)
{
    McpStdioClient *self = data;
    g_auto(LineReader) reader = {.stream = self->child->out,
                                 .max_bytes = MCP_CLIENT_MAX_MESSAGE_BYTES};

    for (;; fiber_maybe_yield()) {
        g_autoptr(GError) cause = nullptr;
        g_autoptr(GString) line = line_reader_read_line(&reader, &self->base.fibers.scope, &cause);
        if (line)
            handle_line(self, line);
        else if (error_is(cause, ERROR_LIMIT))
            record_malformed_reply(self);
        else
            break;
        if (self->malformed_count)
            fail_unmatched_requests(self);
    }
    handle_disconnect(self);
}

static void fiber_fn write_messages(void *data)
{
    McpStdioClient *self = data;
    Scope *scope = &self->base.fibers.scope;

    for (bool is_open = true; is_open && (self->send_buffer->len || !self->is_closing);) {
        if (!self->send_buffer->len) {
            is_open = waitq_wait(&self->send_buffer_changed, scope, nullptr);
            continue;
        }
        g_autoptr(GString) batch = self->send_buffer;
        self->send_buffer = g_string_new(nullptr);
        is_open = stream_write(self->child->in, batch->str, batch->len, scope, nullptr);
    }
    self->base.is_disconnected = true;
    g_clear_pointer(&self->child->in, stream_free);
}

static void fiber_fn drain_stderr(void *data)
{
    McpStdioClient *self = data;
    char chunk[16 * KiB];
    ssize_t count;
    while ((count = stream_read(self->child->err, chunk, sizeof chunk, &self->base.fibers.scope,
                                nullptr)) > 0)
        truncated_buffer_append(&self->stderr_tail, chunk, (size_t)count);
}

static bool fiber_fn send_message(McpClient *client, json_t *message, Scope *scope, GError **error)
{
    McpStdioClient *self = (McpStdioClient *)client;
    if (!scope_check(scope, error))
        return false;
    if (!self->child->in || self->child->has_exited)
        return fail(error, ERROR_CONFLICT, "the process has exited");
    if (self->send_buffer->len > MAX_SEND_BUFFER_BYTES)
        return fail(error, ERROR_LIMIT, "the process has stopped reading its stdin");

    json_append(self->send_buffer, message);
    g_string_append_c(self->send_buffer, '\n');
    waitq_wake(&self->send_buffer_changed);
    return true;
}

static json_t *fiber_fn exchange_request(McpClient *client, json_t *request, json_t *, Scope *scope,
                                         GError **error)
{
    McpStdioClient *self = (McpStdioClient *)client;
    client->is_disconnected |= self->child->has_exited;
    if (client->is_disconnected)
        return fail_null(error, ERROR_CONFLICT, "the process has exited");
    if (!send_message(client, request, scope, error))
        return nullptr;

    PendingRequest pending = {
        .link.data = &pending,
        .id = json_integer_value(json_object_get(request, "id")),
        .awaits_reply = scope->deadline_ms != NO_TIMEOUT,
    };
    g_queue_push_tail_link(&self->pending, &pending.link);

    g_autoptr(GError) cause = nullptr;
    while (!pending.response && !pending.error && !cause)
        waitq_wait(&pending.completed, scope, &cause);
    if (pending.response)
        return pending.response;

    if (!pending.error) {
        self->malformed_count -= pending.may_own_malformed_reply && self->malformed_count;
        g_queue_unlink(&self->pending, &pending.link);
    }
    return fail_with_null(error, pending.error ? &pending.error : &cause);
}

static void fiber_fn close_client(McpClient *client)
{
    McpStdioClient *self = (McpStdioClient *)client;
    self->is_closing = true;
    waitq_wake(&self->send_buffer_changed);
    if (!wait_for_exit(self)) {
        child_send_signal(self->child, SIGTERM);
        if (!wait_for_exit(self))
            child_send_signal(self->child, SIGKILL);
    }

    fiber_group_clear(&client->fibers);
    child_free(self->child);
    g_string_free(self->send_buffer, true);
    truncated_buffer_clear(&self->stderr_tail);
    g_free(self);
}

McpClient *mcp_client_new_stdio(const UpstreamSpec *spec, GError **error)
{
    static const McpTransport transport = {
        .exchange = exchange_request, .send = send_message, .close = close_client};

    /* A separate process group lets signals reach a server started by a launcher such as npx. */
    const ChildSpec command = {
        .argv = (const char *const *)spec->argv,
        .env = (const char *const *)spec->env,
        .cwd = spec->cwd,
        .capture_stderr = true,
        .detached = true,
    };
    if (!g_file_test(spec->cwd, G_FILE_TEST_IS_DIR))
        return fail_null(error, ERROR_NOT_FOUND, "\"cwd\" is not a directory");
    Child *child = child_spawn(&command, error);
    if (!child)
        return nullptr;

    McpStdioClient *self = g_new0(McpStdioClient, 1);
    mcp_client_init(&self->base, &transport, spec);
    self->child = child;
    self->send_buffer = g_string_new(nullptr);
    truncated_buffer_init(&self->stderr_tail, MAX_STDERR_BYTES);
    fiber_group_spawn(&self->base.fibers, read_messages, self);
    fiber_group_spawn(&self->base.fibers, write_messages, self);
    fiber_group_spawn(&self->base.fibers, drain_stderr, self);
    return &self->base;
}
