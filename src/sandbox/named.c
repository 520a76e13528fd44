#include "sandbox/named.h"

#include "base/assets.h"
#include "base/handle.h"
#include "base/hash.h"
#include "docker/container.h"
#include "docker/mounts.h"
#include "sandbox/image_layer.h"
#include "sandbox/sandbox_record.h"
#include "wire/files_path.h"

#include <string.h>

/* The version of what the container stores: the labels below, its paths and those in STATE_DIR. */
#define FORMAT_VERSION "2"
#define UNLINKED_FORMAT_VERSION "1" /* ./files is not a link (wire/files_path.h) */

#define LABEL_FORMAT "sandpit.format"
#define LABEL_NAME "sandpit.name"
#define LABEL_IMAGE "sandpit.image"
#define LABEL_IMAGE_ID "sandpit.image-id"
#define LABEL_ASSETS "sandpit.assets"
#define LABEL_FILES "sandpit.files" /* the host path of ./files, or "" */

char *named_get_id(const Principal *principal, const char *name)
{
    g_autofree char *digest = hash_digest_strings(principal->id, name, nullptr);
    return handle_new(g_strdup_printf(CONTAINER_PREFIX "%.16s", digest));
}

bool fiber_fn named_create(RuntimeContext *runtime, const ContainerSpec *spec, const char *id,
                           const char *name, GError **error)
{
    const char *labels[] = {
        LABEL_FORMAT, FORMAT_VERSION, LABEL_NAME,     name,
        LABEL_IMAGE,  spec->image,    LABEL_IMAGE_ID, spec->base_image_id,
        LABEL_ASSETS, assets_digest,  LABEL_FILES,    spec->files ? spec->files->path : "",
        nullptr,
    };
    const ContainerInstance instance = {
        .name = id, .owner_gid = container_spec_choose_owner_gid(spec), .extra_labels = labels};
    if (!container_spec_instantiate(spec, runtime, &instance, error))
        return false;
    return sandbox_record_create(id, runtime->settings, error);
}

static bool has_label(const ContainerInfo *container, const char *key, const char *value)
{
    return g_str_equal(container_info_get_label(container, key), value);
}

static ContainerInfo *fiber_fn inspect_own_sandbox(RuntimeContext *runtime,
                                                   const Principal *principal, const char *id,
                                                   Scope *scope, GError **error)
{
    g_autoptr(ContainerInfo) container = container_inspect(&runtime->engine, id, scope, error);
    if (!container)
        return nullptr;
    if (!has_label(container, LABEL_OWNER, principal->id) ||
        !has_label(container, LABEL_ROLE, NAMED_ROLE))
        return fail_null(error, ERROR_NOT_FOUND, "%s is not one of your named sandboxes", id);
    return g_steal_pointer(&container);
}

static uid_t parse_uid(const ContainerInfo *container)
{
    return (uid_t)g_ascii_strtoull(container->user, nullptr, 10);
}

/* Returns 0 unless FILES_DIR is bind-mounted. */
static gid_t parse_owner_gid(const ContainerInfo *container)
{
    const char *colon = strchr(container->user, ':');
    uint64_t gid = colon ? g_ascii_strtoull(colon + 1, nullptr, 10) : 0;
    return is_owner_gid(gid) ? (gid_t)gid : 0;
}

bool fiber_fn named_check(RuntimeContext *runtime, const Principal *principal, const char *id,
                          NamedFilesMode *files_mode, Scope *scope, GError **error)
{
    g_autoptr(ContainerInfo) container = inspect_own_sandbox(runtime, principal, id, scope, error);
    if (container && files_mode)
        *files_mode = has_label(container, LABEL_FILES, "") ? NAMED_FILES_NONE
                      : parse_owner_gid(container)          ? NAMED_FILES_BOUND
                                                            : NAMED_FILES_COPIED;
    return container != nullptr;
}

/* Opens the directory that a sandbox was created with, which may not be the current FILES_DIR. */
static FilesDir *open_original_files_dir(RuntimeContext *runtime, const Principal *principal,
                                         const char *path, GError **error)
{
    if (!g_file_test(path, G_FILE_TEST_EXISTS) ||
        (g_getenv(CONTAINERIZED_VARIABLE) && !mounts_contain_path(path)))
        return fail_null(error, ERROR_FAILED,
                         "the sandbox keeps its ./files in %s, which is missing or not mounted; "
                         "restore that directory, or create an empty one at that path",
                         path);
    g_autofree char *root_path = principal->name ? g_path_get_dirname(path) : g_strdup(path);
    if (g_strcmp0(root_path, runtime->settings->files_dir) == 0)
        return runtime_get_files_dir(runtime, principal, error);
    g_autoptr(FilesDir) root = files_dir_open(root_path, error);
    return root ? files_dir_get_for_principal(root, principal, error) : nullptr;
}

/* Rebuilds the members of the spec that a running container needs. */
static ContainerSpec *restore_spec(RuntimeContext *runtime, const Principal *principal,
                                   const ContainerInfo *container, GError **error)
{
    const char *path = container_info_get_label(container, LABEL_FILES);
    FilesDir *files = *path ? open_original_files_dir(runtime, principal, path, error) : nullptr;
    if (*path && !files)
        return nullptr;

    /* The command is `hold DISK_BYTES`. */
    const char *disk_limit = container->command[0] ? container->command[1] : nullptr;
    ContainerSpec *spec = g_rc_box_new(ContainerSpec);
    *spec = (ContainerSpec){
        .kind = CONTAINER_NAMED,
        .principal = principal_copy(principal),
        .image = g_strdup(container_info_get_label(container, LABEL_IMAGE)),
        .base_image_id = g_strdup(container_info_get_label(container, LABEL_IMAGE_ID)),
        .memory_bytes = container->memory_bytes,
        .disk_bytes = g_ascii_strtoll(disk_limit ?: "", nullptr, 10),
        .uid = parse_uid(container),
        .files = files,
        .files_target = has_label(container, LABEL_FORMAT, UNLINKED_FORMAT_VERSION)
                            ? WORKSPACE_FILES_DIR
                            : FILES_TARGET_DIR,
    };
    spec->owner = spec->principal->id;
    return spec;
}

/*
 * Returns the directory of this release's assets in the container. The channel protocol is specific
 * to a release, so a container from another release first receives a copy of them.
 */
static char *fiber_fn provide_assets(Engine *engine, const ContainerInfo *container, Scope *scope,
                                     GError **error)
{
    if (has_label(container, LABEL_ASSETS, assets_digest))
        return g_strdup(ASSETS_DIR);
    g_autofree char *directory = g_strconcat(ASSETS_DIR "/releases/", assets_digest, nullptr);
    if (!image_layer_copy_assets(engine, container->id, directory, parse_uid(container), scope,
                                 error))
        return nullptr;
    return g_steal_pointer(&directory);
}

static bool check_compatibility(const ContainerInfo *container, const Settings *settings,
                                GError **error)
{
    const char *name = container_info_get_label(container, LABEL_NAME);
    if (!has_label(container, LABEL_FORMAT, FORMAT_VERSION) &&
        !has_label(container, LABEL_FORMAT, UNLINKED_FORMAT_VERSION))
        return fail(error, ERROR_FAILED,
                    "a later release of Sandpit created the sandbox %s; upgrade to use it", name);
    if (container->has_bridge_network && settings->network != NETWORK_BRIDGE)
        return fail(error, ERROR_DENIED,
                    "the sandbox %s was created with Docker's bridge network, which cannot be "
                    "changed; to use it, set SANDPIT_NETWORK to bridge",
                    name);
    return true;
}

Sandbox *fiber_fn named_open(RuntimeContext *runtime, const Principal *principal, const char *id,
                             Scope *scope, GError **error)
{
    g_autoptr(ContainerInfo) container = inspect_own_sandbox(runtime, principal, id, scope, error);
    if (!container)
        return nullptr;
    if (!check_compatibility(container, runtime->settings, error))
        return nullptr;
    if (!sandbox_record_open(id, error))
        return nullptr;
    g_autoptr(ContainerSpec) spec = restore_spec(runtime, principal, container, error);
    if (!spec)
        return nullptr;
    if (spec->files)
        files_dir_clean(spec->files);
    g_autofree char *assets_dir = provide_assets(&runtime->engine, container, scope, error);
    if (!assets_dir)
        return nullptr;
    if (!container->is_running && !container_start(&runtime->engine, id, scope, error))
        return nullptr;

    return sandbox_attach(runtime, spec, id, assets_dir, parse_owner_gid(container), scope, error);
}

bool fiber_fn named_remove(RuntimeContext *runtime, const char *id, GError **error)
{
    /* No manager may reopen the ports, but the policy must apply until the container is gone. */
    sandbox_record_clear_ports(id);
    if (!container_remove(&runtime->engine, id, nullptr, error))
        return false;
    sandbox_record_delete(id);
    return true;
}

json_t *fiber_fn named_list(RuntimeContext *runtime, const Principal *principal, Scope *scope,
                            GError **error)
{
    g_autofree char *owner = g_strconcat(LABEL_OWNER "=", principal->id, nullptr);
    const char *labels[] = {owner, LABEL_ROLE "=" NAMED_ROLE, nullptr};
    g_autoptr(GPtrArray) containers = container_list(&runtime->engine, labels, scope, error);
    if (!containers)
        return nullptr;
    json_t *sandboxes = json_array();
    for (guint i = 0; i < containers->len; i++) {
        const ContainerInfo *container = containers->pdata[i];
        const char *name = container_info_get_label(container, LABEL_NAME);
        const char *image = container_info_get_label(container, LABEL_IMAGE);
        g_autofree char *id = named_get_id(principal, name);
        json_array_append_new(sandboxes,
                              json_pack("{s:s, s:s, s:s, s:b}", "id", id, "name", name, "image",
                                        image, "running", container->is_running));
    }
    return sandboxes;
}
