#include "agent_client/process.h"

#include <signal.h>
#include <string.h>

constexpr int KILL_TIMEOUT_MS = 5000;

bool fiber_fn process_register_service(Process *process, const ServiceSpec *service, Scope *scope,
                                       GError **error)
{
    return records_send(process, RECORD_SERVE, service->port, service->description,
                        strnlen(service->description, sizeof(ServiceStatus)), scope, error);
}

Process *fiber_fn process_start(Channel *channel, const ProcessSpec *spec, Scope *scope,
                                GError **error)
{
    g_autoptr(Process) process =
        records_new(channel_open_stream(channel, (StreamOpenParams){.kind = STREAM_PROCESS}));
    if (!records_send_strings(process, RECORD_ARGUMENT, spec->argv, scope, error))
        return nullptr;
    if (!records_send_strings(process, RECORD_VARIABLE, spec->env, scope, error))
        return nullptr;
    if (spec->flags & START_TERMINAL &&
        !records_send(process, RECORD_RESIZE, 0, &spec->size, sizeof spec->size, scope, error))
        return nullptr;
    if (spec->service && !process_register_service(process, spec->service, scope, error))
        return nullptr;
    if (!records_send(process, RECORD_START, spec->flags, nullptr, 0, scope, error))
        return nullptr;
    return g_steal_pointer(&process);
}

bool fiber_fn process_write(Process *process, const void *bytes, size_t length, Scope *scope,
                            GError **error)
{
    return records_send_bytes(process, RECORD_STDIN, bytes, length, scope, error);
}

bool fiber_fn process_close_stdin(Process *process, Scope *scope, GError **error)
{
    return records_send(process, RECORD_STDIN, 0, nullptr, 0, scope, error);
}

void process_send_signal(Process *process, int signal)
{
    mux_stream_send_signal(process->stream, signal);
}

/*
 * `receive_scope` bounds records_receive(). `scope` bounds `output->write()`, so the kill timeout
 * never interrupts a write.
 */
static bool fiber_fn forward_output(Process *process, ProcessOutput *output,
                                    ProcessOutcome *outcome, Scope *receive_scope, Scope *scope,
                                    GError **error)
{
    for (const Frame *record; (record = records_receive(process, receive_scope, error));) {
        outcome->call_id = record->number;
        switch (record->type) {
        case RECORD_STDOUT:
        case RECORD_STDERR:
        case RECORD_CONTROL:
            if (!output->write(output, record->type, record->payload, record->length, scope, error))
                return false;
            break;
        case RECORD_LISTENING:
            outcome->kind = OUTCOME_LISTENING;
            return true;
        case RECORD_ERROR:
            return record_set_error(record, error);
        default:
            outcome->kind = OUTCOME_EXITED;
            if (record->type == RECORD_EXIT &&
                frame_read_struct(record, &outcome->exit, sizeof outcome->exit))
                return true;
            return fail(error, ERROR_LOST,
                        "agent protocol error: unexpected record type %u (%u bytes)", record->type,
                        record->length);
        }
    }
    return false;
}

typedef struct {
    Process *process;
    int64_t timeout_ms;
    Scope *scope;
    bool has_expired;
    Scope receive_scope; /* cancelled if the agent does not confirm the kill */
} KillTimer;

/* Runs in its own fiber, so that the timeout also applies while an output write is blocked. */
static void fiber_fn run_kill_timer(void *data)
{
    KillTimer *timer = data;
    if (!scope_sleep(timer->scope, timer->timeout_ms, nullptr))
        return;
    timer->has_expired = true;
    process_send_signal(timer->process, SIGKILL);
    while (scope_sleep(timer->scope, KILL_TIMEOUT_MS, nullptr)) {
        if (timer->receive_scope.waiters.length)
            scope_cancel(&timer->receive_scope);
    }
}

bool fiber_fn process_wait(Process *process, ProcessOutput *output, int64_t timeout_ms,
                           ProcessOutcome *outcome, Scope *scope, GError **error)
{
    *outcome = (ProcessOutcome){.started_ms = get_time_ms()};
    FiberGroup timer_group;
    fiber_group_init(&timer_group, scope);
    KillTimer timer = {.process = process, .timeout_ms = timeout_ms, .scope = &timer_group.scope};
    scope_init(&timer.receive_scope, scope, NO_TIMEOUT);
    if (timeout_ms != NO_TIMEOUT)
        fiber_group_spawn(&timer_group, run_kill_timer, &timer);

    g_autoptr(GError) cause = nullptr;
    bool has_outcome =
        forward_output(process, output, outcome, &timer.receive_scope, scope, &cause);
    outcome->duration_ms = get_time_ms() - outcome->started_ms;
    fiber_group_clear(&timer_group);
    scope_clear(&timer.receive_scope);

    if (timer.has_expired &&
        (outcome->kind == OUTCOME_LISTENING || outcome->exit.signal == SIGKILL))
        outcome->kind = OUTCOME_TIMED_OUT;
    if (error_is(cause, ERROR_CANCELLED) && scope_check(scope, nullptr))
        return fail(error, ERROR_TIMEOUT,
                    "timed out (ETIMEDOUT), and the sandbox did not confirm SIGKILL within %d s",
                    KILL_TIMEOUT_MS / 1000);
    if (!has_outcome)
        return fail_with(error, &cause);
    return true;
}
