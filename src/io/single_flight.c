/* A call is reference-counted: its owner and each fiber that waits for it hold one reference. */
#include "io/single_flight.h"

constexpr int64_t PROGRESS_INTERVAL_MS = 250;

SingleFlightCall *single_flight_find(const SingleFlight *flight, const char *key)
{
    for (const GList *link = flight->calls.head; link; link = link->next) {
        SingleFlightCall *call = link->data;
        if (!call->is_cancelled && g_str_equal(call->key, key))
            return call;
    }
    return nullptr;
}

SingleFlightCall *single_flight_begin(SingleFlight *flight, const char *key, Scope *parent)
{
    SingleFlightCall *call = g_rc_box_new(SingleFlightCall);
    *call = (SingleFlightCall){.flight = flight, .link.data = call, .key = g_strdup(key)};
    scope_init(&call->scope, parent, NO_TIMEOUT);
    g_queue_push_tail_link(&flight->calls, &call->link);
    return call;
}

static void call_clear(void *data)
{
    SingleFlightCall *call = data;
    g_free(call->key);
    g_bytes_unref(call->result);
    g_clear_error(&call->error);
}

void single_flight_end(SingleFlightCall *call)
{
    g_queue_unlink(&g_steal_pointer(&call->flight)->calls, &call->link);
    scope_clear(&call->scope);
    waitq_wake(&call->ended);
    g_rc_box_release_full(call, call_clear);
}

static bool fiber_fn wait_for_end(SingleFlightCall *call, Scope *scope, GError **error)
{
    g_rc_box_acquire(call);
    bool woken = waitq_wait(&call->ended, scope, error);
    g_rc_box_release_full(call, call_clear);
    return woken;
}

static void cancel_call(SingleFlightCall *call)
{
    call->is_cancelled = true;
    scope_cancel(&call->scope);
}

void fiber_fn single_flight_cancel_all(SingleFlight *flight)
{
    for (SingleFlightCall *call; (call = g_queue_peek_head(&flight->calls));) {
        cancel_call(call);
        wait_for_end(call, nullptr, nullptr);
    }
}

bool fiber_fn single_flight_wait_until_idle(SingleFlight *flight, const char *key, Scope *scope,
                                            GError **error)
{
    for (SingleFlightCall *call; (call = single_flight_find(flight, key));) {
        if (!wait_for_end(call, scope, error))
            return false;
    }
    return true;
}

SingleFlightWaiter *single_flight_join(SingleFlightCall *call)
{
    call->waiter_count++;
    return g_rc_box_acquire(call);
}

static unsigned count_abandoned_calls(const SingleFlight *flight)
{
    unsigned count = 0;
    for (const GList *link = flight->calls.head; link; link = link->next) {
        const SingleFlightCall *call = link->data;
        count += !call->is_cancelled && call->waiter_count == 0;
    }
    return count;
}

void single_flight_leave(SingleFlightWaiter *waiter)
{
    const SingleFlight *flight = waiter->flight;
    waiter->waiter_count--;
    if (flight && waiter->waiter_count == 0 &&
        count_abandoned_calls(flight) > flight->max_abandoned_calls)
        cancel_call(waiter);
    g_rc_box_release_full(waiter, call_clear);
}

bool fiber_fn single_flight_wait(SingleFlightWaiter *waiter, Progress *progress, const char *label,
                                 Scope *scope, GError **error)
{
    while (waiter->flight) {
        if (!scope_check(scope, error))
            return false;
        progress_report(progress, label, waiter->progress_done, waiter->progress_total);
        g_auto(Scope) tick_scope = {};
        scope_init(&tick_scope, scope, progress ? PROGRESS_INTERVAL_MS : NO_TIMEOUT);
        waitq_wait(&waiter->ended, &tick_scope, nullptr);
    }
    if (waiter->error)
        g_propagate_error(error, g_error_copy(waiter->error));
    return !waiter->error;
}
