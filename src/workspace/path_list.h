/* A bounded list of paths in FILES_DIR, for a notice in a reply. A zeroed PathList is empty. */
#pragma once

#include <glib.h>

typedef struct {
    GString *lines;
    size_t count; /* includes the paths that `lines` omits */
} PathList;

/* Adds a line with `path`, whose control characters are escaped, and `suffix`. */
void path_list_add(PathList *list, const char *path, const char *suffix);

/* Empties `list`. Returns `heading` and the lines, or nullptr if there were none. */
char *path_list_take_text(PathList *list, const char *heading);

void path_list_clear(PathList *list);
