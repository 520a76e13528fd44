/* The manager's side of fetch() in an isolate. */
#pragma once

#include "base/settings.h"
#include "isolate/isolate.h"

/* These two are macros because they are stringified. */
#define FETCH_MAX_BODY_BYTES 8388608 /* in each direction, after decompression */
#define FETCH_TIMEOUT_S 10           /* including redirects */

constexpr unsigned FETCH_MAX_PARALLEL = 32;
constexpr unsigned FETCH_MAX_PER_RUN = 1000;

/*
 * `request->params` is {url, method, headers, redirect}, and the reply head is {status, statusText,
 * headers, url, redirected}. Headers are [name, value] pairs of Latin-1 strings.
 */
bool fiber_fn fetch_handle_request(const Settings *settings, const Principal *principal,
                                   IsolateRequest *request, Scope *scope, GError **error);
