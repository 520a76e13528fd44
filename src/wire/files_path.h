/*
 * The location of FILES_DIR, or of its copy, in a container. It is outside the working directory,
 * and ./files is a symbolic link to it, so that clearing the working directory removes only the
 * link.
 *
 *     /mnt/sandpit/node_modules, package.json    links to those of the working directory
 *     /mnt/sandpit/shared/node_modules           an empty directory
 *     /mnt/sandpit/shared/files                  FILES_DIR
 *
 * Node resolves imports from a module's real path, and finds the working directory's packages
 * through the two links. npm stops at the empty directory, because it could not replace them.
 *
 * A named sandbox of release 0.1.0 has none of these paths: its ./files is the directory itself.
 */
#pragma once

#include "wire/protocol.h"

#define FILES_ROOT_DIR "/mnt/sandpit"
#define FILES_PARENT_DIR FILES_ROOT_DIR "/shared"
#define FILES_TARGET_DIR FILES_PARENT_DIR "/" FILES_NAME
