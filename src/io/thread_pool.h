/* Runs blocking or CPU-bound work on a thread while the calling fiber waits. */
#pragma once

#include "base/json.h"
#include "io/scope.h"

/*
 * Per pool; cancellable work has a separate pool. libuv's pool is not used, because four slow DNS
 * lookups would occupy all of its threads.
 */
constexpr int THREAD_POOL_MAX_THREADS = 64;

/* Runs `work` to completion. `work` must not access state that fibers can access meanwhile. */
void fiber_fn thread_pool_run(void (*work)(void *data), void *data);

/* Like thread_pool_run(), but runs `work` inline if `bytes` is too small to justify a thread. */
void fiber_fn thread_pool_run_if_large(size_t bytes, void (*work)(void *data), void *data);

/*
 * For work that may block indefinitely. If `scope` ends first, fails immediately and takes
 * ownership of `data`, which is passed to `discard` when `work` returns.
 */
bool fiber_fn thread_pool_run_cancellable(Scope *scope, void (*work)(void *data), void *data,
                                          GDestroyNotify discard, GError **error);

/* json_parse(), json_parse_exact(), json_append() and json_decref(), on a thread if the value is
 * large. */
json_t *fiber_fn thread_pool_parse_json(const char *text, size_t length, GError **error);
json_t *fiber_fn thread_pool_parse_exact_json(const char *text, size_t length, GError **error);
void fiber_fn thread_pool_append_json(GString *out, const json_t *value);
void fiber_fn thread_pool_decref_json(json_t *value);
