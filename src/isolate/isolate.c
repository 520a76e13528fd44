/*
 * One fiber reads the worker's messages until DONE, and each request is handled in its own fiber.
 *
 * A worker blocks while its script runs and cannot be interrupted. It therefore returns to the pool
 * only after DONE; if the run ends in any other way, the worker's container is destroyed. Messages
 * from the worker are untrusted, because a script may have compromised it.
 */
#include "isolate/isolate.h"

#include "base/units.h"

#include <string.h>

/* The total size of a run's pending requests. It fits FETCH_MAX_PARALLEL maximum-size fetches. */
constexpr size_t MAX_PENDING_BYTES = 320 * MiB;

/* The values of `tag` in MESSAGE_DONE. */
enum : uint16_t { DONE_RETURNED, DONE_THREW, DONE_OUT_OF_MEMORY, DONE_DEADLOCKED };

const WorkerKind isolate_worker_kind = {
    .directory = "isolate",
    .node_option = "--no-node-snapshot", /* required by isolated-vm */
    /* V8 detects the heap limit only after exceeding it, and does not count some allocations. */
    .memory_bytes = 3 * MiB * ISOLATE_HEAP_MB,
};

typedef struct {
    const IsolateJob *job;
    WorkerPool *workers;
    Worker *worker;
    int64_t timeout_ms;

    Scope deadline_scope; /* ends when the script times out */
    int64_t remaining_ms; /* valid while the timer is paused */
    bool is_timer_paused;
    bool is_worker_idle;
    WaitQueue became_idle;
    unsigned paused_count;

    FiberGroup handler_fibers;
    GQueue pending_requests; /* of PendingRequest */
    Semaphore reply_lock;
    unsigned request_count, reply_count, log_count;
    size_t pending_bytes, log_bytes;
    bool log_failed;
} IsolateRun;

typedef struct {
    IsolateRequest request;
    IsolateRun *run;
    Message message;
    Scope scope;
    GList link;
    bool is_paused;
} PendingRequest;

/* The timer is paused while the script is idle and at least one of its requests is paused. */
static void update_timer(IsolateRun *run)
{
    bool should_pause = run->paused_count > 0 && run->is_worker_idle;
    if (should_pause == run->is_timer_paused || run->timeout_ms == NO_TIMEOUT)
        return;
    run->is_timer_paused = should_pause;
    if (should_pause)
        run->remaining_ms = run->deadline_scope.deadline_ms - get_time_ms();
    scope_set_timeout(&run->deadline_scope, should_pause ? NO_TIMEOUT : run->remaining_ms);
}

static void set_worker_idle(IsolateRun *run, bool is_idle)
{
    run->is_worker_idle = is_idle;
    update_timer(run);
    if (is_idle)
        waitq_wake(&run->became_idle);
}

bool fiber_fn isolate_request_wait_until_idle(IsolateRequest *request, Scope *scope, GError **error)
{
    IsolateRun *run = container_of(request, PendingRequest, request)->run;
    while (!run->is_worker_idle) {
        if (!waitq_wait(&run->became_idle, scope, error))
            return false;
    }
    return true;
}

static void set_request_paused(PendingRequest *pending, bool is_paused)
{
    IsolateRun *run = pending->run;
    if (pending->is_paused == is_paused)
        return;
    pending->is_paused = is_paused;
    run->paused_count += is_paused ? 1 : -1;
    if (run->paused_count == (is_paused ? 1 : 0))
        worker_pool_set_suspended(run->workers, run->worker, is_paused);
    update_timer(run);
}

void isolate_request_pause(IsolateRequest *request)
{
    set_request_paused(container_of(request, PendingRequest, request), true);
}

void isolate_request_resume(IsolateRequest *request)
{
    set_request_paused(container_of(request, PendingRequest, request), false);
}

static json_t *make_error_object(const char *name, const char *message)
{
    return json_pack("{s:s,s:o}", "name", name, "message", json_new_from_text(message));
}

static void fiber_fn serve_request(void *data)
{
    g_autofree PendingRequest *pending = data;
    IsolateRequest *request = &pending->request;
    IsolateRun *run = pending->run;

    g_autoptr(GError) error = nullptr;
    bool succeeded = scope_check(&pending->scope, &error) &&
                     run->job->handle_request(run->job->data, request, &pending->scope, &error);
    g_auto(Message) reply = {.type = MESSAGE_REPLY,
                             .tag = !succeeded,
                             .id = pending->message.id,
                             .head = request->reply_head,
                             .body = request->reply_body};
    if (!succeeded) {
        message_clear(&reply);
        reply.head = make_error_object(request->error_name ?: "Error", error->message);
    }
    set_request_paused(pending, false);
    run->pending_bytes -= pending->message.size;
    message_clear(&pending->message);

    /*
     * The request stays in `pending_requests` until it holds `reply_lock`. That bounds the memory
     * that queued replies use if the worker never reads them.
     */
    g_autoptr(SemaphoreGuard) lock =
        semaphore_acquire(&run->reply_lock, &run->handler_fibers.scope, nullptr);
    g_queue_unlink(&run->pending_requests, &pending->link);
    scope_clear(&pending->scope);
    if (!lock || !scope_check(&run->handler_fibers.scope, nullptr))
        return;
    run->reply_count++;
    set_worker_idle(run, false);
    worker_send(run->worker, &reply, &run->handler_fibers.scope, nullptr);
}

/* On success, takes ownership of the contents of `message`. */
static bool handle_request(IsolateRun *run, Message *message, GError **error)
{
    const IsolateProfile *profile = run->job->profile;
    const char *method = json_get_string(message->head, "method");
    if (!method)
        return fail(error, ERROR_INVALID, "worker protocol error: a request has no method");
    if (run->pending_requests.length >= profile->max_parallel_requests)
        return fail(error, ERROR_INVALID, "worker protocol error: more than %u parallel requests",
                    profile->max_parallel_requests);
    if (++run->request_count > profile->max_requests)
        return fail(error, ERROR_LIMIT,
                    "the script exceeded the limit of %u requests in one run. Split the work over "
                    "several calls",
                    profile->max_requests);
    run->pending_bytes += message->size;
    if (run->pending_bytes > MAX_PENDING_BYTES)
        return fail(error, ERROR_LIMIT,
                    "the script exceeded the limit of %zu MiB of pending requests. Send smaller or "
                    "fewer requests",
                    MAX_PENDING_BYTES / MiB);

    PendingRequest *pending = g_new(PendingRequest, 1);
    *pending = (PendingRequest){
        .request = {.method = method,
                    .params = json_object_get(message->head, "params"),
                    .body = message->body},
        .run = run,
        .message = *message,
        .link.data = pending,
    };
    *message = (Message){};
    scope_init(&pending->scope, &run->handler_fibers.scope, NO_TIMEOUT);
    g_queue_push_tail_link(&run->pending_requests, &pending->link);
    fiber_group_spawn(&run->handler_fibers, serve_request, pending);
    return true;
}

static void handle_cancel(IsolateRun *run, uint32_t id)
{
    for (GList *link = run->pending_requests.head; link; link = link->next) {
        PendingRequest *pending = link->data;
        if (pending->message.id == id)
            scope_cancel(&pending->scope);
    }
}

static bool fail_output_limit(GError **error)
{
    return fail(error, ERROR_LIMIT,
                "the script's output exceeded the limit of %zu MiB. Print, return or send less",
                MESSAGE_MAX_BYTES / MiB);
}

static bool fiber_fn handle_log(IsolateRun *run, const Message *message, GError **error)
{
    size_t length;
    const char *text = g_bytes_get_data(message->body, &length);
    if (message->tag > ISOLATE_TRACE)
        return fail(error, ERROR_INVALID, "worker protocol error: invalid log level %u",
                    message->tag);
    if (++run->log_count > ISOLATE_MAX_LOGS)
        return fail(error, ERROR_LIMIT,
                    "the script exceeded the limit of %u console calls. Print less",
                    ISOLATE_MAX_LOGS);
    run->log_bytes += length;
    if (run->log_bytes > MESSAGE_MAX_BYTES)
        return fail_output_limit(error);
    run->log_failed = !run->job->write_log(run->job->data, message->tag, text ?: "", length,
                                           &run->deadline_scope, error);
    return !run->log_failed;
}

static bool fiber_fn dispatch_message(IsolateRun *run, Message *message, GError **error)
{
    switch (message->type) {
    case MESSAGE_LOG:
        return handle_log(run, message, error);
    case MESSAGE_REQUEST:
        return handle_request(run, message, error);
    case MESSAGE_CANCEL:
        handle_cancel(run, message->id);
        return true;
    case MESSAGE_WAITING:
        return true;
    default:
        return fail(error, ERROR_INVALID, "worker protocol error: unexpected message type %u",
                    message->type);
    }
}

/* Sends the script, handles the worker's messages, and stores the final DONE message in `*done`. */
static bool fiber_fn exchange_messages(IsolateRun *run, Message *done, GError **error)
{
    const IsolateJob *job = run->job;
    g_autoptr(GBytes) code = g_bytes_new_static(job->code, job->code_length);
    Message run_message = {
        .type = MESSAGE_RUN, .tag = job->language, .head = job->input, .body = code};
    if (!worker_send(run->worker, &run_message, &run->deadline_scope, error))
        return false;

    for (; scope_check(&run->deadline_scope, error); fiber_maybe_yield()) {
        g_auto(Message) message = {};
        g_autoptr(GError) cause = nullptr;
        if (!worker_receive(run->worker, &message, &run->deadline_scope, &cause))
            return error_is(cause, ERROR_LIMIT) ? fail_output_limit(error)
                                                : fail_with(error, &cause);

        set_worker_idle(run, message.type == MESSAGE_WAITING && message.id == run->reply_count);
        if (message.type == MESSAGE_DONE) {
            *done = message;
            message = (Message){};
            return true;
        }
        if (!dispatch_message(run, &message, error))
            return false;
    }
    return false;
}

static void G_GNUC_PRINTF(3, 4)
    set_failure(IsolateOutcome *outcome, const char *name, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);

    char *text = g_strdup_printf("%s: %s", name, message);
    outcome->failed = true;
    outcome->text = g_bytes_new_take(text, strlen(text));
    json_object_update_new(outcome->head, make_error_object(name, message));
}

static void set_out_of_memory(IsolateOutcome *outcome)
{
    set_failure(
        outcome, "LimitError",
        "out of memory: the script exceeded the limit of %d MB of heap. Keep less data in memory",
        ISOLATE_HEAP_MB);
}

/* Fills `outcome` from the DONE message. Returns whether the worker can be reused. */
static bool apply_done_message(const IsolateRun *run, const Message *done, IsolateOutcome *outcome)
{
    json_object_update(outcome->head, done->head);
    bool has_error_fields = json_is_string(json_object_get(done->head, "name")) &&
                            json_is_string(json_object_get(done->head, "message"));

    if (done->tag == DONE_RETURNED || (done->tag == DONE_THREW && has_error_fields)) {
        outcome->failed = done->tag == DONE_THREW;
        outcome->text = g_bytes_ref(done->body);
        return true;
    }
    if (done->tag == DONE_DEADLOCKED) {
        g_autofree char *end = run->timeout_ms == NO_TIMEOUT
                                   ? g_strdup("never have ended")
                                   : g_strdup_printf("have timed out at the limit of %g s",
                                                     (double)run->timeout_ms / 1000);
        set_failure(outcome, "TimeoutError",
                    "the script awaits a promise that can never settle, so it would %s. An isolate "
                    "has no timers: check what should resolve it",
                    end);
        outcome->timed_out = true;
        return true;
    }
    if (done->tag == DONE_OUT_OF_MEMORY)
        set_out_of_memory(outcome);
    else
        set_failure(outcome, "WorkerError",
                    "worker protocol error: invalid DONE message with tag %u", done->tag);
    return false;
}

static void fiber_fn set_interrupted_outcome(IsolateRun *run, const GError *cause,
                                             IsolateOutcome *outcome, Scope *scope)
{
    if (error_is(cause, ERROR_TIMEOUT)) {
        set_failure(
            outcome, "TimeoutError",
            "the script timed out at the limit of %g s. Split the work across calls, or raise %s",
            (double)run->timeout_ms / 1000,
            run->job->timeout_ms ? "--timeout" : "SANDPIT_ISOLATE_TIMEOUT");
        outcome->timed_out = true;
        return;
    }
    if (error_is(cause, ERROR_LIMIT)) {
        set_failure(outcome, "LimitError", "%s", cause->message);
        return;
    }

    WorkerExitReason exit_reason =
        error_is(cause, ERROR_LOST) ? worker_get_exit_reason(run->worker, scope) : WORKER_LOST;
    if (exit_reason == WORKER_OUT_OF_MEMORY)
        set_out_of_memory(outcome);
    else if (exit_reason == WORKER_OUT_OF_STACK)
        set_failure(
            outcome, "WorkerError",
            "the worker crashed, probably because the code is nested too deeply for its stack");
    else
        set_failure(
            outcome, "WorkerError",
            "the worker was lost while the script ran (%s). The next call uses a new worker",
            cause->message);
}

/* The caller must release `head` in the result. The other members borrow from `profile`. */
static WorkerSetup make_worker_setup(const IsolateProfile *profile)
{
    json_t *head = json_pack("{s:s, s:i, s:i}", "profile", profile->name, "heapMb", ISOLATE_HEAP_MB,
                             "parallelRequests", profile->max_parallel_requests);
    return (WorkerSetup){.key = profile->key, .head = head, .body = profile->setup};
}

void isolate_prewarm(WorkerPool *workers, const Principal *principal, const IsolateProfile *profile)
{
    const WorkerSetup setup = make_worker_setup(profile);
    worker_pool_prewarm(workers, principal, &setup);
    json_decref(setup.head);
}

bool fiber_fn isolate_run(WorkerPool *workers, const IsolateJob *job, IsolateOutcome *outcome,
                          Scope *scope, GError **error)
{
    const WorkerSetup setup = make_worker_setup(job->profile);
    Worker *worker =
        worker_pool_acquire(workers, job->principal, &setup, job->progress, scope, error);
    json_decref(setup.head);
    if (!worker)
        return false;

    IsolateRun run = {
        .job = job,
        .workers = workers,
        .worker = worker,
        .timeout_ms = job->timeout_ms ?: worker_pool_get_settings(workers)->isolate_timeout_ms,
    };
    int64_t started_us = g_get_monotonic_time();
    scope_init(&run.deadline_scope, scope, run.timeout_ms);
    fiber_group_init(&run.handler_fibers, scope);
    g_auto(Message) done = {};
    g_autoptr(GError) cause = nullptr;
    bool finished = exchange_messages(&run, &done, &cause);
    *outcome =
        (IsolateOutcome){.head = json_object(), .duration_us = g_get_monotonic_time() - started_us};
    fiber_group_clear(&run.handler_fibers);
    scope_clear(&run.deadline_scope);

    if (finished) {
        bool is_reusable = apply_done_message(&run, &done, outcome);
        worker_pool_release(workers, worker, is_reusable);
        return true;
    }
    if (!scope_check(scope, nullptr) || (run.log_failed && !error_is(cause, ERROR_TIMEOUT))) {
        worker_pool_release(workers, worker, false);
        return fail_with(error, &cause);
    }
    set_interrupted_outcome(&run, cause, outcome, scope);
    worker_pool_release(workers, worker, false);
    return true;
}

void isolate_outcome_clear(IsolateOutcome *outcome)
{
    g_clear_pointer(&outcome->head, json_decref);
    g_clear_pointer(&outcome->text, g_bytes_unref);
}
