/* Keeps the files that a sandbox could not save in FILES_DIR, before its container is removed. */
#pragma once

#include "run/sandbox_session.h"

/*
 * Copies those files to the saved results, and logs a warning. `save_error` is why they were not
 * saved. Returns a sentence with that cause and their location.
 */
char *fiber_fn unsaved_files_keep(SandboxSession *session, const GError *save_error,
                                  GError **error);
