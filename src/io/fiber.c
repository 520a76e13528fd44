#include "io/fiber.h"

#include "base/units.h"

#include <sys/mman.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#include <sanitizer/lsan_interface.h>
#define IF_ASAN(call) call
#else
#define IF_ASAN(call)
#endif

/* Parsing JSON at the maximum depth needs 611 KiB. Untouched pages cost no memory. */
constexpr size_t STACK_BYTES = 2 * MiB;
constexpr size_t GUARD_BYTES = 64 * KiB;

constexpr unsigned MAX_IDLE_FIBERS = 32;
constexpr int64_t TIME_SLICE_US = 250;

struct Fiber {
    GList link; /* in `scheduler.ready` or `scheduler.idle` */
    bool is_ready;
    FiberFunc *func; /* nullptr after it has returned */
    void *data;
    uv_timer_t timer;
    char *stack;
    void *fake_stack; /* for AddressSanitizer */
    ucontext_t context;
};

static struct {
    uv_check_t after_poll;           /* runs the ready fibers */
    uv_idle_t poll_without_blocking; /* active while `ready` is not empty */
    GQueue ready;
    GQueue idle;    /* finished fibers, kept to reuse their stacks */
    unsigned count; /* fibers that have been spawned and have not finished */
    Fiber *current;
    Fiber *main_fiber;
    int64_t resumed_us;
    ucontext_t context;
    const void *stack;
    size_t stack_bytes;
} scheduler;

uv_loop_t *fiber_get_loop()
{
    return uv_default_loop();
}

Fiber *fiber_get_current()
{
    g_assert(scheduler.current);
    return scheduler.current;
}

unsigned fiber_get_count()
{
    return scheduler.count;
}

static void fiber_fn switch_to_scheduler(Fiber *self)
{
    IF_ASAN(
        __sanitizer_start_switch_fiber(&self->fake_stack, scheduler.stack, scheduler.stack_bytes));
    swapcontext(&self->context, &scheduler.context);
    IF_ASAN(__sanitizer_finish_switch_fiber(self->fake_stack, nullptr, nullptr));
}

static void fiber_fn run_fiber_loop()
{
    IF_ASAN(__sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_bytes));
    for (Fiber *self = scheduler.current;; switch_to_scheduler(self)) {
        self->func(self->data);
        self->func = nullptr;
    }
}

static Fiber *fiber_new()
{
    Fiber *volatile fiber = g_new0(Fiber, 1);
    fiber->link.data = fiber;
    fiber->stack = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (fiber->stack == MAP_FAILED || mprotect(fiber->stack, GUARD_BYTES, PROT_NONE) != 0)
        g_error("cannot map a fiber stack of %zu bytes", STACK_BYTES);
    IF_ASAN(__asan_unpoison_memory_region(fiber->stack, STACK_BYTES));
    IF_ASAN(__lsan_register_root_region(fiber->stack, STACK_BYTES));
    uv_timer_init(fiber_get_loop(), &fiber->timer);

    getcontext(&fiber->context);
    fiber->context.uc_stack = (stack_t){.ss_sp = fiber->stack, .ss_size = STACK_BYTES};
    makecontext(&fiber->context, run_fiber_loop, 0);
    /* Otherwise AddressSanitizer forgets this stack's red zones at every switch. */
    fiber->context.uc_stack = (stack_t){};
    return fiber;
}

static void fiber_free(uv_handle_t *timer)
{
    Fiber *fiber = container_of(timer, Fiber, timer);
    IF_ASAN(__lsan_unregister_root_region(fiber->stack, STACK_BYTES));
    munmap(fiber->stack, STACK_BYTES);
    g_free(fiber);
}

static void resume_fiber(Fiber *fiber)
{
    scheduler.current = fiber;
    scheduler.resumed_us = g_get_monotonic_time();
    IF_ASAN(void *fake_stack);
    IF_ASAN(__sanitizer_start_switch_fiber(&fake_stack, fiber->stack, STACK_BYTES));
    swapcontext(&scheduler.context, &fiber->context);
    IF_ASAN(__sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr));
    scheduler.current = nullptr;

    if (fiber->func)
        return;
    scheduler.count--;
    if (fiber == scheduler.main_fiber)
        uv_stop(fiber_get_loop());
    if (scheduler.idle.length < MAX_IDLE_FIBERS)
        g_queue_push_head_link(&scheduler.idle, &fiber->link);
    else
        uv_close((uv_handle_t *)&fiber->timer, fiber_free);
}

/* Fibers woken during this pass run in the next one, so that they cannot starve the poll. */
static void run_ready_fibers(uv_check_t *)
{
    for (guint count = scheduler.ready.length; count > 0; count--) {
        Fiber *fiber = g_queue_pop_head_link(&scheduler.ready)->data;
        fiber->is_ready = false;
        resume_fiber(fiber);
    }
    if (scheduler.ready.length == 0)
        uv_idle_stop(&scheduler.poll_without_blocking);
}

static void on_idle(uv_idle_t *)
{
}

void fiber_wake(Fiber *fiber)
{
    if (fiber->is_ready)
        return;
    fiber->is_ready = true;
    g_queue_push_tail_link(&scheduler.ready, &fiber->link);
    uv_idle_start(&scheduler.poll_without_blocking, on_idle);
}

void fiber_spawn(FiberFunc *func, void *data)
{
    GList *idle = g_queue_pop_head_link(&scheduler.idle);
    Fiber *fiber = idle ? idle->data : fiber_new();
    fiber->func = func;
    fiber->data = data;
    scheduler.count++;
    fiber_wake(fiber);
}

static void on_deadline(uv_timer_t *timer)
{
    fiber_wake(container_of(timer, Fiber, timer));
}

void fiber_fn fiber_suspend(int64_t deadline_ms)
{
    Fiber *self = fiber_get_current();
    if (deadline_ms != NO_TIMEOUT) {
        uv_update_time(fiber_get_loop());
        uv_timer_start(&self->timer, on_deadline, (uint64_t)MAX(deadline_ms - get_time_ms(), 0), 0);
    }
    switch_to_scheduler(self);
    uv_timer_stop(&self->timer);
}

void fiber_fn fiber_yield()
{
    fiber_wake(fiber_get_current());
    fiber_suspend(NO_TIMEOUT);
}

void fiber_fn fiber_maybe_yield()
{
    if (g_get_monotonic_time() - scheduler.resumed_us > TIME_SLICE_US)
        fiber_yield();
}

void fiber_run_main(FiberFunc *func, void *data)
{
    uv_idle_init(fiber_get_loop(), &scheduler.poll_without_blocking);
    uv_check_init(fiber_get_loop(), &scheduler.after_poll);
    uv_check_start(&scheduler.after_poll, run_ready_fibers);

    fiber_spawn(func, data);
    scheduler.main_fiber = g_queue_peek_tail(&scheduler.ready);
    uv_run(fiber_get_loop(), UV_RUN_DEFAULT);

    uv_close((uv_handle_t *)&scheduler.poll_without_blocking, nullptr);
    uv_close((uv_handle_t *)&scheduler.after_poll, nullptr);
    uv_run(fiber_get_loop(), UV_RUN_NOWAIT);
}
