/*
 * A list of glob patterns for relative paths. `*`, `?` and `[a-z]` match within a segment, `**`
 * matches any number of segments, and `{a,b}` matches either alternative. A pattern that matches a
 * directory matches everything in it. A pattern with a leading `!` excludes what earlier patterns
 * matched.
 */
#pragma once

#include "base/error.h"

typedef struct PathGlobs PathGlobs;

/* `root` is the absolute path that paths are relative to. It must outlive the result. */
PathGlobs *path_globs_new(const char *root);
void path_globs_free(PathGlobs *globs);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PathGlobs, path_globs_free)

/* `pattern` matches at any depth, unless it starts with `./` or is absolute. */
bool path_globs_add(PathGlobs *globs, const char *pattern, GError **error);

bool path_globs_match(const PathGlobs *globs, const char *path);
