/*
 * The pool has one bucket for each ContainerSpec. Every change wakes reconcile_pool(), which
 * recomputes what to start and what to discard:
 *
 * - Waiting callers come first. Idle containers start only while no caller waits, and not right
 *   after an acquisition, when a start would compete with that call for CPU.
 * - A bucket that runs empty raises its idle target. An unused bucket lowers it, finally to zero.
 *   The total of the targets is bounded, and the most recently used buckets have priority.
 * - Only containers that run user code count toward `quota`. Their calls wait for installers and
 *   workers, so making those wait for the quota could deadlock.
 * - The number of concurrent starts is bounded. A start can be slow, so an owner with no start in
 *   progress is exempt from that bound.
 * - A caller first acquires a permit from `quota`, and idle containers hold none. A caller that
 *   reaches a bucket is therefore sure to get capacity, if necessary by eviction of an idle
 *   container. The bucket's queue waits for a start, and delivers its container or its error.
 */
#include "sandbox/pool.h"

#include "io/quota.h"

constexpr int64_t REFILL_DELAY_MS = 40;
constexpr int64_t SHRINK_AFTER_MS = 60'000;
constexpr int64_t EMPTY_AFTER_MS = 600'000;
constexpr unsigned MAX_GROWTH_FACTOR = 4; /* of a bucket's idle target, over the pool size */
constexpr unsigned MAX_STARTS_PER_CPU = 2;

typedef struct {
    Sandbox *sandbox;
    GError *error;
    WaitQueue completed;
    GList link;
} PoolWaiter;

typedef struct {
    Pool *pool;
    ContainerSpec *spec;
    bool is_default; /* the local user's default image, which never shrinks to zero */
    GQueue idle;     /* of Sandbox */
    GQueue waiters;  /* of PoolWaiter */
    unsigned starting_count;
    unsigned container_count; /* starting, idle, acquired or being removed */
    unsigned target_idle_count;
    int64_t last_used_ms;
    int64_t refill_ms; /* no idle container starts before this time */
} PoolBucket;

/* The `on_destroyed_data` of an acquired sandbox. That of an idle one is its PoolBucket. */
typedef struct {
    PoolBucket *bucket;
    QuotaPermit *permit; /* nullptr unless is_counted() */
} PoolLease;

struct Pool {
    RuntimeContext *runtime;
    GQueue buckets; /* the most recently used or served is last */
    unsigned starting_count;
    struct {
        unsigned total, starting, discarded;
    } counted; /* containers of the buckets that satisfy is_counted() */
    Quota quota;
    FiberGroup fibers;
    WaitQueue changed;
    bool is_dirty;
};

RuntimeContext *pool_get_runtime(const Pool *pool)
{
    return pool->runtime;
}

static void schedule_reconcile(Pool *pool)
{
    pool->is_dirty = true;
    waitq_wake(&pool->changed);
}

static bool is_counted(const PoolBucket *bucket)
{
    return bucket->spec->kind == CONTAINER_RUN;
}

static unsigned get_default_idle_count(const PoolBucket *bucket)
{
    unsigned size = (unsigned)bucket->pool->runtime->settings->pool_size;
    return is_counted(bucket) ? size : bucket->spec->kind == CONTAINER_WORKER ? 0 : MIN(size, 1);
}

/* At least enough for one principal: a fully grown bucket, an installer and a store writer. */
static unsigned get_max_idle_count(const Settings *settings)
{
    return (unsigned)MAX(settings->max_containers / 2, MAX_GROWTH_FACTOR * settings->pool_size + 2);
}

static void on_container_destroyed(void *data)
{
    PoolBucket *bucket = data;
    bucket->container_count--;
    bucket->pool->counted.total -= is_counted(bucket);
    schedule_reconcile(bucket->pool);
}

static void on_discarded_sandbox_destroyed(void *data)
{
    PoolBucket *bucket = data;
    bucket->pool->counted.discarded -= is_counted(bucket);
    on_container_destroyed(bucket);
}

static void discard_idle_sandbox(PoolBucket *bucket, Sandbox *sandbox)
{
    bucket->pool->counted.discarded += is_counted(bucket);
    sandbox->on_destroyed = on_discarded_sandbox_destroyed;
    sandbox_destroy(sandbox);
}

static void on_leased_sandbox_destroyed(void *data)
{
    g_autofree PoolLease *lease = data;
    on_container_destroyed(lease->bucket);
    g_clear_pointer(&lease->permit, quota_release);
}

/* Takes ownership of `permit`. */
static Sandbox *lease_sandbox(Sandbox *sandbox, QuotaPermit *permit)
{
    const PoolLease lease = {.bucket = sandbox->on_destroyed_data, .permit = permit};
    sandbox->on_destroyed = on_leased_sandbox_destroyed;
    sandbox->on_destroyed_data = g_memdup2(&lease, sizeof lease);
    return sandbox;
}

void pool_detach_lease(Pool *pool, Sandbox *sandbox)
{
    static const Principal anonymous = {.id = ""};
    PoolLease *lease = sandbox->on_destroyed_data;
    g_autoptr(QuotaPermit) previous_permit = lease->permit;
    lease->permit = quota_force_acquire(&pool->quota, &anonymous);
}

static void complete_waiter(PoolBucket *bucket, Sandbox *sandbox, const GError *error)
{
    PoolWaiter *waiter = g_queue_pop_head_link(&bucket->waiters)->data;
    waiter->sandbox = sandbox;
    waiter->error = error ? g_error_copy(error) : nullptr;
    waitq_wake(&waiter->completed);
}

static void add_unused_sandbox(PoolBucket *bucket, Sandbox *sandbox)
{
    sandbox->on_destroyed = on_container_destroyed;
    sandbox->on_destroyed_data = bucket;
    if (bucket->waiters.length)
        complete_waiter(bucket, sandbox, nullptr);
    else
        g_queue_push_tail(&bucket->idle, sandbox);
}

static void fiber_fn start_container(void *data)
{
    PoolBucket *bucket = data;
    Pool *pool = bucket->pool;
    g_autoptr(GError) error = nullptr;
    Sandbox *sandbox = sandbox_create(pool->runtime, bucket->spec, bucket->waiters.length > 0,
                                      &pool->fibers.scope, &error);
    bucket->starting_count--;
    pool->starting_count--;
    pool->counted.starting -= is_counted(bucket);
    schedule_reconcile(pool);
    if (!sandbox) {
        /* Another start would probably fail too, so only the next caller triggers one. */
        bucket->target_idle_count = 0;
        while (bucket->waiters.length > bucket->starting_count)
            complete_waiter(bucket, nullptr, error);
        on_container_destroyed(bucket);
        return;
    }
    add_unused_sandbox(bucket, sandbox);
}

static bool is_starting_for_owner(const Pool *pool, const char *owner)
{
    for (const GList *link = pool->buckets.head; link; link = link->next) {
        const PoolBucket *bucket = link->data;
        if (bucket->starting_count && is_counted(bucket) && g_str_equal(bucket->spec->owner, owner))
            return true;
    }
    return false;
}

static bool has_start_slot(const PoolBucket *bucket)
{
    return bucket->pool->counted.starting < MAX_STARTS_PER_CPU * g_get_num_processors() ||
           (bucket->waiters.length && !is_starting_for_owner(bucket->pool, bucket->spec->owner));
}

static bool try_start_container(PoolBucket *bucket)
{
    Pool *pool = bucket->pool;
    if (is_counted(bucket) &&
        (pool->counted.total >= pool->quota.capacity || !has_start_slot(bucket)))
        return false;
    bucket->starting_count++;
    bucket->container_count++;
    pool->starting_count++;
    pool->counted.starting += is_counted(bucket);
    pool->counted.total += is_counted(bucket);
    fiber_group_spawn(&pool->fibers, start_container, bucket);
    return true;
}

/* Discards idle containers, least recently used first, until there is capacity for every waiter. */
static void evict_for_waiters(Pool *pool)
{
    for (;;) {
        unsigned required_count = pool->counted.total - pool->counted.discarded;
        PoolBucket *oldest = nullptr;
        for (GList *link = pool->buckets.head; link; link = link->next) {
            PoolBucket *bucket = link->data;
            if (!is_counted(bucket))
                continue;
            required_count +=
                bucket->waiters.length - MIN(bucket->waiters.length, bucket->starting_count);
            if (bucket->idle.length && !oldest)
                oldest = bucket;
        }
        if (required_count <= pool->quota.capacity || !oldest)
            return;
        discard_idle_sandbox(oldest, g_queue_pop_head(&oldest->idle));
        oldest->target_idle_count = oldest->idle.length;
    }
}

/* Serves buckets round-robin, so that none starves. Returns whether any caller is waiting. */
static bool start_for_waiters(Pool *pool)
{
    bool has_waiters = false;
    for (GList *link = pool->buckets.head; link;) {
        PoolBucket *bucket = link->data;
        has_waiters = has_waiters || bucket->waiters.length;
        if (bucket->waiters.length > bucket->starting_count && try_start_container(bucket)) {
            g_queue_unlink(&pool->buckets, link);
            g_queue_push_tail_link(&pool->buckets, link);
            link = pool->buckets.head;
        } else {
            link = link->next;
        }
    }
    return has_waiters;
}

/* Subtracts the bucket's idle target from `idle_budget`. Returns the time of its next check. */
static int64_t reconcile_bucket(PoolBucket *bucket, unsigned *idle_budget, bool has_waiters)
{
    int64_t now = get_time_ms();
    if (now >= bucket->last_used_ms + SHRINK_AFTER_MS)
        bucket->target_idle_count = MIN(bucket->target_idle_count, get_default_idle_count(bucket));
    if (now >= bucket->last_used_ms + EMPTY_AFTER_MS && !bucket->is_default)
        bucket->target_idle_count = 0;
    bucket->target_idle_count = MIN(bucket->target_idle_count, *idle_budget);
    *idle_budget -= bucket->target_idle_count;

    while (bucket->idle.length > bucket->target_idle_count)
        discard_idle_sandbox(bucket, g_queue_pop_head(&bucket->idle));

    /* Starting an idle installer would slow down other starts and a running install. */
    bool must_wait = !is_counted(bucket) && (bucket->container_count > bucket->idle.length ||
                                             bucket->pool->starting_count);
    while (!has_waiters && !must_wait && now >= bucket->refill_ms &&
           bucket->idle.length + bucket->starting_count < bucket->target_idle_count &&
           try_start_container(bucket))
        continue;
    return now < bucket->refill_ms ? bucket->refill_ms : now + SHRINK_AFTER_MS;
}

static void bucket_free(void *data)
{
    PoolBucket *bucket = data;
    container_spec_unref(bucket->spec);
    g_free(bucket);
}

static void fiber_fn reconcile_pool(void *data)
{
    Pool *pool = data;
    while (scope_check(&pool->fibers.scope, nullptr)) {
        pool->is_dirty = false;
        evict_for_waiters(pool);
        bool has_waiters = start_for_waiters(pool);
        int64_t next_ms = NO_TIMEOUT;
        unsigned idle_budget = get_max_idle_count(pool->runtime->settings);
        for (GList *link = pool->buckets.tail, *previous; link; link = previous) {
            PoolBucket *bucket = link->data;
            previous = link->prev;
            int64_t bucket_ms = reconcile_bucket(bucket, &idle_budget, has_waiters);
            next_ms = MIN(next_ms, bucket_ms);
            if (!bucket->container_count && !bucket->target_idle_count && !bucket->waiters.length) {
                g_queue_delete_link(&pool->buckets, link);
                bucket_free(bucket);
            }
        }
        g_auto(Scope) sleep_scope = {};
        scope_init(&sleep_scope, &pool->fibers.scope,
                   next_ms == NO_TIMEOUT ? NO_TIMEOUT : next_ms - get_time_ms());
        if (!pool->is_dirty)
            waitq_wait(&pool->changed, &sleep_scope, nullptr);
    }
}

Pool *pool_new(RuntimeContext *runtime)
{
    Pool *pool = g_new0(Pool, 1);
    pool->runtime = runtime;
    pool->quota = (Quota){.capacity = (unsigned)runtime->settings->max_containers,
                          .timeout_ms = runtime->settings->queue_timeout_ms,
                          .unit_name = "container",
                          .timeout_hint = "stop some sandboxes, or raise SANDPIT_MAX_CONTAINERS"};
    fiber_group_init(&pool->fibers, nullptr);
    fiber_group_spawn(&pool->fibers, reconcile_pool, pool);
    return pool;
}

void fiber_fn pool_free(Pool *pool)
{
    fiber_group_clear(&pool->fibers);
    for (GList *link = pool->buckets.head; link; link = link->next)
        g_queue_clear_full(&((PoolBucket *)link->data)->idle, (GDestroyNotify)sandbox_destroy);
    fiber_group_wait(&pool->runtime->teardown_fibers);
    g_queue_clear_full(&pool->buckets, bucket_free);
    g_free(pool);
}

/* Whether `newer` replaces `older`, for example because the image's tag has moved. */
static bool is_replacement(const ContainerSpec *newer, const ContainerSpec *older)
{
    return newer->kind == older->kind && g_str_equal(newer->owner, older->owner) &&
           g_str_equal(newer->image, older->image) && newer->memory_bytes == older->memory_bytes;
}

/* A new bucket has the lowest priority, so that prewarming evicts no other idle container. */
static PoolBucket *touch_bucket(Pool *pool, ContainerSpec *spec)
{
    PoolBucket *bucket = nullptr;
    for (GList *link = pool->buckets.head; link; link = link->next) {
        PoolBucket *candidate = link->data;
        if (g_str_equal(candidate->spec->key, spec->key))
            bucket = candidate;
        else if (is_replacement(spec, candidate->spec))
            candidate->target_idle_count = 0;
    }
    if (!bucket) {
        bucket = g_new(PoolBucket, 1);
        *bucket = (PoolBucket){.pool = pool, .spec = g_rc_box_acquire(spec)};
        bucket->is_default = !spec->principal->name && is_counted(bucket) &&
                             g_str_equal(spec->image, pool->runtime->settings->image);
        g_queue_push_head(&pool->buckets, bucket);
    }
    bucket->last_used_ms = get_time_ms();
    bucket->target_idle_count = MAX(bucket->target_idle_count, get_default_idle_count(bucket));
    schedule_reconcile(pool);
    return bucket;
}

static Sandbox *fiber_fn take_sandbox(Pool *pool, ContainerSpec *spec, Scope *scope, GError **error)
{
    PoolBucket *bucket = touch_bucket(pool, spec);
    g_queue_remove(&pool->buckets, bucket);
    g_queue_push_tail(&pool->buckets, bucket);
    bucket->refill_ms = get_time_ms() + REFILL_DELAY_MS;
    for (Sandbox *sandbox; (sandbox = g_queue_pop_head(&bucket->idle));
         discard_idle_sandbox(bucket, sandbox)) {
        if (sandbox_is_open(sandbox))
            return sandbox;
    }
    if (is_counted(bucket) && bucket->container_count > bucket->starting_count)
        bucket->target_idle_count =
            MIN(bucket->target_idle_count + 1, MAX_GROWTH_FACTOR * get_default_idle_count(bucket));

    PoolWaiter waiter = {.link.data = &waiter};
    g_queue_push_tail_link(&bucket->waiters, &waiter.link);
    while (!waiter.sandbox && !waiter.error && waitq_wait(&waiter.completed, scope, nullptr))
        continue;
    if (waiter.error)
        return fail_with_null(error, &waiter.error);
    if (waiter.sandbox) {
        bucket->refill_ms = get_time_ms() + REFILL_DELAY_MS;
        return waiter.sandbox;
    }

    g_queue_unlink(&bucket->waiters, &waiter.link);
    schedule_reconcile(pool);
    scope_check(scope, error);
    return nullptr;
}

Sandbox *fiber_fn pool_acquire(Pool *pool, const ContainerRequest *request, Progress *progress,
                               Scope *scope, GError **error)
{
    g_autoptr(QuotaPermit) permit = nullptr;
    if (request->kind == CONTAINER_RUN) {
        permit = quota_acquire(&pool->quota, request->principal, scope, error);
        if (!permit)
            return nullptr;
    }

    /*
     * The retry rebuilds a prepared image that was pruned, or replaces a container that was lost
     * before its first use. There is no retry after the engine has timed out.
     */
    int64_t retry_deadline_ms = get_time_ms() + ENGINE_TIMEOUT_MS;
    for (int attempts_left = 2;;) {
        g_autoptr(ContainerSpec) spec =
            container_spec_new(pool->runtime, request, progress, scope, error);
        if (!spec)
            return nullptr;
        g_autoptr(GError) cause = nullptr;
        Sandbox *sandbox = take_sandbox(pool, spec, scope, &cause);
        if (sandbox)
            return lease_sandbox(sandbox, g_steal_pointer(&permit));
        bool is_transient = error_is(cause, ERROR_NOT_FOUND) || error_is(cause, ERROR_LOST);
        if (--attempts_left == 0 || !is_transient || get_time_ms() >= retry_deadline_ms)
            return fail_with_null(error, &cause);
    }
}

bool fiber_fn pool_probe(Pool *pool, const ContainerRequest *request, Progress *progress,
                         Scope *scope, GError **error)
{
    Sandbox *sandbox = pool_acquire(pool, request, progress, scope, error);
    if (!sandbox)
        return false;
    g_autofree PoolLease *lease = sandbox->on_destroyed_data;
    add_unused_sandbox(lease->bucket, sandbox);
    g_clear_pointer(&lease->permit, quota_release);
    schedule_reconcile(pool);
    return true;
}

bool fiber_fn pool_prewarm(Pool *pool, const ContainerRequest *request, Scope *scope,
                           GError **error)
{
    g_autoptr(ContainerSpec) spec =
        container_spec_new(pool->runtime, request, nullptr, scope, error);
    if (spec)
        touch_bucket(pool, spec);
    return spec != nullptr;
}

PoolStats pool_get_stats(const Pool *pool)
{
    PoolStats stats = {.starting = pool->starting_count, .queued = pool->quota.waiter_count};
    for (const GList *link = pool->buckets.head; link; link = link->next) {
        const PoolBucket *bucket = link->data;
        stats.warm += bucket->idle.length;
        stats.in_use += bucket->container_count - bucket->starting_count - bucket->idle.length;
        stats.queued += bucket->waiters.length;
    }
    return stats;
}

bool fiber_fn pool_wait_until_idle(Pool *pool, Scope *scope)
{
    fiber_yield();
    while (pool->starting_count) {
        if (!waitq_wait(&pool->changed, scope, nullptr))
            return false;
    }
    return true;
}
