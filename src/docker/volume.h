/* Volume operations. The first container that mounts a volume creates it. */
#pragma once

#include "docker/engine.h"

/* Also returns false if the request fails. */
bool fiber_fn volume_exists(Engine *engine, const char *name, Scope *scope);

/* These two ignore errors, such as the engine's rejection of a volume that is in use. */
void fiber_fn volume_remove(Engine *engine, const char *name, Scope *scope);
void fiber_fn volume_remove_by_labels(Engine *engine, const char *const *labels, Scope *scope);
