/* Conflict copies: the versions of a file that synchronization would otherwise overwrite. */
#pragma once

#include <sys/stat.h>

/* Returns `path` with a unique suffix. Its last component is truncated if necessary. */
char *conflict_make_path(const char *path);

bool conflict_is_copy(const char *path);

/* Whether the inode, size and mtime are equal. */
bool file_is_same_version(const struct stat *a, const struct stat *b);

/* Returns false if either file in `parent_fd` cannot be read. */
bool file_has_same_content(int parent_fd, const char *name, const char *other_name);

/*
 * Whether any process has the file open for writing. Returns false if this process cannot take
 * leases on it. A network file system may refuse a lease for other reasons, and so return true.
 */
bool file_is_open_for_writing(int parent_fd, const char *name);
