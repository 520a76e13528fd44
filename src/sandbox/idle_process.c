#include "sandbox/idle_process.h"

void idle_process_clear(IdleProcess *idle)
{
    g_clear_pointer(&idle->process, records_free);
}

bool fiber_fn idle_process_prestart(IdleProcess *idle, bool is_awaited, Scope *scope,
                                    GError **error)
{
    g_autoptr(SemaphoreGuard) guard = semaphore_acquire(&idle->lock, scope, error);
    if (!guard)
        return false;
    /* Code in the sandbox can kill the idle process, for example with `pkill node`. */
    if (idle->process && !mux_stream_is_open(idle->process->stream))
        idle_process_clear(idle);
    if (!idle->process)
        idle->process = idle->start(idle->data, is_awaited, scope, error);
    return idle->process != nullptr;
}

Process *fiber_fn idle_process_take(IdleProcess *idle, Scope *scope, GError **error)
{
    if (!idle_process_prestart(idle, true, scope, error))
        return nullptr;
    return g_steal_pointer(&idle->process);
}
