/*
 * The members of a project with npm workspaces. A dependency set holds only registry packages, so
 * the members' dependencies are merged into the root's, and the members are linked where npm would
 * link them. A version that conflicts with the root's is installed under an alias, and linked into
 * its member's node_modules.
 */
#pragma once

#include "base/json.h"
#include "fs/tar.h"

/* Sets `*value` to the object in `directory`/`name`. A missing file leaves it unchanged. */
bool fiber_fn read_json_object(const char *directory, const char *name, json_t **value,
                               GError **error);

/*
 * Updates `package`, from deps_parse_package(), and `lock`, which may be nullptr, for the members
 * that `manifest` declares. Returns an object that maps the path of each link to its target.
 */
json_t *fiber_fn npm_workspaces_merge(const char *directory, const json_t *manifest,
                                      json_t *package, json_t *lock, GError **error);

void fiber_fn npm_workspaces_write_links(json_t *links, Tar *tar);
