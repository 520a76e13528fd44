#include "cli/daemon/project.h"

#include "base/match.h"
#include "base/text.h"
#include "cli/daemon/npm_workspaces.h"

#include <fcntl.h>
#include <string.h>

#define INLINE_ENTRY "script.js"

constexpr size_t MAX_EXCLUDED_LIST_BYTES = 200;

static bool is_excluded_by_default(const char *name)
{
    static const char *const excluded_names[] = {
        ".env", ".env.*", ".env-*", ".env_*", ".envrc", ".npmrc", ".git", "node_modules", nullptr};
    static const char *const env_templates[] = {".env*.example", ".env*.sample", ".env*.template",
                                                nullptr};
    return match_any_glob(excluded_names, name) && !match_any_glob(env_templates, name);
}

static bool is_included(const Project *project, const char *name)
{
    return match_any_glob(invocation_get_option_values(&project->client->invocation, "include"),
                          name);
}

/* The user's npm settings choose the registry; the project's lockfile must not. */
static char *strip_registry_urls(json_t *lock)
{
    const char *path;
    json_t *entry;
    json_object_foreach (json_object_get(lock, "packages"), path, entry) {
        const char *url = json_get_string(entry, "resolved");
        if (url && g_str_has_prefix(url, "http") && strstr(url, "/-/"))
            json_object_del(entry, "resolved");
    }
    return json_print(lock);
}

static char *find_entry(const Project *project, const json_t *package)
{
    static const char *const suffixes[] = {"", ".js", "/index.js"};
    const char *const names[] = {json_get_string(package, "main"),
                                 "index.js",
                                 "index.mjs",
                                 "index.cjs",
                                 "index.ts",
                                 "index.mts"};
    for (size_t i = 0; i < G_N_ELEMENTS(names) * G_N_ELEMENTS(suffixes); i++) {
        const char *name = names[i / G_N_ELEMENTS(suffixes)];
        g_autofree char *entry = g_strconcat(name, suffixes[i % G_N_ELEMENTS(suffixes)], nullptr);
        g_autofree char *path = g_build_filename(project->directory, entry, nullptr);
        if (name && g_file_test(path, G_FILE_TEST_IS_REGULAR))
            return g_steal_pointer(&entry);
    }
    return nullptr;
}

static void fiber_fn warn_about_other_lockfiles(const Project *project)
{
    static const char *const names[] = {"yarn.lock", "pnpm-lock.yaml", "bun.lock", "bun.lockb"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = g_build_filename(project->directory, names[i], nullptr);
        if (g_file_test(path, G_FILE_TEST_EXISTS))
            client_print_notice(
                project->client,
                "%s is not used; to pin versions, make a package-lock.json with `npm "
                "install --package-lock-only`",
                names[i]);
    }
}

static const char *const *get_script_arguments(const Project *project)
{
    const Invocation *invocation = &project->client->invocation;
    return invocation_get_operands(invocation, invocation_get_script_path(invocation) ? 1 : 0);
}

static char **build_npm_start_argv(const Project *project)
{
    g_autoptr(GStrvBuilder) argv = g_strv_builder_new();
    g_strv_builder_add_many(argv, "npm", "start", "--silent", "--", nullptr);
    g_strv_builder_addv(argv, (const char **)get_script_arguments(project));
    return g_strv_builder_end(argv);
}

static bool fiber_fn load_directory(Project *project, GError **error)
{
    g_autoptr(json_t) package = nullptr, lock = nullptr;
    if (!read_json_object(project->directory, "package.json", &package, error))
        return false;
    if (!read_json_object(project->directory, "npm-shrinkwrap.json", &lock, error))
        return false;
    if (!lock && !read_json_object(project->directory, "package-lock.json", &lock, error))
        return false;

    project->entry = find_entry(project, package);
    if (json_get_string(json_object_get(package, "scripts"), "start"))
        project->npm_start_argv = build_npm_start_argv(project);
    if (is_included(project, "node_modules"))
        return true; /* the directory brings its own dependencies */

    project->package = deps_parse_package(package, error);
    if (!project->package) {
        g_prefix_error(error, "%s/package.json: ", project->directory);
        return false;
    }
    project->workspace_links =
        npm_workspaces_merge(project->directory, package, project->package, lock, error);
    if (!project->workspace_links)
        return false;
    if (lock)
        project->lockfile = strip_registry_urls(lock);
    else
        warn_about_other_lockfiles(project);
    return true;
}

/* `path` is nullptr for --eval and for stdin. */
static void load_source(Project *project, const char *path)
{
    static const char *const scripts[] = {"*.js",  "*.mjs", "*.cjs", "*.ts",
                                          "*.mts", "*.cts", nullptr};
    g_autofree char *name = path ? g_path_get_basename(path) : nullptr;
    bool has_script_extension = name && match_any_glob(scripts, name);
    project->entry = has_script_extension ? g_steal_pointer(&name) : g_strdup(INLINE_ENTRY);
    project->entry_kind = !has_script_extension                     ? ENTRY_UNKNOWN
                          : g_str_has_suffix(project->entry, ".js") ? ENTRY_JAVASCRIPT
                                                                    : ENTRY_AS_NAMED;
    const GString *source = project->client->source;
    project->source = (InputFile){.path = project->entry,
                                  .content = g_bytes_new_static(source->str, source->len)};
}

static bool add_flag_dependencies(const Project *project, GError **error)
{
    g_autoptr(json_t) added = json_object();
    const char *const *spec = invocation_get_option_values(&project->client->invocation, "dep");
    for (; *spec; spec++) {
        const char *at = **spec ? strchr(*spec + 1, '@') : nullptr;
        g_autofree char *name = at ? g_strndup(*spec, (size_t)(at - *spec)) : g_strdup(*spec);
        if (!deps_add(added, name, at ? at + 1 : nullptr, error))
            return false;
    }
    deps_update(project->package, added);
    return true;
}

bool fiber_fn project_load(Project *project, ClientConnection *client, GError **error)
{
    *project = (Project){.client = client, .excluded_paths = g_string_new(nullptr)};
    const char *path = client->invocation.command->traits & TAKES_SCRIPT
                           ? invocation_get_script_path(&client->invocation)
                           : nullptr;
    if (client->source)
        load_source(project, path);
    else if (path)
        project->directory = client_resolve_path(client, path);

    if (!project->directory && invocation_get_option(&client->invocation, "include"))
        return fail(error, ERROR_INVALID,
                    "--include has no effect without a directory; a script is copied alone");
    if (project->directory && !load_directory(project, error))
        return false;
    if (!project->package)
        project->package = deps_parse_package(nullptr, nullptr);
    return add_flag_dependencies(project, error);
}

void project_clear(Project *project)
{
    g_free(project->directory);
    g_bytes_unref(project->source.content);
    g_free(project->entry);
    g_strfreev(project->npm_start_argv);
    g_free(project->lockfile);
    json_decref(project->package);
    json_decref(project->workspace_links);
    if (project->excluded_paths)
        g_string_free(project->excluded_paths, true);
}

void project_fill_job_spec(const Project *project, JobSpec *spec)
{
    spec->dependencies = (DepsSpec){.package = project->package, .lockfile = project->lockfile};
    spec->files = &project->source;
    spec->file_count = project->source.content ? 1 : 0;
    if (project->entry) {
        spec->kind = JOB_NODE;
        spec->entry = project->entry;
        spec->entry_kind = project->entry_kind;
        spec->args = get_script_arguments(project);
    } else if (project->npm_start_argv) {
        spec->kind = JOB_EXEC;
        spec->args = (const char *const *)project->npm_start_argv;
    }
}

typedef struct {
    Project *project;
    const Tar *tar;
    bool has_files_dir;
} UploadContext;

static bool should_exclude(void *data, const char *path)
{
    const UploadContext *upload = data;
    Project *project = upload->project;
    progress_report(&project->client->progress, "Copying the directory",
                    tar_get_content_bytes(upload->tar), 0);

    g_autofree char *name = g_path_get_basename(path);
    /* The project's own `files` directory would overwrite the content of FILES_DIR. */
    bool is_excluded =
        is_excluded_by_default(name) || (upload->has_files_dir && g_str_equal(path, FILES_NAME));
    if (!is_excluded || is_included(project, name) || is_included(project, path))
        return false;
    if (project->excluded_paths->len < MAX_EXCLUDED_LIST_BYTES)
        text_append_item(project->excluded_paths, ", ", path);
    return true;
}

void fiber_fn project_write_archive(Project *project, Tar *tar, bool has_files_dir)
{
    UploadContext upload = {.project = project, .tar = tar, .has_files_dir = has_files_dir};
    tar_add_tree(tar, AT_FDCWD, project->directory, "", should_exclude, &upload);
    npm_workspaces_write_links(project->workspace_links, tar);
}
