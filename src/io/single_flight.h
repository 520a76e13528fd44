/*
 * Request coalescing: at most one call is in progress for each key, and other fibers that need the
 * same work wait for that call. The fiber that begins a call does the work itself, or passes the
 * call to a background fiber if the work must outlive it.
 */
#pragma once

#include "base/progress.h"
#include "io/scope.h"

/* Zero-initialize it. It needs no cleanup once every call has ended. */
typedef struct {
    GQueue calls;

    /*
     * How many calls may continue after their last SingleFlightWaiter has left, so that a retry can
     * join them. A further call is cancelled when its last waiter leaves.
     */
    unsigned max_abandoned_calls;
} SingleFlight;

typedef struct {
    Scope scope;    /* for the work */
    GBytes *result; /* optional: set before single_flight_end(); the call takes ownership */
    GError *error;  /* likewise */
    uint64_t progress_done, progress_total; /* optional; the waiters report them */

    /* private */
    SingleFlight *flight; /* nullptr once the call has ended */
    GList link;
    char *key;
    bool is_cancelled; /* single_flight_find() ignores the call */
    unsigned waiter_count;
    WaitQueue ended;
} SingleFlightCall;

/* Returns the call in progress for `key`, or nullptr. It is valid until the caller yields. */
SingleFlightCall *single_flight_find(const SingleFlight *flight, const char *key);

/* No call may be in progress for `key`. `parent` is the parent of the call's scope, or nullptr. */
SingleFlightCall *single_flight_begin(SingleFlight *flight, const char *key, Scope *parent);

/* Wakes the waiters and releases `call`. */
void single_flight_end(SingleFlightCall *call);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SingleFlightCall, single_flight_end)

/* Cancels the scope of every call, and waits until all have ended. */
void fiber_fn single_flight_cancel_all(SingleFlight *flight);

/*
 * Waits until no call is in progress for `key`. The caller then checks its own cache, and can
 * begin a call if the result is not there.
 */
bool fiber_fn single_flight_wait_until_idle(SingleFlight *flight, const char *key, Scope *scope,
                                            GError **error);

/* A reference to a call whose result is needed. It stays valid after the call has ended. */
typedef SingleFlightCall SingleFlightWaiter;

SingleFlightWaiter *single_flight_join(SingleFlightCall *call);
void single_flight_leave(SingleFlightWaiter *waiter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SingleFlightWaiter, single_flight_leave)

/*
 * Waits for the call to end, reporting `label` to `progress` periodically. Fails with a copy of the
 * call's error, if it has one. After a success, `waiter->result` is the call's result.
 */
bool fiber_fn single_flight_wait(SingleFlightWaiter *waiter, Progress *progress, const char *label,
                                 Scope *scope, GError **error);
