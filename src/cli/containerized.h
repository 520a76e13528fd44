/*
 * Set-up for a manager that runs from its own image (images/manager), beside the sandboxes. Its
 * container may be removed at exit, together with every file that is not on a mount.
 */
#pragma once

#include "base/settings.h"
#include "io/fiber.h"

/*
 * Resolves FILES_DIR among the container's mounts, and gives the manager a persistent identity.
 * Does nothing outside that image.
 */
bool fiber_fn containerized_configure(Settings *settings, GError **error);
