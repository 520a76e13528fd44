/* Files that the build embeds in the executable. Containers see them under /.sandpit. */
#pragma once

#include <stddef.h>

typedef struct {
    const char *name; /* such as "agent" or "isolate/worker.js" */
    const char *data; /* NUL-terminated; `size` excludes the terminator */
    size_t size;
} Asset;

/* Terminated by an entry whose `name` is nullptr. */
extern const Asset assets[];

/* A digest of all assets. */
extern const char assets_digest[];
