/* A change archive is a tar whose entries are named created/PATH, updated/PATH or deleted/PATH. */
#pragma once

#include "fs/change_set.h"
#include "fs/tar.h"

typedef enum { CHANGE_CREATED, CHANGE_UPDATED, CHANGE_DELETED } ChangeKind;

extern const char *const change_kind_names[3];

/* Drains `set`, as of its last refresh, into `tar`. See change_set_acknowledge(). */
bool fiber_fn changes_pack(Tar *tar, ChangeSet *set);

/* Like changes_pack(), but omits all changes except deletions. */
bool fiber_fn changes_pack_deletions(Tar *tar, ChangeSet *set);

/* Sets `*kind` and returns the PATH part of `entry->name`, or null if the name is invalid. */
const char *change_parse(const TarEntry *entry, ChangeKind *kind);
