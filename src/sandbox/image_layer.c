#include "sandbox/image_layer.h"

#include "base/assets.h"
#include "base/hash.h"
#include "base/units.h"
#include "docker/container.h"
#include "fs/tar.h"
#include "npm/registry_proxy.h"
#include "sandbox/gc.h"
#include "wire/files_path.h"

#include <string.h>

#define PRELOAD_PATH ASSETS_DIR "/preload.so"
#define CA_BUNDLE_PATH ASSETS_DIR "/authorities.pem"
#define GLOBAL_PREFIX HOME_DIR "/.npm-global"

constexpr char DEFAULT_PATH[] = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
constexpr int64_t STALE_IMAGE_AGE_SECONDS = 604'800; /* one week */

/* Increment it whenever upload_layer() changes what it writes. */
constexpr char LAYER_VERSION[] = "4";

/* The `path` of these four is absolute. */

static void fiber_fn add_file(Tar *tar, const char *path, mode_t mode, const char *content,
                              size_t size)
{
    tar_add(tar, &(TarEntry){.name = path + 1, .mode = S_IFREG | mode, .size = size}, content);
}

static void fiber_fn add_text_file(Tar *tar, const char *path, const char *text)
{
    add_file(tar, path, 0644, text, strlen(text));
}

static void fiber_fn add_directory(Tar *tar, const char *path, uid_t uid)
{
    tar_add(tar, &(TarEntry){.name = path + 1, .mode = S_IFDIR | 0755, .owner = uid, .group = uid},
            nullptr);
}

static void fiber_fn add_link(Tar *tar, const char *path, const char *target)
{
    tar_add(tar, &(TarEntry){.name = path + 1, .mode = S_IFLNK | 0777, .symlink_target = target},
            nullptr);
}

/*
 * No process can trace one that runs an unreadable executable. With an id-mapped mount, which has
 * SANDBOX_UID and an owner GID, that protects a new agent until it has installed its seccomp
 * filter.
 */
static void fiber_fn add_assets(Tar *tar, const char *directory, uid_t uid)
{
    for (const Asset *asset = assets; asset->name; asset++) {
        g_autofree char *path = g_build_filename(directory, asset->name, nullptr);
        bool is_restricted = uid == SANDBOX_UID && g_str_equal(asset->name, "agent");
        const TarEntry entry = {.name = path + 1,
                                .mode = S_IFREG | (is_restricted ? 0751 : 0755),
                                .size = asset->size,
                                .group = is_restricted ? SANDBOX_UID : 0};
        tar_add(tar, &entry, asset->data);
    }
}

/* wire/files_path.h explains these entries. The agent replaces ./files if there is a FILES_DIR. */
static void fiber_fn add_files_directories(Tar *tar, uid_t uid)
{
    add_directory(tar, WORKSPACE_FILES_DIR, uid);
    add_directory(tar, FILES_ROOT_DIR, 0);
    add_link(tar, FILES_ROOT_DIR "/node_modules", WORKSPACE "/node_modules");
    add_link(tar, FILES_ROOT_DIR "/package.json", WORKSPACE "/package.json");
    add_directory(tar, FILES_PARENT_DIR, uid);
    add_directory(tar, FILES_PARENT_DIR "/node_modules", uid);
    add_directory(tar, FILES_TARGET_DIR, uid);
}

/* Finishes `tar`, which writes to `buffer`, and extracts it in `container`. Frees both. */
static bool fiber_fn upload_tar(Engine *engine, const char *container, Tar *tar, TarBuffer *buffer,
                                Scope *scope, GError **error)
{
    tar_finish(tar);
    tar_free(tar);
    g_autofree char *bytes = buffer->bytes;
    return container_put_archive(engine, container, bytes, buffer->length, scope, error);
}

bool fiber_fn image_layer_copy_assets(Engine *engine, const char *container, const char *directory,
                                      uid_t uid, Scope *scope, GError **error)
{
    TarBuffer buffer = {};
    Tar *tar = tar_writer_new(tar_buffer_append, &buffer);
    add_assets(tar, directory, uid);
    return upload_tar(engine, container, tar, &buffer, scope, error);
}

/* os.userInfo() throws without a passwd entry. An entry of the image for `uid` takes precedence. */
static void fiber_fn add_account(Tar *tar, const GString *passwd_archive, uid_t uid)
{
    TarBuffer buffer = {.bytes = passwd_archive->str, .length = passwd_archive->len};
    Tar *reader = tar_reader_new(tar_buffer_read, &buffer, MiB);
    TarEntry entry;
    if (tar_read_header(reader, &entry) && S_ISREG(entry.mode)) {
        g_autofree char *accounts = g_malloc0(entry.size + 1);
        tar_read(reader, accounts, entry.size);
        g_autofree char *text = g_strdup_printf("%s\nsandbox:x:%u:%u::" HOME_DIR ":/bin/sh\n",
                                                g_strchomp(accounts), uid, uid);
        add_text_file(tar, "/etc/passwd", text);
    }
    tar_free(reader);
}

/* Returns only the certificates in the host's NODE_EXTRA_CA_CERTS, which may also contain keys. */
static const char *get_host_ca_bundle(void)
{
    static GString *certificates;
    if (certificates)
        return certificates->str;
    certificates = g_string_new(nullptr);

    static const char end_line[] = "-----END CERTIFICATE-----";
    const char *path = g_getenv("NODE_EXTRA_CA_CERTS");
    g_autofree char *pem = nullptr;
    if (path && g_file_get_contents(path, &pem, nullptr, nullptr)) {
        for (const char *start, *end = pem; (start = strstr(end, "-----BEGIN CERTIFICATE-----")) &&
                                            (end = strstr(start, end_line));)
            g_string_append_printf(certificates, "%.*s%s\n", (int)(end - start), start, end_line);
    }
    return certificates->str;
}

static bool fiber_fn upload_layer(Engine *engine, const char *container, uid_t uid, GError **error)
{
    /* The layer is cached, so a lost response must not be mistaken for a missing path. */
    g_autoptr(GError) cause = nullptr;
    bool has_modules = container_has_path(engine, container, "/node_modules", nullptr, &cause);
    if (error_is(cause, ERROR_LOST))
        return fail_with(error, &cause);
    g_clear_error(&cause);
    g_autoptr(GString) passwd_archive =
        container_get_archive(engine, container, "/etc/passwd", MiB, nullptr, &cause);
    if (error_is(cause, ERROR_LOST))
        return fail_with(error, &cause);

    TarBuffer buffer = {};
    Tar *tar = tar_writer_new(tar_buffer_append, &buffer);
    add_assets(tar, ASSETS_DIR, uid);
    add_directory(tar, STATE_DIR, uid);
    add_directory(tar, STORE_DIR, SANDBOX_UID); /* a new store volume inherits this owner */
    add_directory(tar, HOME_DIR, uid);
    add_directory(tar, GLOBAL_PREFIX, uid);
    add_directory(tar, GLOBAL_PREFIX "/lib", uid);
    add_directory(tar, WORKSPACE, uid);
    add_files_directories(tar, uid);
    /* npm installs into the nearest directory with a node_modules, which must not be the root. */
    add_directory(tar, WORKSPACE "/node_modules", uid);
    if (!has_modules)
        add_link(tar, "/node_modules", MODULES_LINK);
    /* glibc reads this file even in a process with an empty environment. musl needs LD_PRELOAD. */
    add_text_file(tar, "/etc/ld.so.preload", PRELOAD_PATH "\n");
    /* Podman does not generate this file for a container without a network. */
    add_text_file(tar, "/etc/resolv.conf", "nameserver 127.0.0.1\n");
    if (*get_host_ca_bundle())
        add_text_file(tar, CA_BUNDLE_PATH, get_host_ca_bundle());
    if (passwd_archive)
        add_account(tar, passwd_archive, uid);
    return upload_tar(engine, container, tar, &buffer, nullptr, error);
}

static char **build_environment(const ImageInfo *base_image)
{
    g_autofree char *path = g_strconcat(
        "PATH=", base_image->search_path ?: DEFAULT_PATH,
        ":" WORKSPACE "/node_modules/.bin:/node_modules/.bin:" GLOBAL_PREFIX "/bin", nullptr);
    return g_strdupv((char *[]){
        path,
        "HOME=" HOME_DIR,
        "LD_PRELOAD=" PRELOAD_PATH,
        "TERM=dumb", /* otherwise Vitest and others write color codes to a pipe */
        "npm_config_registry=" PROXY_URL,
        "pnpm_config_registry=" PROXY_URL,
        "COREPACK_NPM_REGISTRY=" PROXY_ORIGIN,
        "YARN_NPM_REGISTRY_SERVER=" PROXY_ORIGIN,
        "YARN_UNSAFE_HTTP_WHITELIST=" PROXY_HOST,
        "npm_config_prefix=" GLOBAL_PREFIX,
        "npm_config_omit_lockfile_registry_resolved=true",
        "npm_config_audit=false",
        "npm_config_fund=false",
        "npm_config_update_notifier=false",
        *get_host_ca_bundle() ? "NODE_EXTRA_CA_CERTS=" CA_BUNDLE_PATH : nullptr,
        nullptr,
    });
}

/* The tag is a digest of every input of the layer. */
static char *compute_tag(const char *base_image_id, char **env, uid_t uid)
{
    static char *ca_bundle_digest;
    if (!ca_bundle_digest)
        ca_bundle_digest = hash_digest_strings(get_host_ca_bundle(), nullptr);
    g_autofree char *env_text = g_strjoinv("\n", env);
    g_autofree char *user = g_strdup_printf("%u", uid);
    return hash_digest_strings(LAYER_VERSION, base_image_id, assets_digest, user, env_text,
                               ca_bundle_digest, nullptr);
}

/* Cannot be cancelled, because the next call would only start the same build again. */
static bool fiber_fn build_image(RuntimeContext *runtime, const char *base_image_id, char **env,
                                 uid_t uid, const char *tag, GError **error)
{
    Engine *engine = &runtime->engine;
    g_autofree char *container = generate_container_name();
    g_autoptr(Labels) labels = runtime_make_labels(runtime, "", "prepare");
    ContainerConfig config = {
        .image = base_image_id,
        .working_dir = WORKSPACE,
        .entrypoint = (const char *[]){ASSETS_DIR "/agent", nullptr},
        .env = (const char *const *)env,
        .labels = labels,
    };
    bool is_built = runtime_create_container(runtime, container, &config, error);
    if (is_built)
        is_built = upload_layer(engine, container, uid, error);
    if (is_built)
        is_built = container_commit(engine, container, PREPARED_REPOSITORY, tag, nullptr, error);
    if (!is_built || !container_remove(engine, container, nullptr, nullptr))
        gc_schedule_removal(runtime, container);
    return is_built;
}

/* Every release and every update of a base image leaves an unused image. A rebuild is cheap. */
static void fiber_fn remove_stale_images(void *runtime)
{
    gc_remove_images(runtime, STALE_IMAGE_AGE_SECONDS, &(EvictionStats){}, nullptr, nullptr);
}

char *fiber_fn image_layer_prepare(RuntimeContext *runtime, const ImageInfo *base_image, uid_t uid,
                                   Scope *scope, GError **error)
{
    g_auto(GStrv) env = build_environment(base_image);
    g_autofree char *tag = compute_tag(base_image->id, env, uid);
    g_autofree char *name = g_strconcat(PREPARED_REPOSITORY ":", tag, nullptr);
    if (!single_flight_wait_until_idle(&runtime->image_builds, name, scope, error))
        return nullptr;
    if (g_hash_table_contains(runtime->prepared_images, name))
        return g_steal_pointer(&name);

    g_autoptr(SingleFlightCall) call = single_flight_begin(&runtime->image_builds, name, nullptr);
    g_autoptr(ImageInfo) existing = image_inspect(&runtime->engine, name, scope, nullptr);
    if (!scope_check(scope, error))
        return nullptr;
    if (!existing) {
        if (!build_image(runtime, base_image->id, env, uid, tag, error)) {
            g_prefix_error(error, "cannot add Sandpit's layer to the image: ");
            return nullptr;
        }
        fiber_group_spawn(&runtime->teardown_fibers, remove_stale_images, runtime);
    }
    g_hash_table_add(runtime->prepared_images, g_strdup(name));
    return g_steal_pointer(&name);
}

void image_layer_invalidate(RuntimeContext *runtime, const char *prepared_image)
{
    g_hash_table_remove(runtime->prepared_images, prepared_image);
}
