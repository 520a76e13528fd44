/*
 * Allocation that aborts on failure, for the agent and for fs/, which use only libc and libarchive.
 * Code that runs only in the manager uses GLib instead.
 */
#pragma once

#include "fs/auto_close.h"

#include <stddef.h>

#define auto_free __attribute__((cleanup(free_pointer)))

/* Frees `*(void **)address`. Preserves errno. */
void free_pointer(void *address);

/* Returns zeroed memory. */
[[gnu::malloc, gnu::returns_nonnull]] void *xalloc(size_t size);
[[gnu::returns_nonnull]] void *xrealloc(void *memory, size_t size);
[[gnu::format(printf, 1, 2), gnu::returns_nonnull]] char *xformat(const char *format, ...);

/* Returns "directory/name", or a copy of `name` if `directory` is "". */
char *path_join(const char *directory, const char *name);

/* Returns `prefix` followed by 16 random hexadecimal digits. */
char *make_unique_name(const char *prefix);
