/* Maintains ./files as a symbolic link to FILES_TARGET_DIR (wire/files_path.h). */
#pragma once

/* Returns FILES_TARGET_DIR, or WORKSPACE_FILES_DIR in a container of release 0.1.0. */
const char *files_link_get_target(void);

/* Whether the container has FILES_TARGET_DIR. */
bool files_link_is_supported(void);

/*
 * Recreates the link if it is missing or replaced. The entries of a directory that has replaced it
 * move to the target. Whatever cannot move there stays in the working directory, as
 * files.unsaved-*. In that case, returns false with errno set.
 */
bool files_link_restore(void);
