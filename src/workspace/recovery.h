/* Cleans up what a killed manager leaves in FILES_DIR: temporary files and owner GIDs. */
#pragma once

#include "fs/fiber_fn.h"

/*
 * Registers this process as a user of the directory, and cleans it recursively unless another
 * manager is registered. Returns a descriptor that holds the registration, or -1.
 */
int fiber_fn files_dir_recover(int directory_fd);
