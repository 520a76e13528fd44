/*
 * Directory traversal by descriptor. fts and nftw() use full paths, so they miss entries beyond
 * PATH_MAX. Every traversal has this form, with its per-directory state in local variables:
 *
 *     pre-order work
 *     auto_closedir DIR *directory = directory_open(parent_fd, name);
 *     for (const struct dirent *entry; (entry = directory_read(directory));)
 *         recurse(directory_get_fd(directory), entry->d_name);
 *     post-order work
 */
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#define auto_closedir __attribute__((cleanup(directory_close)))

/* Does not follow a symbolic link in the last component. Returns null with errno set. */
DIR *directory_open(int parent_fd, const char *name);

/* Skips "." and "..". Returns null at the end, or if `directory` is null. */
const struct dirent *directory_read(DIR *directory);

/* Like dirfd(), which cannot fail on Linux. */
int directory_get_fd(DIR *directory);

/* Closes `*directory` unless it is null. Preserves errno. */
void directory_close(DIR **directory);

/* Returns false to stop the traversal. */
typedef bool WalkVisit(void *context, const char *path, const struct stat *info);

/* Visits `path` and its descendants in pre-order. Follows no link, and skips unreadable entries. */
void walk_tree(const char *path, WalkVisit *visit, void *context);

/* Removes `name` recursively. A missing entry is a success. Returns false with errno set. */
bool remove_tree(int parent_fd, const char *name);
