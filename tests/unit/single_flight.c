/* Request coalescing: shared results and errors, and cancellation by the last waiter. */
#include "io/single_flight.h"

typedef struct {
    SingleFlight *flight;
    FiberGroup fibers;
    char *result;
    GError *error;
    bool is_done;
} TestWaiter;

static void fiber_fn wait_for_result(void *data)
{
    TestWaiter *waiter = data;
    g_autoptr(SingleFlightWaiter) call =
        single_flight_join(single_flight_find(waiter->flight, "key"));
    if (single_flight_wait(call, nullptr, "", &waiter->fibers.scope, &waiter->error))
        waiter->result = g_strdup(g_bytes_get_data(call->result, nullptr));
}

static void fiber_fn wait_until_idle(void *data)
{
    TestWaiter *waiter = data;
    waiter->is_done = single_flight_wait_until_idle(waiter->flight, "key", nullptr, nullptr);
}

/* Returns when `wait` has suspended. */
static void fiber_fn start_waiter(TestWaiter *waiter, SingleFlight *flight, FiberFunc *wait)
{
    *waiter = (TestWaiter){.flight = flight};
    fiber_group_init(&waiter->fibers, nullptr);
    fiber_group_spawn(&waiter->fibers, wait, waiter);
    fiber_yield();
}

static void fiber_fn test_waiters_share_the_result()
{
    SingleFlight flight = {};
    SingleFlightCall *call = single_flight_begin(&flight, "key", nullptr);
    g_assert_null(single_flight_find(&flight, "other key"));
    TestWaiter waiters[2];
    for (size_t i = 0; i < G_N_ELEMENTS(waiters); i++)
        start_waiter(&waiters[i], &flight, wait_for_result);
    call->result = g_bytes_new_static("result", sizeof "result");
    single_flight_end(call);
    g_assert_null(single_flight_find(&flight, "key"));

    for (size_t i = 0; i < G_N_ELEMENTS(waiters); i++) {
        fiber_group_wait(&waiters[i].fibers);
        g_assert_no_error(waiters[i].error);
        g_assert_cmpstr(waiters[i].result, ==, "result");
        g_free(waiters[i].result);
    }
}

static void fiber_fn test_waiter_receives_the_error()
{
    SingleFlight flight = {};
    SingleFlightCall *call = single_flight_begin(&flight, "key", nullptr);
    TestWaiter waiter;
    start_waiter(&waiter, &flight, wait_for_result);
    error_set(&call->error, ERROR_DENIED, "denied");
    single_flight_end(call);
    fiber_group_wait(&waiter.fibers);
    g_assert_null(waiter.result);
    g_assert_error(waiter.error, SANDPIT_ERROR, ERROR_DENIED);
    g_error_free(waiter.error);
}

static void fiber_fn test_last_waiter_cancels_the_call()
{
    SingleFlight flight = {};
    g_autoptr(SingleFlightCall) call = single_flight_begin(&flight, "key", nullptr);
    TestWaiter waiters[2];
    for (size_t i = 0; i < G_N_ELEMENTS(waiters); i++)
        start_waiter(&waiters[i], &flight, wait_for_result);

    for (size_t i = 0; i < G_N_ELEMENTS(waiters); i++) {
        g_assert_true(scope_check(&call->scope, nullptr));
        fiber_group_clear(&waiters[i].fibers);
        g_assert_error(waiters[i].error, SANDPIT_ERROR, ERROR_CANCELLED);
        g_error_free(waiters[i].error);
    }
    g_assert_false(scope_check(&call->scope, nullptr));
    g_assert_null(single_flight_find(&flight, "key"));
}

static void fiber_fn test_abandoned_calls_continue_up_to_the_limit()
{
    SingleFlight flight = {.max_abandoned_calls = 1};
    g_autoptr(SingleFlightCall) first = single_flight_begin(&flight, "first", nullptr);
    single_flight_leave(single_flight_join(first));
    g_autoptr(SingleFlightCall) second = single_flight_begin(&flight, "second", nullptr);
    single_flight_leave(single_flight_join(second));

    g_assert_true(scope_check(&first->scope, nullptr));
    g_assert_true(single_flight_find(&flight, "first") == first);
    g_assert_false(scope_check(&second->scope, nullptr));
    g_assert_null(single_flight_find(&flight, "second"));
}

static void fiber_fn test_idle_wait_includes_a_later_call()
{
    SingleFlight flight = {};
    SingleFlightCall *call = single_flight_begin(&flight, "key", nullptr);
    TestWaiter waiter;
    start_waiter(&waiter, &flight, wait_until_idle);
    single_flight_end(call);
    call = single_flight_begin(&flight, "key", nullptr);
    fiber_yield();
    g_assert_false(waiter.is_done);
    single_flight_end(call);
    fiber_group_wait(&waiter.fibers);
    g_assert_true(waiter.is_done);
}

static void fiber_fn run_tests(void *status)
{
    *(int *)status = g_test_run();
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, nullptr);
    g_test_add_func("/single-flight/waiters-share-the-result", test_waiters_share_the_result);
    g_test_add_func("/single-flight/waiter-receives-the-error", test_waiter_receives_the_error);
    g_test_add_func("/single-flight/last-waiter-cancels-the-call",
                    test_last_waiter_cancels_the_call);
    g_test_add_func("/single-flight/idle-wait-includes-a-later-call",
                    test_idle_wait_includes_a_later_call);
    g_test_add_func("/single-flight/abandoned-calls-continue-up-to-the-limit",
                    test_abandoned_calls_continue_up_to_the_limit);
    int status = 1;
    fiber_run_main(run_tests, &status);
    return status;
}
