#include "io/scope.h"

void scope_init(Scope *scope, Scope *parent, int64_t timeout_ms)
{
    *scope = (Scope){.parent = parent, .link.data = scope};
    scope_set_timeout(scope, timeout_ms);
    if (parent) {
        scope->cancelled = parent->cancelled;
        g_queue_push_tail_link(&parent->children, &scope->link);
    }
}

void scope_set_timeout(Scope *scope, int64_t timeout_ms)
{
    scope->deadline_ms = timeout_ms == NO_TIMEOUT ? NO_TIMEOUT : get_time_ms() + timeout_ms;
    if (scope->parent)
        scope->deadline_ms = MIN(scope->deadline_ms, scope->parent->deadline_ms);
    waitq_wake(&scope->waiters);
}

void scope_clear(Scope *scope)
{
    g_assert(scope->children.length == 0 && scope->waiters.length == 0);
    if (scope->parent)
        g_queue_unlink(&g_steal_pointer(&scope->parent)->children, &scope->link);
}

void scope_cancel(Scope *scope)
{
    scope->cancelled = true;
    waitq_wake(&scope->waiters);
    for (GList *child = scope->children.head; child; child = child->next)
        scope_cancel(child->data);
}

bool scope_check(const Scope *scope, GError **error)
{
    if (scope && scope->cancelled)
        return fail(error, ERROR_CANCELLED, "cancelled");
    if (scope && scope->deadline_ms != NO_TIMEOUT && get_time_ms() >= scope->deadline_ms)
        return fail(error, ERROR_TIMEOUT, "timed out");
    return true;
}

/* Suspends until the fiber is woken, `scope` ends, or `deadline_ms` is reached. */
static bool fiber_fn suspend_in_scope(Scope *scope, int64_t deadline_ms, GError **error)
{
    if (!scope_check(scope, error))
        return false;
    if (!scope) {
        fiber_suspend(deadline_ms);
        return true;
    }
    GList link = {.data = fiber_get_current()};
    g_queue_push_tail_link(&scope->waiters, &link);
    fiber_suspend(MIN(deadline_ms, scope->deadline_ms));
    g_queue_unlink(&scope->waiters, &link);
    return scope_check(scope, error);
}

bool fiber_fn waitq_wait(WaitQueue *queue, Scope *scope, GError **error)
{
    GList link = {.data = fiber_get_current()};
    g_queue_push_tail_link(queue, &link);
    bool woken = suspend_in_scope(scope, NO_TIMEOUT, error);
    g_queue_unlink(queue, &link);
    return woken;
}

void waitq_wake(WaitQueue *queue)
{
    for (GList *waiter = queue->head; waiter; waiter = waiter->next)
        fiber_wake(waiter->data);
}

bool fiber_fn scope_sleep(Scope *scope, int64_t ms, GError **error)
{
    int64_t end_ms = ms == NO_TIMEOUT ? NO_TIMEOUT : get_time_ms() + ms;
    do {
        if (!suspend_in_scope(scope, end_ms, error))
            return false;
    } while (get_time_ms() < end_ms);
    return true;
}

static bool semaphore_is_full(const Semaphore *semaphore)
{
    return semaphore->holder_count >= MAX(semaphore->capacity, 1);
}

static void semaphore_wake_next(Semaphore *semaphore)
{
    if (semaphore->waiters.head && !semaphore_is_full(semaphore))
        fiber_wake(semaphore->waiters.head->data);
}

Semaphore *fiber_fn semaphore_acquire(Semaphore *semaphore, Scope *scope, GError **error)
{
    GList link = {.data = fiber_get_current()};
    g_queue_push_tail_link(&semaphore->waiters, &link);
    bool acquired = true;
    while (acquired && (semaphore->waiters.head != &link || semaphore_is_full(semaphore)))
        acquired = suspend_in_scope(scope, NO_TIMEOUT, error);
    g_queue_unlink(&semaphore->waiters, &link);

    semaphore->holder_count += acquired;
    semaphore_wake_next(semaphore);
    return acquired ? semaphore : nullptr;
}

void semaphore_release(Semaphore *semaphore)
{
    semaphore->holder_count--;
    semaphore_wake_next(semaphore);
}

typedef struct {
    FiberGroup *group;
    FiberFunc *func;
    void *data;
} GroupTask;

void fiber_group_init(FiberGroup *group, Scope *parent)
{
    *group = (FiberGroup){};
    scope_init(&group->scope, parent, NO_TIMEOUT);
}

static void fiber_fn run_task(void *data)
{
    g_autofree GroupTask *task = data;
    task->func(task->data);
    task->group->running_count--;
    waitq_wake(&task->group->changed);
}

void fiber_group_spawn(FiberGroup *group, FiberFunc *func, void *data)
{
    group->running_count++;
    GroupTask *task = g_new(GroupTask, 1);
    *task = (GroupTask){.group = group, .func = func, .data = data};
    fiber_spawn(run_task, task);
}

void fiber_fn fiber_group_wait_in_scope(FiberGroup *group, Scope *scope)
{
    while (group->running_count && waitq_wait(&group->changed, scope, nullptr))
        continue;
}

void fiber_fn fiber_group_wait(FiberGroup *group)
{
    fiber_group_wait_in_scope(group, nullptr);
}

void fiber_fn fiber_group_clear(FiberGroup *group)
{
    scope_cancel(&group->scope);
    fiber_group_wait(group);
    scope_clear(&group->scope);
}
