#include "manager/manager.h"

#include "deps/install.h"
#include "docker/image.h"
#include "docker/mounts.h"
#include "isolate/isolate.h"
#include "sandbox/gc.h"

#include <malloc.h>
#include <sys/resource.h>

constexpr unsigned MAX_NPM_QUERIES = 16;
constexpr rlim_t DESCRIPTOR_LIMIT = 65'536;
constexpr int64_t WARM_UP_DELAY_MS = 2; /* lets the reply to the current request go out first */
constexpr int64_t WARM_UP_INTERVAL_MS = 10'000;

static char *fiber_fn query_registry_url(void *data, Scope *scope, GError **error)
{
    const Manager *manager = data;
    return install_query_registry_url(manager->pool, manager->local, scope, error);
}

/* Every container, connection and upstream uses a descriptor, and the default limit is 1024. */
static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= DESCRIPTOR_LIMIT)
        return;
    limit.rlim_cur = MIN(limit.rlim_max, DESCRIPTOR_LIMIT);
    setrlimit(RLIMIT_NOFILE, &limit);
}

/*
 * Disables glibc's dynamic mmap threshold, which moves large buffers to the heap. There realloc()
 * stalls the event loop while it copies, and free() returns no memory to the kernel.
 */
static void configure_malloc(void)
{
    mallopt(M_MMAP_THRESHOLD, 2 << 20);
    mallopt(M_TRIM_THRESHOLD, 4 << 20);
}

Manager *fiber_fn manager_new(const Settings *settings, GError **error)
{
    Principal *local = principal_new_local(settings->role, error);
    if (!local)
        return nullptr;
    raise_descriptor_limit();
    configure_malloc();

    Manager *manager = g_new0(Manager, 1);
    manager->settings = settings;
    manager->local = local;
    manager->token_principals = g_ptr_array_new_with_free_func((GDestroyNotify)principal_free);
    manager->warming_principals = g_hash_table_new(nullptr, nullptr);
    runtime_context_init(&manager->runtime, settings);
    manager->runtime.npm_registry = registry_new(query_registry_url, manager);
    manager->pool = pool_new(&manager->runtime);
    manager->store = store_new(manager->pool, local);
    manager->sandboxes = sandbox_registry_new(manager->pool, &manager->results);
    manager->isolates = worker_pool_new(manager->pool, manager->store, &isolate_worker_kind,
                                        (unsigned)settings->isolate_workers);
    result_store_init(&manager->results, (uint64_t)settings->results_bytes);
    manager->npm_queries = (Quota){.capacity = MAX_NPM_QUERIES,
                                   .timeout_ms = settings->queue_timeout_ms,
                                   .unit_name = "registry query"};
    fiber_group_init(&manager->background, nullptr);
    manager->codemode =
        codemode_new(settings, manager->pool, manager->store, manager->isolates, error);
    if (!manager->codemode)
        g_clear_pointer(&manager, manager_free);
    return manager;
}

void fiber_fn manager_free(Manager *manager)
{
    fiber_group_clear(&manager->background);
    g_clear_pointer(&manager->codemode, codemode_free);
    worker_pool_free(manager->isolates);
    sandbox_registry_free(manager->sandboxes);
    store_free(manager->store);
    pool_free(manager->pool);
    image_cancel_pulls(&manager->runtime.engine);
    registry_free(manager->runtime.npm_registry);
    runtime_context_clear(&manager->runtime);
    result_store_clear(&manager->results);
    g_hash_table_unref(manager->warming_principals);
    g_ptr_array_unref(manager->token_principals);
    principal_free(manager->local);
    g_free(manager);
}

void manager_add_principal(Manager *manager, Principal *principal)
{
    g_ptr_array_add(manager->token_principals, principal);
}

typedef struct {
    Manager *manager;
    const Principal *principal;
} WarmUpArgs;

/* Pulls no image, and ignores errors: the first call encounters the same error and reports it. */
static void fiber_fn warm_up_principal(void *data)
{
    g_autofree WarmUpArgs *args = data;
    Manager *manager = args->manager;
    Scope *scope = &manager->background.scope;
    ContainerRequest request = {
        .principal = args->principal, .kind = CONTAINER_RUN, .never_pull = true};
    if (!scope_sleep(scope, WARM_UP_DELAY_MS, nullptr))
        return;
    bool is_prewarmed =
        manager->settings->pool_size && pool_prewarm(manager->pool, &request, scope, nullptr);
    sandbox_registry_restore_ports(manager->sandboxes, args->principal, scope, nullptr);

    request.kind = CONTAINER_INSTALL;
    if (is_prewarmed)
        is_prewarmed = pool_prewarm(manager->pool, &request, scope, nullptr);
    if (is_prewarmed && pool_wait_until_idle(manager->pool, scope))
        g_free(registry_get_root(manager->runtime.npm_registry, "", scope, nullptr));

    /* A token's idle containers expire, so a later client of that token needs another warm-up. */
    if (args->principal->name && scope_sleep(scope, WARM_UP_INTERVAL_MS, nullptr))
        g_hash_table_remove(manager->warming_principals, args->principal);
}

/* The second sweep finds the containers that were too young for the first. */
static void fiber_fn sweep_orphans(void *data)
{
    Manager *manager = data;
    Scope *scope = &manager->background.scope;
    EvictionStats freed = {};
    gc_remove_orphans(&manager->runtime, nullptr, &freed, scope, nullptr);
    if (scope_sleep(scope, (GC_MIN_ORPHAN_AGE_SECONDS + 1) * 1000, nullptr))
        gc_remove_orphans(&manager->runtime, nullptr, &freed, scope, nullptr);
}

void manager_warm_up(Manager *manager, const Principal *principal)
{
    const WarmUpArgs args = {.manager = manager, .principal = principal};
    if (g_hash_table_add(manager->warming_principals, (Principal *)principal))
        fiber_group_spawn(&manager->background, warm_up_principal, g_memdup2(&args, sizeof args));
    if (manager->has_warmed_up)
        return;
    manager->has_warmed_up = true;
    /* In a container or a systemd service, the cleanup helper is killed with its manager. */
    if (g_getenv(CONTAINERIZED_VARIABLE) || g_getenv("SYSTEMD_EXEC_PID"))
        fiber_group_spawn(&manager->background, sweep_orphans, manager);
}
