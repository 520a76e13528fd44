/* Cleans a copy of FILES_DIR that an earlier container has used (sandbox/cache_volume.h). */
#pragma once

#include <stdint.h>

/*
 * Deletes everything in ./files except the directories and regular files that were neither modified
 * nor moved since `since_ns`, and their ancestors. Returns false with errno set.
 */
[[nodiscard]] bool volume_scrub(int64_t since_ns);
