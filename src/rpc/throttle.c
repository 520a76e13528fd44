#include "rpc/throttle.h"

void throttle_init(Throttle *throttle, Scope *scope, int64_t interval_ms, FiberFunc *flush,
                   void *data)
{
    *throttle = (Throttle){.interval_ms = interval_ms, .flush = flush, .data = data};
    fiber_group_init(&throttle->sender, scope);
}

static void fiber_fn flush_pending_updates(void *data)
{
    Throttle *throttle = data;
    Scope *scope = &throttle->sender.scope;
    while (throttle->is_pending && scope_sleep(scope, throttle->interval_ms, nullptr)) {
        throttle->is_pending = false;
        throttle->flush(throttle->data);
    }
}

void throttle_trigger(Throttle *throttle)
{
    throttle->is_pending = true;
    if (!throttle->sender.running_count && !throttle->sender.scope.cancelled)
        fiber_group_spawn(&throttle->sender, flush_pending_updates, throttle);
}

void throttle_cancel(Throttle *throttle)
{
    scope_cancel(&throttle->sender.scope);
}

void fiber_fn throttle_clear(Throttle *throttle)
{
    fiber_group_clear(&throttle->sender);
}
