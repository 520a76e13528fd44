/*
 * Most jobs take a millisecond and starting a worker takes hundreds, so a waiter alone does not
 * justify a new worker. A principal with waiters gets up to one worker per CPU. Workers that have
 * been on one job for LONG_JOB_MS are not counted, because they are probably blocked on I/O.
 *
 * A caller first acquires a permit from `quota`, which limits concurrency and guarantees that a
 * slot can be allocated. If no worker is idle, the caller then enters `wait_queue`, where it
 * receives the next worker of its principal that is released or started, or the startup error.
 *
 * One fiber, maintain_pool(), starts workers for the waiters and removes expired idle workers.
 */
#include "isolate/worker_pool.h"

constexpr int LONG_JOB_MS = 50;
constexpr int RECENT_USE_MS = 5000;
constexpr int EXTRA_WORKER_IDLE_MS = 60 * 1000;
constexpr int ONLY_WORKER_IDLE_MS = 30 * 60 * 1000;
constexpr unsigned MAX_JOBS_PER_WORKER = 20'000; /* bounds leaks in a worker's libraries */

typedef struct {
    WorkerPool *workers;
    Principal *owner;
    WorkerSetup *setup; /* the last setup sent to the worker */
    Worker *worker;     /* nullptr during startup */
    bool in_use;
    QuotaPermit *permit; /* held while the worker is in use and not suspended */
    unsigned job_count;
    int64_t last_used_ms; /* time of the last acquire or release */
    Progress progress;
} WorkerSlot;

typedef struct {
    const Principal *principal;
    const WorkerSetup *setup;
    Progress *progress;
    WorkerSlot *slot;
    GError *error;
    WaitQueue completed;
} WorkerWaiter;

struct WorkerPool {
    Pool *sandbox_pool;
    DepsStore *store;
    const WorkerKind *kind;
    Quota quota;
    unsigned max_slots;
    unsigned suspended_count;
    unsigned cpu_count;
    GPtrArray *slots;
    GQueue wait_queue; /* of WorkerWaiter */
    FiberGroup fibers;
    WaitQueue changed;
};

typedef struct {
    unsigned slot_count, starting_count;
    unsigned available_soon_count; /* starting, idle, or in use for less than LONG_JOB_MS */
    unsigned waiter_count;
} PrincipalUsage;

static bool is_same_principal(const Principal *a, const Principal *b)
{
    return g_str_equal(a->id, b->id);
}

static bool is_idle(const WorkerSlot *slot)
{
    return slot->worker && !slot->in_use;
}

static PrincipalUsage get_principal_usage(const WorkerPool *workers, const Principal *principal)
{
    PrincipalUsage usage = {};
    int64_t now = get_time_ms();
    for (guint i = 0; i < workers->slots->len; i++) {
        const WorkerSlot *slot = workers->slots->pdata[i];
        if (!is_same_principal(slot->owner, principal))
            continue;
        usage.slot_count++;
        usage.starting_count += !slot->worker;
        usage.available_soon_count += !slot->in_use || now < slot->last_used_ms + LONG_JOB_MS;
    }
    for (const GList *link = workers->wait_queue.head; link; link = link->next)
        usage.waiter_count += is_same_principal(((WorkerWaiter *)link->data)->principal, principal);
    return usage;
}

static void slot_free(void *data)
{
    WorkerSlot *slot = data;
    g_clear_pointer(&slot->worker, worker_free);
    worker_setup_free(slot->setup);
    principal_free(slot->owner);
    g_free(slot);
}

static WorkerSlot *mark_worker_in_use(WorkerSlot *slot)
{
    slot->in_use = true;
    slot->job_count++;
    slot->last_used_ms = get_time_ms();
    return slot;
}

/* Removes the first waiter of `principal` from the queue and wakes it. Returns nullptr if none. */
static WorkerWaiter *dequeue_waiter(WorkerPool *workers, const Principal *principal)
{
    for (GList *link = workers->wait_queue.head; link; link = link->next) {
        WorkerWaiter *waiter = link->data;
        if (is_same_principal(waiter->principal, principal)) {
            g_queue_delete_link(&workers->wait_queue, link);
            waitq_wake(&waiter->completed);
            return waiter;
        }
    }
    return nullptr;
}

static void release_slot(WorkerSlot *slot)
{
    slot->in_use = false;
    slot->last_used_ms = get_time_ms();
    WorkerWaiter *waiter = dequeue_waiter(slot->workers, slot->owner);
    if (waiter)
        waiter->slot = mark_worker_in_use(slot);
    else if (slot->workers->wait_queue.length)
        waitq_wake(&slot->workers->changed); /* the slot can be evicted for another principal */
}

static void forward_progress(Progress *self, const char *label, uint64_t done, uint64_t total)
{
    const WorkerSlot *slot = container_of(self, WorkerSlot, progress);
    for (const GList *link = slot->workers->wait_queue.head; link; link = link->next) {
        const WorkerWaiter *waiter = link->data;
        if (is_same_principal(waiter->principal, slot->owner))
            progress_report(waiter->progress, label, done, total);
    }
}

/* Continues if the waiter is cancelled, because the next waiter would repeat the same install. */
static void fiber_fn start_slot_worker(void *data)
{
    WorkerSlot *slot = data;
    WorkerPool *workers = slot->workers;
    g_autoptr(GError) error = nullptr;
    Scope *scope = &workers->fibers.scope;
    g_autoptr(Worker) worker = worker_start(workers->sandbox_pool, workers->store, workers->kind,
                                            slot->owner, &slot->progress, scope, &error);
    bool ready = worker && worker_apply_setup(worker, slot->setup, scope, &error);
    waitq_wake(&workers->changed);
    if (ready) {
        slot->worker = g_steal_pointer(&worker);
        release_slot(slot);
        return;
    }
    /* Each failure fails at least one waiter, so that startup is not retried indefinitely. */
    bool is_only_slot = get_principal_usage(workers, slot->owner).slot_count == 1;
    for (WorkerWaiter *waiter; (waiter = dequeue_waiter(workers, slot->owner));) {
        waiter->error = g_error_copy(error);
        if (!is_only_slot)
            break;
    }
    g_ptr_array_remove(workers->slots, slot);
}

static void add_slot(WorkerPool *workers, const Principal *principal, const WorkerSetup *setup)
{
    WorkerSlot *slot = g_new(WorkerSlot, 1);
    *slot = (WorkerSlot){.workers = workers,
                         .owner = principal_copy(principal),
                         .setup = worker_setup_copy(setup),
                         .progress.report = forward_progress};
    g_ptr_array_add(workers->slots, slot);
    fiber_group_spawn(&workers->fibers, start_slot_worker, slot);
}

/*
 * Selects an idle slot to evict for a principal that has `requester_slot_count` slots. The least
 * recently used slot is chosen, preferring principals that have more than one. A recently used slot
 * is evicted only to balance the slot counts; otherwise busy principals would keep evicting and
 * restarting each other's workers.
 */
static WorkerSlot *select_slot_to_evict(const WorkerPool *workers, unsigned requester_slot_count)
{
    WorkerSlot *selected = nullptr;
    bool is_selected_extra = false;
    for (guint i = 0; i < workers->slots->len; i++) {
        WorkerSlot *slot = workers->slots->pdata[i];
        if (!is_idle(slot))
            continue;
        unsigned owner_slot_count = get_principal_usage(workers, slot->owner).slot_count;
        bool is_recently_used = get_time_ms() < slot->last_used_ms + RECENT_USE_MS;
        if (requester_slot_count && is_recently_used &&
            owner_slot_count <= requester_slot_count + 1)
            continue;
        bool is_extra = owner_slot_count > 1;
        if (!selected ||
            (is_extra == is_selected_extra ? slot->last_used_ms < selected->last_used_ms
                                           : is_extra)) {
            selected = slot;
            is_selected_extra = is_extra;
        }
    }
    return selected;
}

static bool ensure_slot_capacity(WorkerPool *workers, unsigned requester_slot_count)
{
    while (workers->slots->len >= workers->max_slots + workers->suspended_count) {
        WorkerSlot *slot = select_slot_to_evict(workers, requester_slot_count);
        if (!slot)
            return false;
        g_ptr_array_remove(workers->slots, slot);
    }
    return true;
}

static void start_workers_for_waiters(WorkerPool *workers)
{
    for (const GList *link = workers->wait_queue.head; link; link = link->next) {
        const WorkerWaiter *waiter = link->data;
        PrincipalUsage usage = get_principal_usage(workers, waiter->principal);
        bool needs_worker = usage.starting_count < usage.waiter_count &&
                            usage.available_soon_count < workers->cpu_count;
        if (needs_worker && ensure_slot_capacity(workers, usage.slot_count))
            add_slot(workers, waiter->principal, waiter->setup);
    }
}

static void remove_expired_workers(WorkerPool *workers)
{
    for (guint i = workers->slots->len; i-- > 0;) {
        const WorkerSlot *slot = workers->slots->pdata[i];
        int64_t idle_timeout_ms = get_principal_usage(workers, slot->owner).slot_count > 1
                                      ? EXTRA_WORKER_IDLE_MS
                                      : ONLY_WORKER_IDLE_MS;
        if (is_idle(slot) && get_time_ms() >= slot->last_used_ms + idle_timeout_ms)
            g_ptr_array_remove_index(workers->slots, i);
    }
}

static void fiber_fn maintain_pool(void *data)
{
    WorkerPool *workers = data;
    while (scope_check(&workers->fibers.scope, nullptr)) {
        start_workers_for_waiters(workers);
        remove_expired_workers(workers);

        g_auto(Scope) timeout_scope = {};
        scope_init(&timeout_scope, &workers->fibers.scope,
                   workers->wait_queue.length ? LONG_JOB_MS
                   : workers->slots->len      ? EXTRA_WORKER_IDLE_MS
                                              : NO_TIMEOUT);
        waitq_wait(&workers->changed, &timeout_scope, nullptr);
    }
}

WorkerPool *worker_pool_new(Pool *sandbox_pool, DepsStore *store, const WorkerKind *kind,
                            unsigned max_concurrent)
{
    const Settings *settings = pool_get_runtime(sandbox_pool)->settings;
    WorkerPool *workers = g_new(WorkerPool, 1);
    *workers = (WorkerPool){
        .sandbox_pool = sandbox_pool,
        .store = store,
        .kind = kind,
        .quota = {.capacity = max_concurrent,
                  .timeout_ms = settings->queue_timeout_ms,
                  .unit_name = "worker",
                  .timeout_hint = "raise SANDPIT_ISOLATE_WORKERS"},
        .max_slots = MAX(max_concurrent, (unsigned)settings->isolate_workers),
        .cpu_count = g_get_num_processors(),
        .slots = g_ptr_array_new_with_free_func(slot_free),
    };
    fiber_group_init(&workers->fibers, nullptr);
    fiber_group_spawn(&workers->fibers, maintain_pool, workers);
    return workers;
}

void fiber_fn worker_pool_free(WorkerPool *workers)
{
    fiber_group_clear(&workers->fibers);
    g_ptr_array_unref(workers->slots);
    g_free(workers);
}

const Settings *worker_pool_get_settings(const WorkerPool *workers)
{
    return pool_get_runtime(workers->sandbox_pool)->settings;
}

static bool has_setup(const WorkerSlot *slot, const WorkerSetup *setup)
{
    return g_str_equal(slot->setup->key, setup->key);
}

/*
 * Prefers a slot that already has `setup`, then the lowest index, so that later slots can expire.
 */
static WorkerSlot *find_idle_slot(WorkerPool *workers, const Principal *principal,
                                  const WorkerSetup *setup)
{
    WorkerSlot *best = nullptr;
    for (guint i = workers->slots->len; i-- > 0;) {
        WorkerSlot *slot = workers->slots->pdata[i];
        if (!is_idle(slot) || !is_same_principal(slot->owner, principal))
            continue;
        if (!worker_is_usable(slot->worker))
            g_ptr_array_remove_index(workers->slots, i);
        else if (!best || has_setup(slot, setup) || !has_setup(best, setup))
            best = slot;
    }
    return best;
}

static WorkerSlot *fiber_fn wait_for_slot(WorkerPool *workers, WorkerWaiter *waiter, Scope *scope,
                                          GError **error)
{
    g_queue_push_tail(&workers->wait_queue, waiter);
    waitq_wake(&workers->changed);
    while (!waiter->slot && !waiter->error && waitq_wait(&waiter->completed, scope, nullptr))
        continue;

    if (waiter->error)
        fail_with(error, &waiter->error);
    else if (!waiter->slot && g_queue_remove(&workers->wait_queue, waiter))
        scope_check(scope, error);
    return waiter->slot;
}

void worker_pool_prewarm(WorkerPool *workers, const Principal *principal, const WorkerSetup *setup)
{
    if (get_principal_usage(workers, principal).slot_count == 0 && ensure_slot_capacity(workers, 0))
        add_slot(workers, principal, setup);
}

QuotaPermit *fiber_fn worker_pool_acquire_permit(WorkerPool *workers, const Principal *principal,
                                                 Scope *scope, GError **error)
{
    return quota_acquire(&workers->quota, principal, scope, error);
}

Worker *fiber_fn worker_pool_acquire(WorkerPool *workers, const Principal *principal,
                                     const WorkerSetup *setup, Progress *progress, Scope *scope,
                                     GError **error)
{
    g_autoptr(QuotaPermit) permit = worker_pool_acquire_permit(workers, principal, scope, error);
    if (!permit)
        return nullptr;
    WorkerSlot *slot = find_idle_slot(workers, principal, setup);
    WorkerWaiter waiter = {.principal = principal, .setup = setup, .progress = progress};
    slot = slot ? mark_worker_in_use(slot) : wait_for_slot(workers, &waiter, scope, error);
    if (!slot)
        return nullptr;
    slot->permit = g_steal_pointer(&permit);
    if (has_setup(slot, setup))
        return slot->worker;

    if (!worker_apply_setup(slot->worker, setup, scope, error)) {
        worker_pool_release(workers, slot->worker, false);
        return nullptr;
    }
    worker_setup_free(slot->setup);
    slot->setup = worker_setup_copy(setup);
    return slot->worker;
}

static WorkerSlot *find_worker_slot(const WorkerPool *workers, const Worker *worker)
{
    WorkerSlot **slot = (WorkerSlot **)workers->slots->pdata;
    while ((*slot)->worker != worker)
        slot++;
    return *slot;
}

void worker_pool_release(WorkerPool *workers, Worker *worker, bool is_reusable)
{
    WorkerSlot *slot = find_worker_slot(workers, worker);
    g_clear_pointer(&slot->permit, quota_release);
    if (is_reusable && worker_is_usable(worker) && slot->job_count < MAX_JOBS_PER_WORKER) {
        release_slot(slot);
        return;
    }

    /* Replace a principal's only worker immediately, so that the next call finds one started. */
    if (get_principal_usage(workers, slot->owner).slot_count == 1)
        add_slot(workers, slot->owner, slot->setup);
    g_ptr_array_remove(workers->slots, slot);
    waitq_wake(&workers->changed);
}

void worker_pool_set_suspended(WorkerPool *workers, const Worker *worker, bool is_suspended)
{
    WorkerSlot *slot = find_worker_slot(workers, worker);
    g_clear_pointer(&slot->permit, quota_release);
    slot->permit = is_suspended ? nullptr : quota_force_acquire(&workers->quota, slot->owner);
    workers->suspended_count += is_suspended ? 1 : -1;
    waitq_wake(&workers->changed);
}

WorkerPoolStats worker_pool_get_stats(const WorkerPool *workers)
{
    return (WorkerPoolStats){
        .workers = workers->slots->len,
        .busy = workers->quota.used - workers->wait_queue.length,
        .queued = workers->quota.waiter_count + workers->wait_queue.length,
    };
}
