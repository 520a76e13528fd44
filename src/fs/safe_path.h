/*
 * Resolves untrusted paths without leaving a root directory. No symbolic link is followed,
 * except the trusted one.
 */
#pragma once

#include <sys/stat.h>
#include <sys/types.h>

/* Whether `path` is relative and has no empty, "." or ".." component. */
bool path_is_safe_relative(const char *path);

/*
 * Makes this process treat the symbolic link at `link_path` as the directory `target`, whenever it
 * points there. Both are absolute, static strings. The manager never has a trusted link.
 */
void path_set_trusted_link(const char *link_path, const char *target);

/* Whether `path`, relative to `directory_fd`, is the trusted link. Preserves errno. */
bool path_is_trusted_link(int directory_fd, const char *path);

/* Returns the target if path_is_trusted_link(), and otherwise `path`. */
const char *path_follow_trusted_link(int directory_fd, const char *path);

typedef struct {
    int root_fd;         /* borrowed */
    bool inherits_owner; /* new entries get the root directory's owner, if chown is permitted */
    char *cached_path;   /* the last parent resolved, which the next path is likely to share */
    int cached_fd;
    unsigned long created_directory_count;
} PathResolver;

/* Opens the directory `name` in `parent_fd`, creating it if `create`. Returns -1 with errno set. */
int resolver_open_directory(PathResolver *resolver, int parent_fd, const char *name, bool create);

/*
 * Returns a borrowed descriptor for the parent of `path`, valid until the next call, and points
 * `*name` at the last component. With `create`, missing directories are created. Returns -1 with
 * errno set.
 */
int resolver_open_parent(PathResolver *resolver, const char *path, bool create, const char **name);

/* Like lstat(). Returns false with errno set. */
[[nodiscard]] bool resolver_stat(PathResolver *resolver, const char *path, struct stat *info);

/* Applies `resolver->inherits_owner` to the new entry `name` in `parent_fd`. */
void resolver_inherit_owner(const PathResolver *resolver, int parent_fd, const char *name);

/* Drops the cached parent. `resolver` stays usable. */
void resolver_clear(PathResolver *resolver);
