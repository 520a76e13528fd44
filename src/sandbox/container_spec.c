#include "sandbox/container_spec.h"

#include "base/units.h"
#include "docker/capabilities.h"
#include "docker/mounts.h"
#include "egress/policy.h"
#include "sandbox/cache_volume.h"
#include "sandbox/image_layer.h"
#include "wire/files_path.h"
#include "workspace/idmap_mount.h"

#include <inttypes.h>
#include <string.h>

/* Lets a server's administrator find the resources of a token. Absent for the local user. */
#define LABEL_TOKEN "sandpit.token"

constexpr int64_t DEFAULT_MEMORY_BYTES = 512 * MiB;
constexpr int64_t LARGE_MEMORY_BYTES = 2 * GiB;

const ContainerTraits container_traits[] = {
    [CONTAINER_RUN] = {.role = "run",
                       .store_access = STORE_READ,
                       .has_workspace = true,
                       .has_network = true},
    [CONTAINER_NAMED] = {.role = NAMED_ROLE,
                         .store_access = STORE_READ,
                         .has_workspace = true,
                         .has_network = true,
                         .outlives_manager = true},
    [CONTAINER_INSTALL] = {.role = "install", .store_access = STORE_NONE, .has_network = true},
    [CONTAINER_STORE] = {.role = "store", .store_access = STORE_WRITE},
    [CONTAINER_WORKER] = {.role = "worker", .store_access = STORE_READ},
};

static bool is_browser_or_chart_image(const char *image)
{
    static const char *const keywords[] = {"playwright", "puppeteer", "browser", "chrom", "chart"};
    for (size_t i = 0; i < G_N_ELEMENTS(keywords); i++) {
        if (strstr(image, keywords[i]))
            return true;
    }
    return false;
}

int64_t get_script_memory_bytes(const Settings *settings, const char *image)
{
    if (settings->memory_bytes)
        return settings->memory_bytes;
    return is_browser_or_chart_image(image) ? LARGE_MEMORY_BYTES : DEFAULT_MEMORY_BYTES;
}

static void choose_limits(ContainerSpec *spec, const Settings *settings)
{
    if (container_traits[spec->kind].has_workspace) {
        int64_t cpu_count = is_browser_or_chart_image(spec->image) ? 2 : 1;
        spec->memory_bytes = get_script_memory_bytes(settings, spec->image);
        spec->nano_cpus = settings->nano_cpus ?: cpu_count * NANO_CPUS_PER_CPU;
        spec->disk_bytes = settings->disk_bytes;
    } else {
        /* The configured limits are meant for scripts, and may be too low for npm. */
        spec->memory_bytes = MAX(settings->memory_bytes, LARGE_MEMORY_BYTES);
        spec->nano_cpus = 2 * NANO_CPUS_PER_CPU;
        spec->disk_bytes = MAX(settings->disk_bytes, settings->store_bytes);
    }
}

/* Whether a mount is worth trying. Another OCI runtime may not use the host's mount namespaces. */
static bool may_mount(const FilesDir *files, const Settings *settings)
{
    if (settings->always_copies_files)
        return false;
    if (files->info.st_uid != 0)
        return true;
    return !settings->runtime && idmap_mount_is_supported(files->fd, SANDBOX_UID);
}

/* A bind mount is writable only by the directory's owner, which a user namespace does not map. */
static bool fiber_fn open_files_dir(ContainerSpec *spec, RuntimeContext *runtime, Scope *scope,
                                    GError **error)
{
    spec->files = runtime_get_files_dir(runtime, spec->principal, error);
    if (!spec->files)
        return false;
    files_dir_clean(spec->files);
    EngineInfo engine_info;
    if (!engine_get_info(&runtime->engine, &engine_info, scope, error))
        return false;
    if (engine_info.has_user_namespace)
        spec->files->mode = FILES_COPIED;
    else if (spec->files->info.st_uid != 0)
        spec->uid = spec->files->info.st_uid;
    if (spec->files->mode == FILES_UNDETERMINED && !may_mount(spec->files, runtime->settings))
        spec->files->mode = FILES_COPIED;
    return true;
}

ContainerSpec *fiber_fn container_spec_new(RuntimeContext *runtime, const ContainerRequest *request,
                                           Progress *progress, Scope *scope, GError **error)
{
    g_autoptr(ContainerSpec) spec = g_rc_box_new0(ContainerSpec);
    spec->kind = request->kind;
    spec->principal = principal_copy(request->principal);
    spec->owner = spec->principal->id;
    spec->image = g_strdup(request->image ?: runtime->settings->image);
    spec->uid = SANDBOX_UID;
    spec->files_target = FILES_TARGET_DIR;
    choose_limits(spec, runtime->settings);
    if (request->memory_bytes)
        spec->memory_bytes = request->memory_bytes;

    bool has_workspace = container_traits[spec->kind].has_workspace;
    if (has_workspace && runtime->settings->files_dir &&
        !open_files_dir(spec, runtime, scope, error))
        return nullptr;

    /* Not cached, because the tag can move to another image at any time. */
    g_autoptr(ImageInfo) base_image =
        request->never_pull
            ? image_inspect(&runtime->engine, spec->image, scope, error)
            : image_inspect_or_pull(&runtime->engine, spec->image, progress, scope, error);
    if (!base_image)
        return nullptr;
    spec->base_image_id = g_strdup(base_image->id);
    spec->prepared_image = image_layer_prepare(runtime, base_image, spec->uid, scope, error);
    if (!spec->prepared_image)
        return nullptr;

    /* An installer is prewarmed by image name but requested by image id, so its key has no name. */
    spec->key = g_strdup_printf("%d %s %s %s %" PRId64 " %p", spec->kind, spec->owner,
                                has_workspace ? spec->image : "", spec->prepared_image,
                                spec->memory_bytes, (const void *)spec->files);
    return g_steal_pointer(&spec);
}

static void container_spec_clear(void *data)
{
    ContainerSpec *spec = data;
    principal_free(spec->principal);
    g_free(spec->image);
    g_free(spec->base_image_id);
    g_free(spec->prepared_image);
    g_free(spec->key);
    g_clear_pointer(&spec->files, files_dir_unref);
}

void container_spec_unref(ContainerSpec *spec)
{
    g_rc_box_release_full(spec, container_spec_clear);
}

gid_t container_spec_choose_owner_gid(const ContainerSpec *spec)
{
    if (!spec->files || spec->files->mode == FILES_COPIED)
        return 0;
    return OWNER_GID_BASE + (gid_t)g_random_int_range(0, OWNER_GID_COUNT);
}

char *format_store_volume_name(const char *owner)
{
    return g_strconcat("sandpit-store-1-", owner, nullptr);
}

static Labels *make_container_labels(const ContainerSpec *spec, const RuntimeContext *runtime,
                                     const ContainerInstance *instance)
{
    const ContainerTraits *traits = &container_traits[spec->kind];
    Labels *labels = runtime_make_labels(runtime, spec->owner, traits->role);
    labels_set(labels, LABEL_TOKEN, spec->principal->name);
    /* A container that outlives its manager copies its dependency set, and so needs no lock. */
    if (runtime->settings->runtime && traits->store_access == STORE_READ &&
        !traits->outlives_manager)
        labels_set(labels, LABEL_LOCKLESS, "1");
    for (const char *const *label = instance->extra_labels; label && *label; label += 2)
        labels_set(labels, label[0], label[1]);
    return labels;
}

static void configure_network(ContainerConfig *config, const ContainerTraits *traits,
                              const Settings *settings)
{
    config->allows_low_ports = true; /* the agent listens on ports 1, 2 and 53 */
    if (settings->network == NETWORK_BRIDGE && traits->has_network) {
        config->network = CONTAINER_NETWORK_BRIDGE;
        config->host_alias = HOST_ALIAS;
        return;
    }
    /*
     * Disabling skips the engine's network setup, which is half of the start time. But without
     * /etc/hosts, even `localhost` resolves only while a manager is attached.
     */
    config->network =
        traits->outlives_manager ? CONTAINER_NETWORK_NONE : CONTAINER_NETWORK_DISABLED;
    config->dns_server = "127.0.0.1";
}

bool fiber_fn container_spec_instantiate(const ContainerSpec *spec, RuntimeContext *runtime,
                                         const ContainerInstance *instance, GError **error)
{
    const ContainerTraits *traits = &container_traits[spec->kind];
    g_autofree char *user = g_strdup_printf("%u:%u", spec->uid, instance->owner_gid ?: spec->uid);
    g_autofree char *disk_limit = g_strdup_printf("%" PRId64, spec->disk_bytes);
    g_autoptr(Labels) labels = make_container_labels(spec, runtime, instance);
    ContainerMount mounts[2];
    ContainerConfig config = {
        .image = spec->prepared_image,
        .hostname = instance->name,
        .user = user,
        .command =
            (const char *[]){traits->outlives_manager ? "hold" : "serve", disk_limit, nullptr},
        .labels = labels,
        .limits = {.memory_bytes = spec->memory_bytes,
                   .nano_cpus = spec->nano_cpus,
                   .process_count = MAX_PROCESSES},
        .mounts = mounts,
        .oci_runtime = runtime->settings->runtime,
        .is_single_use = !traits->outlives_manager,
    };
    configure_network(&config, traits, runtime->settings);

    g_autofree char *store_volume = format_store_volume_name(spec->owner);
    g_autoptr(Labels) store_labels = labels_new();
    labels_set(store_labels, LABEL_SANDPIT, "1");
    labels_set(store_labels, LABEL_OWNER, spec->owner);
    labels_set(store_labels, LABEL_TOKEN, spec->principal->name);
    if (traits->store_access != STORE_NONE)
        mounts[config.mount_count++] =
            (ContainerMount){.source = store_volume,
                             .target = STORE_DIR,
                             .is_read_only = traits->store_access == STORE_READ,
                             .volume_labels = store_labels};

    g_autofree char *host_path =
        instance->owner_gid ? mounts_to_host_path(spec->files->path) : nullptr;
    g_autoptr(Labels) cache_labels = runtime_make_labels(runtime, spec->owner, CACHE_VOLUME_ROLE);
    if (host_path)
        mounts[config.mount_count++] =
            (ContainerMount){.type = MOUNT_BIND, .source = host_path, .target = spec->files_target};
    else if (instance->cache_volume)
        mounts[config.mount_count++] = (ContainerMount){.source = instance->cache_volume,
                                                        .target = spec->files_target,
                                                        .volume_labels = cache_labels};

    return runtime_create_container(runtime, instance->name, &config, error);
}
