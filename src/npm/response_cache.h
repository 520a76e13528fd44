/* The registry responses of one install, in memory. Concurrent loads of one key are coalesced. */
#pragma once

#include "io/scope.h"

typedef struct ResponseCache ResponseCache;

ResponseCache *response_cache_new();
ResponseCache *response_cache_ref(ResponseCache *cache);
void response_cache_unref(ResponseCache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ResponseCache, response_cache_unref)

typedef GBytes *fiber_fn CacheLoader(void *data, Scope *scope, GError **error);

/*
 * Returns the response for `key`, and calls `load` on a miss. A full or nullptr `cache` stores
 * nothing. If `error` is nullptr, a load error is saved for the next caller, so that npm does not
 * wait again for a request that has already failed during prefetching.
 */
GBytes *fiber_fn response_cache_get(ResponseCache *cache, const char *key, CacheLoader *load,
                                    void *data, Scope *scope, GError **error);

/*
 * npm omits an optional package that it cannot download, and still succeeds. These track the
 * requests of npm that failed, to detect that. `error` is copied.
 */
void response_cache_record_failure(ResponseCache *cache, const char *target, const GError *error);

/*
 * Returns the first failure, or nullptr. ERROR_NOT_FOUND and ERROR_DENIED, which a retry would not
 * change, count only if `includes_permanent` is set.
 */
const GError *response_cache_get_failure(const ResponseCache *cache, bool includes_permanent);

bool response_cache_is_full(const ResponseCache *cache);
