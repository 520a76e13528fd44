/*
 * The output and files of runs, stored on the host so that they outlive the container:
 *
 *     results-1/PRINCIPAL-TIME-RANDOM/{stdout.txt, stderr.txt, changes.txt, workspace/...}
 *
 * Only the manager writes there, and only regular files. When a principal's results exceed
 * `max_bytes`, the oldest runs are evicted.
 */
#pragma once

#include "base/json.h"
#include "base/principal.h"
#include "base/units.h"
#include "fs/safe_path.h"
#include "io/eviction.h"

typedef struct {
    char *path;
    uint64_t max_bytes;
    GHashTable *evictors; /* one for each principal, by the prefix of its runs' names */
} ResultStore;

void result_store_init(ResultStore *results, uint64_t max_bytes);
void fiber_fn result_store_clear(ResultStore *results);

/* Removes the results of all principals. */
EvictionStats result_store_prune(const ResultStore *results);

bool result_store_has_runs(const ResultStore *results, const Principal *principal);
void result_store_remove_runs(const ResultStore *results, const Principal *principal);

/* The disk usage assumed for a directory, and for a file in addition to its size. */
constexpr uint64_t RESULT_BLOCK_BYTES = 4 * KiB;

/* One run's directory. It is created when the first file is saved. */
typedef struct {
    ResultStore *store;
    const Principal *principal;
    char *path; /* nullptr until the directory exists */
    PathResolver root;
    uint64_t bytes; /* disk usage; callers add the size of what they write */
} ResultDirectory;

PathResolver *result_directory_open(ResultDirectory *directory, GError **error);

/* Creates the file `name` directly in `directory`. Returns its descriptor, or -1. */
int result_directory_create_file(ResultDirectory *directory, const char *name, GError **error);

char *result_directory_get_uri(const ResultDirectory *directory, const char *name);

void result_directory_clear(ResultDirectory *directory);

/* Returns the content of a saved file. A `uri` outside `principal`'s results is ERROR_NOT_FOUND. */
GBytes *result_store_read(const ResultStore *results, const Principal *principal, const char *uri,
                          GError **error);

/* A cursor with this prefix selects the first page, because it sorts after every run id. */
#define RESULTS_FIRST_PAGE "~"

/*
 * Returns one page of {uri, name, size}, newest run first. Replaces `*cursor` with the cursor of
 * the next page, or with nullptr after the last page.
 */
json_t *fiber_fn result_store_list(const ResultStore *results, const Principal *principal,
                                   char **cursor, GError **error);

/* Returns the run id (a handle) in `uri`, or "" if `uri` is nullptr or not a result URI. */
char *result_uri_get_run_id(const char *uri);
