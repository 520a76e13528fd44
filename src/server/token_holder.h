/*
 * Maps a token's name and id to its principal, so that a reused name inherits nothing.
 *
 * A name has two resources that only its first holder gets: the directory FILES_DIR/NAME, and the
 * principal id that release 0.1.0 derived from the name alone. The latter also requires an id that
 * is a digest, which marks an entry that was written without an id. A later holder's directory is
 * FILES_DIR/NAME+ID.
 *
 * Each holder has a record in $XDG_STATE_HOME/sandpit/tokens-1: a symbolic link whose target is
 * NAME+ID, with the complete id. The first holder's link has the lowercase name as its file name.
 */
#pragma once

#include "manager/manager.h"
#include "server/token_entry.h"

/* Records the holder of `entry` if it is new, and returns its principal. */
Principal *token_holder_get_principal(const Manager *manager, const TokenEntry *entry,
                                      GError **error);

/* Returns the recorded holders of `name` as TokenEntry values with `name` and `id`, oldest first.
 */
GArray *token_holder_list(const char *name);

/* Deletes the records of the holders of `name`. */
void token_holder_delete_records(const char *name);
