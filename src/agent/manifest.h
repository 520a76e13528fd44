/*
 * The list of the paths that a named sandbox's copy of FILES_DIR had when it last matched the host.
 * A later agent uses it to detect the deletions that no agent has observed.
 */
#pragma once

#include "fs/change_set.h"

/* Writes the entries that are not in `unpulled`. If that fails, the previous manifest stays. */
void manifest_save(const char *path, const ChangeSet *unpulled);

/* Adds each entry of the manifest that no longer exists to `unpulled`, as deleted. */
void manifest_add_deletions(const char *path, ChangeSet *unpulled);
