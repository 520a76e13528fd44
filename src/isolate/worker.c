#include "isolate/worker.h"

#include "base/truncated_buffer.h"
#include "base/units.h"

#include <signal.h>
#include <string.h>

constexpr size_t MAX_STDERR_BYTES = 4 * KiB;
constexpr int EXIT_GRACE_MS = 2000;
constexpr int SETUP_TIMEOUT_MS = 60'000;

struct Worker {
    Stream stdio; /* reads the process's stdout and writes its stdin */
    Sandbox *sandbox;
    Process *process;
    const char *unread; /* the unread part of the latest stdout record */
    size_t unread_bytes;
    TruncatedBuffer stderr_tail;
    ExitStatus exit_status;
    bool exited, failed;
    MessageReader reader;
};

WorkerSetup *worker_setup_copy(const WorkerSetup *setup)
{
    WorkerSetup copy = {.key = g_strdup(setup->key),
                        .head = json_incref(setup->head),
                        .body = setup->body ? g_bytes_ref(setup->body) : nullptr};
    return g_memdup2(&copy, sizeof copy);
}

void worker_setup_free(WorkerSetup *setup)
{
    g_free((char *)setup->key);
    json_decref(setup->head);
    g_bytes_unref(setup->body);
    g_free(setup);
}

static bool fiber_fn receive_record(Worker *worker, Scope *scope, GError **error)
{
    const Frame *record = records_receive(worker->process, scope, error);
    if (!record)
        return false;
    switch (record->type) {
    case RECORD_STDOUT:
        worker->unread = record->payload;
        worker->unread_bytes = record->length;
        return true;
    case RECORD_STDERR:
        truncated_buffer_append(&worker->stderr_tail, record->payload, record->length);
        return true;
    case RECORD_EXIT:
        worker->exited =
            frame_read_struct(record, &worker->exit_status, sizeof worker->exit_status);
        return fail(error, ERROR_LOST, "the worker exited with code %d", worker->exit_status.code);
    case RECORD_ERROR:
        return record_set_error(record, error);
    default:
        return fail(error, ERROR_LOST, "agent protocol error: unexpected record type %u",
                    record->type);
    }
}

static ssize_t fiber_fn read_stdout(Stream *stream, void *buffer, size_t size, Scope *scope,
                                    GError **error)
{
    Worker *worker = (Worker *)stream;
    while (worker->unread_bytes == 0) {
        if (!receive_record(worker, scope, error))
            return -1;
    }
    size = MIN(size, worker->unread_bytes);
    memcpy(buffer, worker->unread, size);
    worker->unread += size;
    worker->unread_bytes -= size;
    return (ssize_t)size;
}

static bool fiber_fn write_stdin(Stream *stream, const void *data, size_t length, Scope *scope,
                                 GError **error)
{
    return process_write(((Worker *)stream)->process, data, length, scope, error);
}

Worker *fiber_fn worker_start(Pool *pool, DepsStore *store, const WorkerKind *kind,
                              const Principal *principal, Progress *progress, Scope *scope,
                              GError **error)
{
    static const StreamClass class = {.read = read_stdout, .write = write_stdin};
    const ContainerRequest request = {
        .principal = store_get_internal_principal(store, principal),
        .kind = CONTAINER_WORKER,
        .image = pool_get_runtime(pool)->settings->isolate_image,
        .memory_bytes = kind->memory_bytes,
    };
    g_autoptr(Sandbox) sandbox = pool_acquire(pool, &request, progress, scope, error);
    if (!sandbox)
        return nullptr;
    if (!store_link_asset_packages(store, sandbox, kind->directory, progress, scope, error))
        return nullptr;

    g_autofree char *entry =
        g_build_filename(sandbox->assets_dir, kind->directory, "worker.js", nullptr);
    /* Resets the default from preload/heap_limit.c, which would override each isolate's limit. */
    const char *argv[] = {"node", "--max-old-space-size=0", kind->node_option ?: "--", entry,
                          nullptr};
    Process *process = process_start(sandbox->channel, &(ProcessSpec){.argv = argv}, scope, error);
    if (!process)
        return nullptr;

    Worker *worker = g_new0(Worker, 1);
    worker->stdio.class = &class;
    worker->sandbox = g_steal_pointer(&sandbox);
    worker->process = process;
    worker->reader.stream = &worker->stdio;
    truncated_buffer_init(&worker->stderr_tail, MAX_STDERR_BYTES);
    return worker;
}

void worker_free(Worker *worker)
{
    records_free(worker->process);
    sandbox_destroy(worker->sandbox);
    truncated_buffer_clear(&worker->stderr_tail);
    g_free(worker);
}

bool fiber_fn worker_send(Worker *worker, const Message *message, Scope *scope, GError **error)
{
    bool sent = message_write(&worker->stdio, message, scope, error);
    worker->failed = worker->failed || !sent;
    return sent;
}

bool fiber_fn worker_receive(Worker *worker, Message *message, Scope *scope, GError **error)
{
    bool received = message_read(&worker->reader, message, scope, error);
    worker->failed = worker->failed || !received;
    return received;
}

bool worker_is_usable(const Worker *worker)
{
    return !worker->failed && mux_stream_is_open(worker->process->stream);
}

/* Reads records up to RECORD_EXIT, because a write can fail before that record has been read. */
static void fiber_fn wait_for_exit(Worker *worker, Scope *scope)
{
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, EXIT_GRACE_MS);
    while (!worker->exited && receive_record(worker, &timeout_scope, nullptr))
        continue;
    worker->unread_bytes = 0;
}

WorkerExitReason fiber_fn worker_get_exit_reason(Worker *worker, Scope *scope)
{
    wait_for_exit(worker, scope);
    /*
     * The kernel enforces the container's limit. At the heap limit, V8 prints a message and aborts.
     */
    if (worker->exit_status.limits & HIT_MEMORY_LIMIT ||
        g_regex_match_simple("is_heap_oom|out of memory|invalid (\\w+ )?(size|length)",
                             worker->stderr_tail.data->str, G_REGEX_CASELESS | G_REGEX_RAW, 0))
        return WORKER_OUT_OF_MEMORY;
    return worker->exit_status.signal == SIGSEGV ? WORKER_OUT_OF_STACK : WORKER_LOST;
}

static bool fiber_fn send_setup(Worker *worker, const WorkerSetup *setup, Scope *scope,
                                GError **error)
{
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, SETUP_TIMEOUT_MS);
    const Message message = {.type = MESSAGE_SETUP, .head = setup->head, .body = setup->body};
    if (!worker_send(worker, &message, &timeout_scope, error))
        return false;
    g_auto(Message) reply = {};
    if (!worker_receive(worker, &reply, &timeout_scope, error))
        return false;
    if (reply.type != MESSAGE_READY)
        return fail(error, ERROR_INVALID, "worker protocol error: unexpected message type %u",
                    reply.type);
    return true;
}

bool fiber_fn worker_apply_setup(Worker *worker, const WorkerSetup *setup, Scope *scope,
                                 GError **error)
{
    g_autoptr(GError) cause = nullptr;
    if (send_setup(worker, setup, scope, &cause))
        return true;

    worker->failed = true;
    if (error_is(cause, ERROR_LOST))
        wait_for_exit(worker, scope);
    if (!scope_check(scope, error))
        return false;
    if (error_is(cause, ERROR_TIMEOUT))
        return fail(error, ERROR_FAILED,
                    "a worker did not start within %d s; check the machine's load and retry",
                    SETUP_TIMEOUT_MS / 1000);
    /* Report the image as the cause only if Node exited without being killed. */
    if (error_is(cause, ERROR_LOST) && (!worker->exited || worker->exit_status.signal == SIGKILL))
        return fail(error, ERROR_FAILED,
                    "a worker was lost during startup, and nothing has run: %s", cause->message);
    g_autoptr(GString) stderr_tail = g_string_new(nullptr);
    truncated_buffer_format(&worker->stderr_tail, nullptr, stderr_tail);
    return fail(error, ERROR_FAILED,
                "a worker did not start in the image %s (%s); SANDPIT_ISOLATE_IMAGE must name an "
                "image with Node 26 or later\n%s",
                worker->sandbox->spec->image, cause->message, stderr_tail->str);
}
