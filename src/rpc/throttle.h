/*
 * Rate-limits progress messages. The owner stores its latest state and calls throttle_trigger();
 * `flush` sends that state from another fiber, `interval_ms` later. A short call therefore sends
 * nothing, a busy call sends one message per interval, and a slow client never blocks the producer.
 */
#pragma once

#include "io/scope.h"

typedef struct {
    int64_t interval_ms;
    FiberFunc *flush;
    void *data;
    bool is_pending;
    FiberGroup sender;
} Throttle;

void throttle_init(Throttle *throttle, Scope *scope, int64_t interval_ms, FiberFunc *flush,
                   void *data);

/* Schedules a call of `flush(data)`, unless one is pending. `flush` itself may call this. */
void throttle_trigger(Throttle *throttle);

/* Drops the pending flush and ignores later triggers. A flush in progress continues. */
void throttle_cancel(Throttle *throttle);

/* Cancels `throttle`, and waits for a flush in progress. */
void fiber_fn throttle_clear(Throttle *throttle);
