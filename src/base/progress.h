/* The interface through which a long operation reports progress to its caller. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct Progress Progress;

/* Embed this in the implementation's struct. Neither callback may yield. */
struct Progress {
    /* `total` is 0 if it is unknown. */
    void (*report)(Progress *self, const char *label, uint64_t done, uint64_t total);

    /* Receives a script's output as it is produced. May be nullptr. */
    void (*print)(Progress *self, const char *bytes, size_t length);
};

/* Does nothing if `progress` is nullptr. */
static inline void progress_report(Progress *progress, const char *label, uint64_t done,
                                   uint64_t total)
{
    if (progress)
        progress->report(progress, label, done, total);
}
