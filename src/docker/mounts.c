#include "docker/mounts.h"

#include "docker/container.h"

#include <mntent.h>
#include <stdio.h>
#include <string.h>

constexpr char CONTAINER_PATH_KEY[] = "Destination";
constexpr char HOST_PATH_KEY[] = "Source";

static json_t *mounts;

/* Docker and Podman both mount /etc/hostname from a directory that is named after the id. */
static char *read_own_container_id(void)
{
    g_autofree char *table = nullptr;
    if (!g_file_get_contents("/proc/self/mountinfo", &table, nullptr, nullptr))
        return nullptr;
    g_autoptr(GRegex) pattern = g_regex_new("([0-9a-f]{64})\\S* /etc/hostname ", 0, 0, nullptr);
    g_autoptr(GMatchInfo) match = nullptr;
    return g_regex_match(pattern, table, 0, &match) ? g_match_info_fetch(match, 1) : nullptr;
}

bool fiber_fn mounts_load(Engine *engine, Scope *scope, GError **error)
{
    g_autofree char *id = read_own_container_id();
    if (!id)
        return true;
    g_autoptr(GError) cause = nullptr;
    g_autoptr(ContainerInfo) container = container_inspect(engine, id, scope, &cause);
    if (container)
        mounts = json_incref(json_object_get(container->json, "Mounts"));
    else if (!error_is(cause, ERROR_NOT_FOUND))
        return fail_with(error, &cause);
    return true;
}

/* Returns the length of `directory` if `path` is at or below it, and otherwise 0. */
static size_t match_directory_prefix(const char *directory, const char *path)
{
    size_t length = directory ? strlen(directory) : 0;
    return length && g_str_has_prefix(path, directory) && strchr("/", path[length]) ? length : 0;
}

/* Translates `path` through the mount with the longest match. Returns that length, or 0. */
static size_t translate_path(const char *path, const char *from_key, const char *to_key,
                             char **result)
{
    size_t longest_match = 0;
    const char *prefix = "/";
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        const char *target = json_get_string(mount, to_key);
        size_t length = match_directory_prefix(json_get_string(mount, from_key), path);
        if (length > longest_match && target && *target) {
            longest_match = length;
            prefix = target;
        }
    }
    *result = g_build_filename(prefix, path + longest_match, nullptr);
    return longest_match;
}

char *mounts_to_host_path(const char *container_path)
{
    char *host_path;
    translate_path(container_path, CONTAINER_PATH_KEY, HOST_PATH_KEY, &host_path);
    return host_path;
}

char *mounts_to_container_path(const char *path)
{
    g_autofree char *container_path = nullptr, *host_path = nullptr;
    size_t host_match = translate_path(path, HOST_PATH_KEY, CONTAINER_PATH_KEY, &container_path);
    size_t container_match = translate_path(path, CONTAINER_PATH_KEY, HOST_PATH_KEY, &host_path);
    return g_strdup(host_match > container_match ? container_path : path);
}

/* The root mount never matches, because no absolute path continues with "/" after "/". */
bool mounts_contain_path(const char *container_path)
{
    FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return false;
    bool is_mounted = false;
    for (const struct mntent *mount; !is_mounted && (mount = getmntent(table));)
        is_mounted = match_directory_prefix(mount->mnt_dir, container_path) > 0;
    endmntent(table);
    return is_mounted;
}
