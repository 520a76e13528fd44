/*
 * Deadlines, cancellation, and the synchronization primitives that respect them.
 *
 * Every wait takes a Scope. It fails with ERROR_TIMEOUT or ERROR_CANCELLED when that scope or an
 * ancestor ends. A nullptr scope never ends. Scopes usually live on the stack:
 *
 *     g_auto(Scope) read_scope = {};
 *     scope_init(&read_scope, scope, 5000);
 */
#pragma once

#include "io/fiber.h"

/* A condition variable for fibers. Zero-initialized, it is empty. */
typedef GQueue WaitQueue;

typedef struct Scope Scope;
struct Scope {
    int64_t deadline_ms; /* on the clock of get_time_ms(), or NO_TIMEOUT */
    bool cancelled;
    Scope *parent;
    GList link; /* in `parent->children` */
    GQueue children;
    WaitQueue waiters;
};

/* `timeout_ms` may be NO_TIMEOUT. `scope` must not outlive `parent`. */
void scope_init(Scope *scope, Scope *parent, int64_t timeout_ms);
void scope_clear(Scope *scope);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Scope, scope_clear)

void scope_cancel(Scope *scope);

/* Restarts the timeout. Existing child scopes keep their deadlines. */
void scope_set_timeout(Scope *scope, int64_t timeout_ms);

/* Fails if `scope` is cancelled or past its deadline. */
bool scope_check(const Scope *scope, GError **error);

/* Wake-ups can be spurious, so call this in a loop that rechecks the condition. */
bool fiber_fn waitq_wait(WaitQueue *queue, Scope *scope, GError **error);
void waitq_wake(WaitQueue *queue);

/* Sleeps for `ms`. Fails if `scope` ends first. */
bool fiber_fn scope_sleep(Scope *scope, int64_t ms, GError **error);

/* A FIFO semaphore. Zero-initialized, it is a mutex. */
typedef struct {
    unsigned capacity; /* 0 means 1 */
    unsigned holder_count;
    WaitQueue waiters;
} Semaphore;

Semaphore *fiber_fn semaphore_acquire(Semaphore *semaphore, Scope *scope, GError **error);
void semaphore_release(Semaphore *semaphore);

/* Assign the result of semaphore_acquire() to a g_autoptr of this type to release it on exit. */
typedef Semaphore SemaphoreGuard;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SemaphoreGuard, semaphore_release)

/* Fibers that share a scope, and finish before the group is cleared. */
typedef struct {
    Scope scope;
    unsigned running_count;
    WaitQueue changed;
} FiberGroup;

void fiber_group_init(FiberGroup *group, Scope *parent);
void fiber_group_spawn(FiberGroup *group, FiberFunc *func, void *data);

/*
 * Waits until every fiber has returned. Cannot be cancelled, so the fibers must use `group->scope`.
 */
void fiber_fn fiber_group_wait(FiberGroup *group);

/* Like fiber_group_wait(), but returns early when `scope` ends. */
void fiber_fn fiber_group_wait_in_scope(FiberGroup *group, Scope *scope);

/* Cancels the fibers and waits for them. This is the only cleanup function that may yield. */
void fiber_fn fiber_group_clear(FiberGroup *group);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(FiberGroup, fiber_group_clear)
