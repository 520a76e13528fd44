/*
 * Builds the result of a script: value, data, calls and logs, bounded to fit in one MCP response.
 */
#pragma once

#include "base/units.h"
#include "isolate/isolate.h"

/*
 * The maximum size of `data` plus the return value or a paused call's arguments. A response
 * contains these twice, once with every quote escaped, and clients accept 10 MiB.
 */
constexpr size_t RESULT_MAX_PAYLOAD_BYTES = 2 * MiB;

typedef struct {
    json_t *data;
    size_t data_bytes; /* the size of `data` as JSON */
    json_t *calls;
    size_t path_bytes, argument_bytes;
    size_t omitted_call_count;
    json_t *logs;
    size_t log_bytes;
    size_t omitted_log_count;
    json_t *content_warnings; /* an object, whose keys are the distinct warnings */
    size_t omitted_warning_count;
} ResultBuilder;

/* `data` is an object, or nullptr. */
void result_builder_init(ResultBuilder *builder, json_t *data);
void result_builder_clear(ResultBuilder *builder);

/* Replaces `data` with the JSON in the string `text`. Does nothing if `text` is not valid JSON. */
void fiber_fn result_builder_set_data(ResultBuilder *builder, json_t *text);

void result_builder_add_call(ResultBuilder *builder, const char *path, json_t *arguments,
                             size_t argument_bytes);
void result_builder_add_log(ResultBuilder *builder, const char *level, const char *text,
                            size_t length);

/* Adds a warning for each of `blocks`: content from the tool `path` that the script did not get. */
void result_builder_add_omitted_content(ResultBuilder *builder, const char *path, json_t *blocks);

/*
 * Returns the current result, with `detail` under `key`: "value", "paused" or "error". Takes
 * ownership of `detail`, which may be nullptr. `detail_bytes` is its size as JSON, or 0 if small.
 */
json_t *result_builder_build(const ResultBuilder *builder, const char *key, json_t *detail,
                             size_t detail_bytes);

/* Returns the result of a script that has ended. */
json_t *fiber_fn result_builder_finish(ResultBuilder *builder, const IsolateOutcome *outcome);

/* Returns the result of a script that failed its type check. `diagnostics` is not empty. */
json_t *script_result_new_compile_error(json_t *data, json_t *diagnostics);

/* Prepends the array `warnings` to the "warnings" of `result`. Takes ownership of `warnings`. */
void script_result_add_warnings(json_t *result, json_t *warnings);
