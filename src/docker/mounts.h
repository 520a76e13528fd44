/*
 * Path translation for a manager that runs in a container, where a mounted directory has one path
 * in the container and another on the engine's host. Translation is the identity until
 * mounts_load() finds the container.
 */
#pragma once

#include "docker/engine.h"

/* The environment variable that the manager's own image sets. */
#define CONTAINERIZED_VARIABLE "SANDPIT_IN_IMAGE"

/* Loads the mounts of this process's container. Also succeeds if `engine` does not know it. */
bool fiber_fn mounts_load(Engine *engine, Scope *scope, GError **error);

char *mounts_to_host_path(const char *container_path);

/* `path` may be a host path or already a container path. The longer matching mount decides. */
char *mounts_to_container_path(const char *path);

/* Whether `container_path` is on a mount, so that its content outlives the container. */
bool mounts_contain_path(const char *container_path);
