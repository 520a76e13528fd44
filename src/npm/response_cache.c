#include "npm/response_cache.h"

#include "base/units.h"
#include "io/single_flight.h"

#include <string.h>

constexpr size_t MAX_BYTES = 128 * MiB;
constexpr unsigned MAX_ENTRIES = 4096;

typedef struct {
    GBytes *response;
    GError *saved_error;
} ResponseEntry;

struct ResponseCache {
    GHashTable *entries;
    size_t total_bytes;
    SingleFlight loads;
    GError *transient_failure, *permanent_failure;
};

static void entry_free(void *data)
{
    ResponseEntry *entry = data;
    g_bytes_unref(entry->response);
    g_clear_error(&entry->saved_error);
    g_free(entry);
}

ResponseCache *response_cache_new()
{
    ResponseCache *cache = g_rc_box_new0(ResponseCache);
    cache->entries = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, entry_free);
    return cache;
}

ResponseCache *response_cache_ref(ResponseCache *cache)
{
    return g_rc_box_acquire(cache);
}

static void response_cache_clear(void *data)
{
    ResponseCache *cache = data;
    g_hash_table_unref(cache->entries);
    g_clear_error(&cache->transient_failure);
    g_clear_error(&cache->permanent_failure);
}

void response_cache_unref(ResponseCache *cache)
{
    g_rc_box_release_full(cache, response_cache_clear);
}

void response_cache_record_failure(ResponseCache *cache, const char *target, const GError *error)
{
    bool is_permanent = error_is(error, ERROR_NOT_FOUND) || error_is(error, ERROR_DENIED);
    GError **failure = is_permanent ? &cache->permanent_failure : &cache->transient_failure;
    if (!*failure)
        error_set(failure, (ErrorCode)error->code, "%.300s: %s", target, error->message);
}

const GError *response_cache_get_failure(const ResponseCache *cache, bool includes_permanent)
{
    return cache->transient_failure ?: includes_permanent ? cache->permanent_failure : nullptr;
}

bool response_cache_is_full(const ResponseCache *cache)
{
    return cache->total_bytes >= MAX_BYTES || g_hash_table_size(cache->entries) >= MAX_ENTRIES;
}

static ResponseEntry *find_or_add_entry(ResponseCache *cache, const char *key)
{
    ResponseEntry *entry = g_hash_table_lookup(cache->entries, key);
    if (!entry && !response_cache_is_full(cache)) {
        entry = g_new0(ResponseEntry, 1);
        g_hash_table_insert(cache->entries, g_strdup(key), entry);
        cache->total_bytes += strlen(key);
    }
    return entry;
}

GBytes *fiber_fn response_cache_get(ResponseCache *cache, const char *key, CacheLoader *load,
                                    void *data, Scope *scope, GError **error)
{
    ResponseEntry *entry = cache ? find_or_add_entry(cache, key) : nullptr;
    if (!entry)
        return load(data, scope, error);
    if (!single_flight_wait_until_idle(&cache->loads, key, scope, error))
        return nullptr;
    if (entry->response)
        return g_bytes_ref(entry->response);
    if (entry->saved_error)
        return fail_with_null(error, &entry->saved_error);

    g_autoptr(SingleFlightCall) call = single_flight_begin(&cache->loads, key, scope);
    GBytes *response = load(data, &call->scope, error ?: &entry->saved_error);
    if (!response)
        return nullptr;
    cache->total_bytes += g_bytes_get_size(response);
    if (cache->total_bytes <= MAX_BYTES)
        entry->response = g_bytes_ref(response);
    return response;
}
