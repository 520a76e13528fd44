#include "run/results.h"

#include "base/env.h"
#include "base/handle.h"
#include "base/hash.h"
#include "fs/auto_close.h"
#include "fs/walk.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define RESULTS_DIRECTORY "results-1"

constexpr size_t FILES_PER_PAGE = 200;
constexpr size_t MAX_LISTED_PER_RUN = 1000;

static void fiber_fn evictor_free(void *evictor)
{
    evictor_clear(evictor);
    g_free(evictor);
}

void result_store_init(ResultStore *results, uint64_t max_bytes)
{
    g_autofree char *path = env_get_state_path(RESULTS_DIRECTORY);
    *results = (ResultStore){
        .path = g_canonicalize_filename(path, nullptr),
        .max_bytes = max_bytes,
        .evictors = g_hash_table_new_full(g_str_hash, g_str_equal, nullptr, evictor_free)};
}

void fiber_fn result_store_clear(ResultStore *results)
{
    g_hash_table_unref(results->evictors);
    g_free(results->path);
}

EvictionStats result_store_prune(const ResultStore *results)
{
    return evictor_remove_all(&(DirectoryEvictor){.directory = results->path});
}

static char *format_run_prefix(const Principal *principal)
{
    return g_strdup_printf("%.12s-", principal->id);
}

bool result_store_has_runs(const ResultStore *results, const Principal *principal)
{
    g_autofree char *prefix = format_run_prefix(principal);
    g_autoptr(GDir) listing = g_dir_open(results->path, 0, nullptr);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        if (g_str_has_prefix(name, prefix))
            return true;
    }
    return false;
}

void result_store_remove_runs(const ResultStore *results, const Principal *principal)
{
    g_autofree char *prefix = format_run_prefix(principal);
    evictor_remove_all(&(DirectoryEvictor){.directory = results->path, .prefix = prefix});
}

static DirectoryEvictor *get_evictor(ResultStore *results, const Principal *principal)
{
    g_autofree char *prefix = format_run_prefix(principal);
    DirectoryEvictor *evictor = g_hash_table_lookup(results->evictors, prefix);
    if (!evictor) {
        evictor = g_new(DirectoryEvictor, 1);
        *evictor = (DirectoryEvictor){.directory = g_strdup(results->path),
                                      .max_bytes = results->max_bytes,
                                      .prefix = g_strdup(prefix)};
        g_hash_table_insert(results->evictors, evictor->prefix, evictor);
    }
    return evictor;
}

PathResolver *result_directory_open(ResultDirectory *directory, GError **error)
{
    if (directory->path)
        return &directory->root;
    g_autofree char *prefix = format_run_prefix(directory->principal);
    g_autofree char *suffix = handle_new(hash_generate_random_id(8));
    g_autofree char *path = g_strdup_printf("%s/%s%011" PRIx64 "%s", directory->store->path, prefix,
                                            g_get_real_time() / 1000, suffix);
    int fd = g_mkdir_with_parents(path, 0700) == 0 ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return fail_errno_null(error, "cannot save the results in %s", path);
    flock(fd, LOCK_SH); /* protects the directory from eviction */
    directory->path = g_steal_pointer(&path);
    directory->root = (PathResolver){.root_fd = fd};
    return &directory->root;
}

int result_directory_create_file(ResultDirectory *directory, const char *name, GError **error)
{
    const PathResolver *root = result_directory_open(directory, error);
    if (!root)
        return -1;
    int fd = openat(root->root_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        error_set_errno(error, "cannot save %s in %s", name, directory->path);
    return fd;
}

char *result_uri_get_run_id(const char *uri)
{
    const char *match = uri ? strstr(uri, "/" RESULTS_DIRECTORY "/") : nullptr;
    const char *run = match ? match + strlen("/" RESULTS_DIRECTORY "/") : "";
    return g_strndup(run, strcspn(run, "/"));
}

char *result_directory_get_uri(const ResultDirectory *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory->path, name, nullptr);
    return g_filename_to_uri(path, nullptr, nullptr);
}

void result_directory_clear(ResultDirectory *directory)
{
    if (!directory->path)
        return;
    resolver_clear(&directory->root);
    close(directory->root.root_fd);
    g_clear_pointer(&directory->path, g_free);
    evictor_add_bytes(get_evictor(directory->store, directory->principal),
                      directory->bytes + RESULT_BLOCK_BYTES);
}

static int open_result_file(const ResultStore *results, const Principal *principal, const char *uri)
{
    const char *root = results->path;
    g_autofree char *path = g_filename_from_uri(uri, nullptr, nullptr);
    g_autofree char *prefix = format_run_prefix(principal);
    g_autofree char *own_prefix = g_build_filename(root, prefix, nullptr);
    if (!path || !g_str_has_prefix(path, own_prefix))
        return -1;

    auto_close int root_fd = open(root, O_PATH | O_CLOEXEC);
    PathResolver resolver = {.root_fd = root_fd};
    const char *name;
    int parent_fd = resolver_open_parent(&resolver, path + strlen(root) + 1, false, &name);
    int fd = parent_fd < 0
                 ? -1
                 : openat(parent_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    resolver_clear(&resolver);
    return fd;
}

GBytes *result_store_read(const ResultStore *results, const Principal *principal, const char *uri,
                          GError **error)
{
    auto_close int fd = open_result_file(results, principal, uri);
    struct stat info;
    if (fd < 0 || fstat(fd, &info) != 0 || !S_ISREG(info.st_mode))
        return fail_null(error, ERROR_NOT_FOUND,
                         "there is no saved file at %.500s. Use a URI from a run's result; if this "
                         "is one, the file has been evicted, and the run has to be repeated",
                         uri);
    g_autoptr(GMappedFile) file = g_mapped_file_new_from_fd(fd, false, error);
    return file ? g_mapped_file_get_bytes(file) : nullptr;
}

static bool append_file_entry(void *files, const char *path, const struct stat *info)
{
    if (!S_ISREG(info->st_mode))
        return true;
    g_autofree char *uri = g_filename_to_uri(path, nullptr, nullptr);
    json_array_append_new(files, json_pack("{s:s, s:o, s:I}", "uri", uri, "name",
                                           json_new_from_text(strrchr(path, '/') + 1), "size",
                                           (json_int_t)info->st_size));
    return json_array_size(files) < MAX_LISTED_PER_RUN;
}

static int compare_newest_first(const void *a, const void *b)
{
    return strcmp(*(char *const *)b, *(char *const *)a);
}

json_t *fiber_fn result_store_list(const ResultStore *results, const Principal *principal,
                                   char **cursor, GError **error)
{
    g_autofree char *before = g_steal_pointer(cursor);
    g_autofree char *prefix = format_run_prefix(principal);
    if (before && !g_str_has_prefix(before, prefix) &&
        !g_str_has_prefix(before, RESULTS_FIRST_PAGE))
        return fail_null(error, ERROR_INVALID,
                         "the cursor \"%.100s\" is not from this list; omit it to start again",
                         before);
    g_autoptr(GPtrArray) runs = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GDir) listing = g_dir_open(results->path, 0, nullptr);
    for (const char *name; listing && (name = g_dir_read_name(listing)); fiber_maybe_yield()) {
        if (g_str_has_prefix(name, prefix) && (!before || strcmp(name, before) < 0))
            g_ptr_array_add(runs, g_strdup(name));
    }
    g_ptr_array_sort(runs, compare_newest_first);

    json_t *files = json_array();
    for (guint i = 0; i < runs->len && !*cursor; i++, fiber_maybe_yield()) {
        g_autofree char *path = g_build_filename(results->path, runs->pdata[i], nullptr);
        g_autoptr(json_t) run_files = json_array();
        walk_tree(path, append_file_entry, run_files);
        json_array_extend(files, run_files);
        if (json_array_size(files) >= FILES_PER_PAGE && i + 1 < runs->len)
            *cursor = g_strdup(runs->pdata[i]);
    }
    return files;
}
