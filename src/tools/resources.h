/* Saved result files as MCP resources: in a tool result, and through `resources/read`. */
#pragma once

#include "tools/tool.h"

/* How much more content one tool result may embed. */
typedef struct {
    size_t image_bytes, text_bytes, blob_bytes;
    size_t max_blob_bytes; /* of one binary file */
    unsigned image_count;
} InlineBudget;

constexpr InlineBudget DEFAULT_INLINE_BUDGET = {.image_bytes = 5500 * KiB,
                                                .text_bytes = 16 * KiB,
                                                .blob_bytes = 16 * KiB,
                                                .max_blob_bytes = 8 * KiB,
                                                .image_count = 20};

/* For the files that the caller requested. The result stays under the clients' limit of 10 MiB. */
constexpr InlineBudget REQUESTED_INLINE_BUDGET = {.image_bytes = 5500 * KiB,
                                                  .text_bytes = 512 * KiB,
                                                  .blob_bytes = 512 * KiB,
                                                  .max_blob_bytes = 512 * KiB,
                                                  .image_count = 20};

/* Embeds the file at `uri` if it fits `budget`, or else links it. An image always gets a link. */
void fiber_fn resource_add(json_t *result, const ToolCall *call, const char *uri, const char *name,
                           InlineBudget *budget);

/* Returns the `contents` of `resources/read`. A large file is read in parts, as URI?part=N. */
json_t *fiber_fn resource_read(const ResultStore *results, const Principal *principal,
                               const char *uri, GError **error);
