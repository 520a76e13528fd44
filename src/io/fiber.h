/*
 * Cooperative fibers on a single libuv loop, so that asynchronous code is written sequentially.
 *
 * One fiber runs at a time, until it calls a function marked `fiber_fn`. Shared state may change
 * across such a call. libuv and libcurl callbacks never yield: they wake a fiber, which runs after
 * the loop has polled.
 */
#pragma once

#include "base/error.h"
#include "fs/fiber_fn.h"

#include <uv.h>

/* Returns the `type` whose `member` is at `pointer`. */
#define container_of(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

typedef struct Fiber Fiber;
typedef void fiber_fn FiberFunc(void *data);

/* Runs the loop, with `func` as its first fiber, until `func` returns. */
void fiber_run_main(FiberFunc *func, void *data);

uv_loop_t *fiber_get_loop();

/* Starts a detached fiber, which first runs after the caller yields. See also FiberGroup. */
void fiber_spawn(FiberFunc *func, void *data);

Fiber *fiber_get_current();

/* Returns the number of fibers that have been spawned and have not returned. */
unsigned fiber_get_count();

/* Schedules a suspended fiber. Does nothing if it is already scheduled. */
void fiber_wake(Fiber *fiber);

/* Waits for fiber_wake(), or until get_time_ms() reaches `deadline_ms`. Prefer a WaitQueue. */
void fiber_fn fiber_suspend(int64_t deadline_ms);

/* Lets the loop poll and other fibers run. */
void fiber_fn fiber_yield();

/* Yields if the fiber has used up its time slice. For loops that might never block. */
void fiber_fn fiber_maybe_yield();

constexpr int64_t NO_TIMEOUT = INT64_MAX;

static inline int64_t get_time_ms()
{
    return g_get_monotonic_time() / 1000;
}
