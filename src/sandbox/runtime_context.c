#include "sandbox/runtime_context.h"

#include "base/handle.h"
#include "base/hash.h"
#include "docker/capabilities.h"
#include "docker/container.h"
#include "npm/registry_proxy.h"
#include "sandbox/gc.h"

#include <unistd.h>

/* The total for all containers. Each connection uses two fibers. */
constexpr unsigned MAX_EGRESS_CONNECTIONS = 4096;

void runtime_context_init(RuntimeContext *runtime, const Settings *settings)
{
    *runtime = (RuntimeContext){
        .settings = settings,
        .manager_id = hash_generate_random_id(16),
        .prepared_images = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr),
        .egress_quota = {.capacity = MAX_EGRESS_CONNECTIONS},
        .registry_response_quota = {.capacity = PROXY_MAX_RESPONSES,
                                    .timeout_ms = settings->queue_timeout_ms,
                                    .unit_name = "registry response"},
    };
    fiber_group_init(&runtime->teardown_fibers, nullptr);
    fiber_group_init(&runtime->removal_fibers, nullptr);
}

void fiber_fn runtime_context_clear(RuntimeContext *runtime)
{
    fiber_group_wait(&runtime->teardown_fibers);
    fiber_group_clear(&runtime->removal_fibers);
    g_clear_pointer(&runtime->cleanup_helper, child_abandon);
    g_clear_pointer(&runtime->files, files_dir_unref);
    g_hash_table_unref(runtime->prepared_images);
    engine_clear(&runtime->engine);
    g_free(runtime->manager_id);
}

FilesDir *runtime_get_files_dir(RuntimeContext *runtime, const Principal *principal, GError **error)
{
    if (runtime->files && !files_dir_is_current(runtime->files))
        g_clear_pointer(&runtime->files, files_dir_unref);
    if (!runtime->files)
        runtime->files = files_dir_open(runtime->settings->files_dir, error);
    return runtime->files ? files_dir_get_for_principal(runtime->files, principal, error) : nullptr;
}

Labels *runtime_make_labels(const RuntimeContext *runtime, const char *owner, const char *role)
{
    g_autofree char *pid = g_strdup_printf("%d", getpid());
    Labels *labels = labels_new();
    labels_set(labels, LABEL_SANDPIT, "1");
    labels_set(labels, "mcp-sandbox", "true");
    labels_set(labels, "sandpit.pid", pid);
    labels_set(labels, LABEL_MANAGER, runtime->manager_id);
    labels_set(labels, LABEL_OWNER, owner);
    labels_set(labels, LABEL_ROLE, role);
    return labels;
}

bool fiber_fn runtime_create_container(RuntimeContext *runtime, const char *name,
                                       ContainerConfig *config, GError **error)
{
    Engine *engine = &runtime->engine;
    if (!engine_fit_limits(engine, runtime->settings->waived_limits, &config->limits, error))
        return false;
    if (!gc_start_helper(runtime, error))
        return false;
    return container_create(engine, name, config, nullptr, error);
}

char *generate_container_name(void)
{
    g_autofree char *handle = handle_new(hash_generate_random_id(16));
    return g_strconcat(CONTAINER_PREFIX, handle, nullptr);
}
