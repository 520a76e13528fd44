#include "server/token_holder.h"

#include "base/env.h"
#include "base/hash.h"
#include "fs/clock.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define RECORDS_DIRECTORY "tokens-1"

/* Stands for a holder that release 0.1.0 served and whose entry is gone. */
#define UNKNOWN_DIGEST "0000000000000000000000000000000000000000000000000000000000000000"

static bool is_digest(const char *id)
{
    return strlen(id) == TOKEN_DIGEST_DIGITS;
}

/* Creates the record `file_name` unless it exists, and returns its target. */
static char *ensure_record(const char *file_name, const char *target, GError **error)
{
    g_autofree char *directory = env_get_state_path(RECORDS_DIRECTORY);
    g_autofree char *path = g_build_filename(directory, file_name, nullptr);
    g_mkdir_with_parents(directory, 0700);
    if (symlink(target, path) != 0 && errno != EEXIST)
        return fail_errno_null(error, "cannot create %s", path);
    return g_file_read_link(path, error);
}

/* FILES_DIR can outlive the records, or be shared with nodes that have other records. */
static bool has_directory(const Settings *settings, const char *directory_name)
{
    if (!settings->files_dir)
        return false;
    g_autofree char *path = g_build_filename(settings->files_dir, directory_name, nullptr);
    return g_file_test(path, G_FILE_TEST_EXISTS);
}

Principal *token_holder_get_principal(const Manager *manager, const TokenEntry *entry,
                                      GError **error)
{
    g_autoptr(Principal) principal = principal_new_remote(manager->local, entry->name, entry->role);
    g_autofree char *holder = g_strconcat(entry->name, "+", entry->id, nullptr);
    g_autofree char *directory_name =
        g_strdup_printf("%s+%.*s", entry->name, (int)TOKEN_ID_DIGITS, entry->id);

    bool has_predecessor =
        has_directory(manager->settings, directory_name) ||
        (!is_digest(entry->id) && result_store_has_runs(&manager->results, principal));
    g_autofree char *candidate =
        g_strconcat(entry->name, "+", has_predecessor ? UNKNOWN_DIGEST : entry->id, nullptr);
    g_autofree char *lowercase_name = g_ascii_strdown(entry->name, -1);
    g_autofree char *first_holder = ensure_record(lowercase_name, candidate, error);
    if (!first_holder)
        return nullptr;

    bool is_first_holder = g_str_equal(first_holder, holder);
    if (!is_first_holder) {
        g_autofree char *record = ensure_record(holder, holder, error);
        if (!record)
            return nullptr;
        g_free(principal->directory_name);
        principal->directory_name = g_steal_pointer(&directory_name);
    }
    if (!is_first_holder || !is_digest(entry->id)) {
        g_free(principal->id);
        principal->id = hash_digest_strings(manager->local->id, holder, nullptr);
    }
    principal->token_id = g_strdup(entry->id);
    return g_steal_pointer(&principal);
}

static int compare_by_creation(const void *a, const void *b)
{
    struct stat info_a = {}, info_b = {};
    lstat(*(char *const *)a, &info_a);
    lstat(*(char *const *)b, &info_b);
    int64_t difference = timespec_to_ns(info_a.st_mtim) - timespec_to_ns(info_b.st_mtim);
    /* The first holder's record has the shortest path, and can have the same timestamp. */
    if (difference == 0)
        return strcmp(*(char *const *)a, *(char *const *)b);
    return difference > 0 ? 1 : -1;
}

/* Returns the paths of the records of `name`, oldest first. */
static GPtrArray *list_record_paths(const char *name)
{
    GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
    g_autofree char *directory = env_get_state_path(RECORDS_DIRECTORY);
    g_autofree char *prefix = g_strconcat(name, "+", nullptr);
    g_autoptr(GDir) listing = g_dir_open(directory, 0, nullptr);
    for (const char *file_name; listing && (file_name = g_dir_read_name(listing));) {
        g_autofree char *path = g_build_filename(directory, file_name, nullptr);
        g_autofree char *target = g_file_read_link(path, nullptr);
        if (target && g_str_has_prefix(target, prefix))
            g_ptr_array_add(paths, g_steal_pointer(&path));
    }
    g_ptr_array_sort(paths, compare_by_creation);
    return paths;
}

GArray *token_holder_list(const char *name)
{
    GArray *holders = g_array_new(false, false, sizeof(TokenEntry));
    g_autoptr(GPtrArray) paths = list_record_paths(name);
    for (guint i = 0; i < paths->len; i++) {
        g_autofree char *target = g_file_read_link(paths->pdata[i], nullptr);
        if (!target)
            continue;
        TokenEntry holder = {.name = name};
        g_strlcpy(holder.id, target + strlen(name) + 1, sizeof holder.id);
        g_array_append_val(holders, holder);
    }
    return holders;
}

void token_holder_delete_records(const char *name)
{
    g_autoptr(GPtrArray) paths = list_record_paths(name);
    for (guint i = 0; i < paths->len; i++)
        unlink(paths->pdata[i]);
}
