/* The manager's counterpart of images/isolate/profiles/codemode.js and guest/codemode.js. */
#pragma once

#include "codemode/catalog/catalog.h"
#include "isolate/isolate.h"

/* Starts an isolate worker without tools, if `principal` has none. */
void profile_prewarm(WorkerPool *isolates, const Principal *principal);

/* Returns the JSON that sets a worker up with the tools of `catalog`, for `catalog->profile`. */
GBytes *profile_serialize_tools(const Catalog *catalog);

/* The result borrows from `catalog`. */
IsolateProfile profile_from_catalog(const Catalog *catalog);

/* Resolves the promise of `request` to `value`. */
void fiber_fn profile_reply_value(IsolateRequest *request, json_t *value);

/*
 * Resolves `request` to the structured content of the CallToolResult `result`, else its only text
 * block, else its content array. If `result` has isError, the call rejects. Appends to the array
 * `omitted_blocks` the content that the structured content hides, and does not repeat.
 */
bool fiber_fn profile_reply_result(IsolateRequest *request, json_t *result, json_t *omitted_blocks,
                                   GError **error);
