#include "sandbox/gc.h"

#include "docker/container.h"
#include "docker/image.h"
#include "sandbox/cache_volume.h"
#include "sandbox/image_layer.h"

#include <unistd.h>

/* Removals are repeated, because one can overtake a create request that is still in progress. */
constexpr int64_t REPEAT_DELAY_MS = 2000;

typedef struct {
    RuntimeContext *runtime;
    char *name;
} PendingRemoval;

/* Ends after two consecutive responses from the engine. */
static void fiber_fn retry_removal(void *data)
{
    g_autofree PendingRemoval *removal = data;
    g_autofree char *name = removal->name;
    Scope *scope = &removal->runtime->removal_fibers.scope;
    int response_count = 0;
    do {
        g_autoptr(GError) error = nullptr;
        container_remove(&removal->runtime->engine, name, scope, &error);
        response_count = error_is(error, ERROR_LOST) ? 0 : response_count + 1;
        if (response_count == 2 && error_is(error, ERROR_FAILED))
            log_warning("cannot remove the container %s: %s", name, error->message);
    } while (response_count < 2 && scope_sleep(scope, REPEAT_DELAY_MS, nullptr));
}

void gc_schedule_removal(RuntimeContext *runtime, const char *name)
{
    const PendingRemoval removal = {.runtime = runtime, .name = g_strdup(name)};
    fiber_group_spawn(&runtime->removal_fibers, retry_removal, g_memdup2(&removal, sizeof removal));
}

static bool is_named_sandbox(const ContainerInfo *container)
{
    return g_str_equal(container_info_get_label(container, LABEL_ROLE), NAMED_ROLE);
}

static void fiber_fn sweep_manager(Engine *engine, const char *manager_id)
{
    g_autofree char *label = g_strconcat(LABEL_MANAGER "=", manager_id, nullptr);
    g_autoptr(GPtrArray) containers =
        container_list(engine, (const char *[]){label, nullptr}, nullptr, nullptr);
    for (guint i = 0; containers && i < containers->len; i++) {
        const ContainerInfo *container = containers->pdata[i];
        if (!is_named_sandbox(container))
            container_remove(engine, container->id, nullptr, nullptr);
    }
    cache_volumes_remove(engine, label, nullptr);
}

static void fiber_fn sweep_manager_with_retry(void *manager_id)
{
    g_auto(Engine) engine = {};
    sweep_manager(&engine, manager_id);
    scope_sleep(nullptr, REPEAT_DELAY_MS, nullptr);
    sweep_manager(&engine, manager_id);
}

bool gc_start_helper(RuntimeContext *runtime, GError **error)
{
    if (runtime->cleanup_helper && !runtime->cleanup_helper->has_exited)
        return true;
    g_clear_pointer(&runtime->cleanup_helper, child_free);
    const char *argv[] = {"/proc/self/exe", "janitor", runtime->manager_id, nullptr};
    runtime->cleanup_helper =
        child_spawn(&(ChildSpec){.argv = argv, .cwd = "/", .detached = true}, error);
    return runtime->cleanup_helper != nullptr;
}

int gc_run_helper(const char *manager_id)
{
    /* The manager holds the other end of stdin until it exits. */
    for (char byte; read(STDIN_FILENO, &byte, 1) > 0;)
        continue;
    fiber_run_main(sweep_manager_with_retry, (char *)manager_id);
    return 0;
}

static bool is_orphan(const ContainerInfo *container, const Principal *principal)
{
    const char *owner = container_info_get_label(container, LABEL_OWNER);
    if (principal && *owner && !g_str_equal(owner, principal->id))
        return false;
    return container->is_inactive && !is_named_sandbox(container) &&
           time(nullptr) - container->created_seconds > GC_MIN_ORPHAN_AGE_SECONDS;
}

bool fiber_fn gc_remove_orphans(RuntimeContext *runtime, const Principal *principal,
                                EvictionStats *freed, Scope *scope, GError **error)
{
    const char *labels[] = {LABEL_SANDPIT "=1", LABEL_OWNER, LABEL_ROLE, nullptr};
    g_autoptr(GPtrArray) containers = container_list(&runtime->engine, labels, scope, error);
    if (!containers)
        return false;
    for (guint i = 0; i < containers->len; i++) {
        const ContainerInfo *container = containers->pdata[i];
        if (is_orphan(container, principal))
            freed->count += container_remove(&runtime->engine, container->id, scope, nullptr);
    }
    g_autofree char *owner =
        principal ? g_strconcat(LABEL_OWNER "=", principal->id, nullptr) : nullptr;
    cache_volumes_remove(&runtime->engine, owner ?: LABEL_SANDPIT "=1", scope);
    return true;
}

bool fiber_fn gc_remove_images(RuntimeContext *runtime, int64_t min_age_seconds,
                               EvictionStats *freed, Scope *scope, GError **error)
{
    return image_remove_unused(&runtime->engine, PREPARED_REPOSITORY, min_age_seconds, freed, scope,
                               error);
}
