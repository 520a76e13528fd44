/*
 * Named sandboxes. Each is a container that keeps running without a manager. Its state is in its
 * labels, its files and its record on the host (sandbox_record.h). Any number of managers can use
 * it, each through an exec of its own agent.
 */
#pragma once

#include "sandbox/sandbox.h"

/* Returns the sandbox's id, which is its container's name. Ids of two principals never collide. */
char *named_get_id(const Principal *principal, const char *name);

/* A name that is in use is ERROR_CONFLICT. */
bool fiber_fn named_create(RuntimeContext *runtime, const ContainerSpec *spec, const char *id,
                           const char *name, GError **error);

/* How a sandbox accesses FILES_DIR. */
typedef enum { NAMED_FILES_NONE, NAMED_FILES_BOUND, NAMED_FILES_COPIED } NamedFilesMode;

/* Fails with ERROR_NOT_FOUND unless `principal` owns the sandbox. `files_mode` may be nullptr. */
bool fiber_fn named_check(RuntimeContext *runtime, const Principal *principal, const char *id,
                          NamedFilesMode *files_mode, Scope *scope, GError **error);

/* Starts the container if it is stopped. */
Sandbox *fiber_fn named_open(RuntimeContext *runtime, const Principal *principal, const char *id,
                             Scope *scope, GError **error);

/* Removes the container and the record. It takes no scope: the engine cannot cancel a removal. */
bool fiber_fn named_remove(RuntimeContext *runtime, const char *id, GError **error);

/* Returns an array of {id, name, image, running}. */
json_t *fiber_fn named_list(RuntimeContext *runtime, const Principal *principal, Scope *scope,
                            GError **error);
