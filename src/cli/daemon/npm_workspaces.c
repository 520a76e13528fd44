#include "cli/daemon/npm_workspaces.h"

#include "base/hash.h"
#include "deps/spec.h"
#include "fs/clock.h"
#include "io/thread_pool.h"
#include "npm/registry.h"
#include "npm/semver.h"

#include <fnmatch.h>
#include <string.h>

#define MODULES "node_modules/"

static const char *const dependency_fields[] = {"dependencies", "optionalDependencies", nullptr};

typedef struct {
    const char *directory;
    json_t *members;  /* the manifest for each relative path */
    json_t *versions; /* the version, or null, for each member's name */
    json_t *package;
    json_t *locked; /* the lockfile's "packages", or nullptr */
    json_t *links;
} Workspaces;

bool fiber_fn read_json_object(const char *directory, const char *name, json_t **value,
                               GError **error)
{
    g_autofree char *path = g_build_filename(directory, name, nullptr);
    g_autofree char *text = nullptr;
    size_t length;
    if (!g_file_test(path, G_FILE_TEST_IS_REGULAR))
        return true;
    if (!g_file_get_contents(path, &text, &length, error))
        return false;
    if (memchr(text, '\0', length))
        return fail(error, ERROR_INVALID, "%s looks like UTF-16; save it as UTF-8", path);
    *value = thread_pool_parse_json(text, length, error);
    if (!*value) {
        g_prefix_error(error, "%s is not valid JSON: ", path);
        return false;
    }
    if (!json_is_object(*value))
        return fail(error, ERROR_INVALID, "%s, line 1: expected an object", path);
    return true;
}

/* Adds the directories below `path` that match the glob `segments`. Links are not followed. */
static void expand_pattern(const char *root, const char *path, char **segments, GPtrArray *matches)
{
    while (*segments && (!**segments || g_str_equal(*segments, ".")))
        segments++;
    if (!*segments) {
        g_ptr_array_add(matches, g_strdup(path));
        return;
    }
    bool is_recursive = g_str_equal(*segments, "**");
    if (is_recursive)
        expand_pattern(root, path, segments + 1, matches);

    g_autofree char *directory = g_build_filename(root, path, nullptr);
    g_autoptr(GDir) listing = g_dir_open(directory, 0, nullptr);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        if (g_str_equal(name, "node_modules") || fnmatch(*segments, name, FNM_PERIOD) != 0)
            continue;
        g_autofree char *absolute_path = g_build_filename(directory, name, nullptr);
        struct stat info;
        if (lstat(absolute_path, &info) != 0 || !S_ISDIR(info.st_mode))
            continue;
        g_autofree char *child = g_build_filename(path, name, nullptr);
        expand_pattern(root, child, is_recursive ? segments : segments + 1, matches);
    }
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool fiber_fn apply_pattern(const Workspaces *workspaces, const char *pattern,
                                   GError **error)
{
    bool is_negated = *pattern == '!';
    g_auto(GStrv) segments = g_strsplit(pattern + is_negated, "/", -1);
    if (g_strv_contains((const char *const *)segments, "..") || strchr(pattern, '{'))
        return fail(error, ERROR_INVALID,
                    "the workspace pattern \"%s\" has `..` or braces; list each directory inside "
                    "the project instead",
                    pattern);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    expand_pattern(workspaces->directory, "", segments, paths);
    g_ptr_array_sort(paths, compare_paths);

    for (guint i = 0; i < paths->len; i++) {
        const char *path = paths->pdata[i];
        json_object_del(workspaces->members, path);
        if (is_negated || !*path)
            continue;
        g_autofree char *name = g_build_filename(path, "package.json", nullptr);
        g_autoptr(json_t) manifest = nullptr;
        if (!read_json_object(workspaces->directory, name, &manifest, error))
            return false;
        json_object_set(workspaces->members, path, manifest);
    }
    return true;
}

static void add_link(const Workspaces *workspaces, const char *directory, const char *name,
                     const char *target)
{
    g_autofree char *path = g_build_filename(directory, MODULES, name, nullptr);
    json_object_set_new(workspaces->links, path, json_new_from_text(target));
}

static void link_executable(const Workspaces *workspaces, const char *member_path, const char *name,
                            const char *file)
{
    if (!file)
        return;
    g_autofree char *base_name = g_path_get_basename(name);
    g_autofree char *link_name = g_build_filename(".bin", base_name, nullptr);
    g_autofree char *target = g_build_filename("../..", member_path, file, nullptr);
    if (package_name_is_valid(base_name))
        add_link(workspaces, "", link_name, target);
}

static bool link_member(const Workspaces *workspaces, const char *path, json_t *manifest,
                        GError **error)
{
    g_autofree char *directory_name = g_path_get_basename(path);
    const char *name = json_get_string(manifest, "name") ?: directory_name;
    if (!package_name_is_valid(name) || json_object_get(workspaces->versions, name))
        return fail(error, ERROR_INVALID,
                    "the workspace %s needs a \"name\" that is valid and unique, not \"%s\"", path,
                    name);
    json_object_set(workspaces->versions, name,
                    json_object_get(manifest, "version") ?: json_null());
    g_autofree char *target = g_build_filename(*name == '@' ? "../.." : "..", path, nullptr);
    add_link(workspaces, "", name, target);

    link_executable(workspaces, path, name, json_get_string(manifest, "bin"));
    const char *command;
    json_t *file;
    json_object_foreach (json_object_get(manifest, "bin"), command, file)
        link_executable(workspaces, path, command, json_get_cstring(file));
    return true;
}

/* As in npm, a range that the member's version does not satisfy selects the registry's package. */
static bool refers_to_member(const Workspaces *workspaces, const char *name, const char *range)
{
    const json_t *member = json_object_get(workspaces->versions, name);
    const char *version = json_get_cstring(member);
    bool is_version_range = g_ascii_isdigit(*range) || *range == '^' || *range == '~';
    return member && (!version || !is_version_range || semver_satisfies(version, range));
}

/* Whether the first version in `range` satisfies both ranges. */
static bool is_lower_bound_shared(const char *range, const char *other)
{
    unsigned long parts[3] = {};
    char *end = (char *)range + strcspn(range, G_CSET_DIGITS);
    for (size_t i = 0; i < G_N_ELEMENTS(parts) && g_ascii_isdigit(*end); i++) {
        parts[i] = g_ascii_strtoull(end, &end, 10);
        end += *end == '.';
    }
    g_autofree char *version = g_strdup_printf("%lu.%lu.%lu", parts[0], parts[1], parts[2]);
    return semver_satisfies(version, range) && semver_satisfies(version, other);
}

/* Returns nullptr if no common version is known, or if joining the ranges would change them. */
static char *intersect_ranges(const char *first, const char *second)
{
    if (g_str_equal(first, second) || g_str_equal(second, "*"))
        return g_strdup(first);
    if (g_str_equal(first, "*"))
        return g_strdup(second);
    if (!is_lower_bound_shared(first, second) && !is_lower_bound_shared(second, first))
        return nullptr;
    /* A space binds more tightly than `||`, so the alternatives are joined pairwise. */
    g_auto(GStrv) first_parts = g_strsplit(first, "||", -1);
    g_auto(GStrv) second_parts = g_strsplit(second, "||", -1);
    g_autoptr(GString) range = g_string_new(nullptr);
    for (char **left = first_parts; *left; left++) {
        for (char **right = second_parts; *right; right++)
            g_string_append_printf(range, "%s%s %s", range->len ? "||" : "", *left, *right);
    }
    return strstr(range->str, " - ") ? nullptr : g_strdup(range->str);
}

/* Returns false if `range` conflicts with the range that the root has for `name`. */
static bool hoist_dependency(const Workspaces *workspaces, const char *field, const char *name,
                             const char *range)
{
    for (const char *const *root_field = dependency_fields; *root_field; root_field++) {
        json_t *dependencies = json_object_get(workspaces->package, *root_field);
        const char *root_range = json_get_string(dependencies, name);
        if (!root_range)
            continue;
        g_autofree char *intersection = intersect_ranges(root_range, range);
        if (intersection)
            json_object_set_new(dependencies, name, json_new_from_text(intersection));
        return intersection != nullptr;
    }
    json_object_set_new(json_object_get(workspaces->package, field), name,
                        json_new_from_text(range));
    return true;
}

/* Gives `alias` the locked version of `name` in `member_modules`, and that of its dependencies. */
static void lock_alias(const Workspaces *workspaces, const char *member_modules, const char *name,
                       const char *alias)
{
    g_autoptr(json_t) entries = json_object();
    const char *path;
    json_t *entry;
    json_object_foreach (workspaces->locked, path, entry) {
        if (!g_str_has_prefix(path, member_modules))
            continue;
        const char *rest = path + strlen(member_modules);
        const char *suffix = g_str_has_prefix(rest, name) ? rest + strlen(name) : nullptr;
        /* The member's other packages become the alias's own. npm omits those that it lacks. */
        bool is_own = suffix && (!*suffix || *suffix == '/');
        g_autofree char *new_path = is_own
                                        ? g_strconcat(MODULES, alias, suffix, nullptr)
                                        : g_strconcat(MODULES, alias, "/" MODULES, rest, nullptr);
        json_t *copy = json_copy(entry);
        if (is_own && !*suffix)
            json_object_update_missing_new(copy, json_pack("{s:s}", "name", name));
        if (is_own || !json_object_get(entries, new_path))
            json_object_set(entries, new_path, copy);
        json_decref(copy);
    }
    json_object_update(workspaces->locked, entries);
}

static void add_dependency(const Workspaces *workspaces, const char *member_path, const char *field,
                           const char *name, const char *range)
{
    if (refers_to_member(workspaces, name, range))
        return;
    g_autofree char *member_modules = g_strconcat(member_path, "/" MODULES, nullptr);
    g_autofree char *nested_path = g_strconcat(member_modules, name, nullptr);
    bool must_nest = json_object_get(workspaces->locked, nested_path) ||
                     json_object_get(workspaces->versions, name);
    if (!must_nest && hoist_dependency(workspaces, field, name, range))
        return;

    g_autofree char *digest = hash_digest_strings(nested_path, nullptr);
    g_autofree char *alias = g_strdup_printf("sandpit-workspace-%.12s", digest);
    g_autofree char *specifier =
        strpbrk(range, ":/") ? g_strdup(range) : g_strconcat("npm:", name, "@", range, nullptr);
    json_object_set_new(json_object_get(workspaces->package, field), alias,
                        json_new_from_text(specifier));
    lock_alias(workspaces, member_modules, name, alias);
    g_autofree char *target = g_strconcat("/" MODULES, alias, nullptr);
    add_link(workspaces, member_path, name, target);
}

static bool merge_dependencies(const Workspaces *workspaces, const char *path,
                               const json_t *manifest, GError **error)
{
    g_autoptr(json_t) package = deps_parse_package(manifest, error);
    if (!package) {
        g_prefix_error(error, "%s/%s/package.json: ", workspaces->directory, path);
        return false;
    }
    const char *name;
    json_t *range;
    for (const char *const *field = dependency_fields; *field; field++) {
        json_object_foreach (json_object_get(package, *field), name, range)
            add_dependency(workspaces, path, *field, name, json_string_value(range));
    }
    return true;
}

/* npm installs a required peer that nothing else provides. */
static void merge_peers(const Workspaces *workspaces, const json_t *manifest)
{
    const char *name;
    json_t *range;
    json_object_foreach (json_object_get(manifest, "peerDependencies"), name, range) {
        const json_t *meta =
            json_object_get(json_object_get(manifest, "peerDependenciesMeta"), name);
        if (json_is_true(json_object_get(meta, "optional")) || !json_get_cstring(range))
            continue;
        if (package_name_is_valid(name) && !json_object_get(workspaces->versions, name))
            hoist_dependency(workspaces, "dependencies", name, json_get_cstring(range));
    }
}

/* The installer has neither the members nor the links to them. */
static void remove_members(const Workspaces *workspaces)
{
    const char *name;
    json_t *value;
    json_object_foreach (workspaces->versions, name, value) {
        for (const char *const *field = dependency_fields; *field; field++)
            json_object_del(json_object_get(workspaces->package, *field), name);
    }
    void *next;
    json_object_foreach_safe (workspaces->locked, next, name, value) {
        if (!g_str_has_prefix(name, MODULES) || json_is_true(json_object_get(value, "link")))
            json_object_del(workspaces->locked, name);
    }
    json_object_set(workspaces->locked, "", workspaces->package);
}

json_t *fiber_fn npm_workspaces_merge(const char *directory, const json_t *manifest,
                                      json_t *package, json_t *lock, GError **error)
{
    g_autoptr(json_t) members = json_object(), versions = json_object(), links = json_object();
    const Workspaces workspaces = {.directory = directory,
                                   .members = members,
                                   .versions = versions,
                                   .package = package,
                                   .locked = json_object_get(lock, "packages"),
                                   .links = links};
    const json_t *declaration = json_object_get(manifest, "workspaces");
    const json_t *patterns = json_object_get(declaration, "packages") ?: declaration;
    for (size_t i = 0; i < json_array_size(patterns); i++) {
        if (!apply_pattern(&workspaces, json_get_cstring(json_array_get(patterns, i)) ?: "", error))
            return nullptr;
    }

    const char *path;
    json_t *member;
    json_object_foreach (members, path, member) {
        if (!link_member(&workspaces, path, member, error))
            return nullptr;
    }
    json_object_foreach (members, path, member) {
        if (!merge_dependencies(&workspaces, path, member, error))
            return nullptr;
    }
    json_object_foreach (members, path, member)
        merge_peers(&workspaces, member);
    if (json_object_size(members))
        remove_members(&workspaces);
    return g_steal_pointer(&links);
}

void fiber_fn npm_workspaces_write_links(json_t *links, Tar *tar)
{
    const char *path;
    json_t *target;
    json_object_foreach (links, path, target) {
        const TarEntry link = {.name = path,
                               .mode = S_IFLNK | 0777,
                               .modified = get_file_time(),
                               .symlink_target = json_string_value(target)};
        tar_add(tar, &link, nullptr);
    }
}
