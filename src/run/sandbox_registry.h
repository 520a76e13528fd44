/*
 * The sandboxes that this manager has open. An `id_or_name` that matches none of the principal's
 * sandboxes is ERROR_NOT_FOUND.
 */
#pragma once

#include "run/sandbox_session.h"

typedef struct SandboxRegistry SandboxRegistry;

SandboxRegistry *sandbox_registry_new(Pool *pool, ResultStore *results);

/* Destroys the unnamed sandboxes, and disconnects from the named ones. */
void fiber_fn sandbox_registry_free(SandboxRegistry *registry);

/*
 * The next four functions return a session that the caller must release. `image` is nullptr for the
 * default image, and `name` for an unnamed sandbox.
 */
SandboxSession *fiber_fn sandbox_registry_create(SandboxRegistry *registry,
                                                 const Principal *principal, const char *image,
                                                 const char *name, Progress *progress, Scope *scope,
                                                 GError **error);

/* An ephemeral session is not listed, and no other call can acquire it. */
SandboxSession *fiber_fn sandbox_registry_create_ephemeral(SandboxRegistry *registry,
                                                           const Principal *principal,
                                                           const char *image, Progress *progress,
                                                           Scope *scope, GError **error);

/* Opens a named sandbox that is not open yet. */
SandboxSession *fiber_fn sandbox_registry_acquire(SandboxRegistry *registry,
                                                  const Principal *principal,
                                                  const char *id_or_name, Scope *scope,
                                                  GError **error);

/* `key` is the address of an exposed port (sandbox/ports.h). Returns nullptr if it is unknown. */
SandboxSession *sandbox_registry_acquire_by_key(SandboxRegistry *registry, const char *key);

/* Converts a name to its id, whether or not the sandbox exists. An id is returned unchanged. */
char *sandbox_resolve_id(const Principal *principal, const char *id_or_name);

/* Also finds a named sandbox that is not open in this manager. */
bool fiber_fn sandbox_registry_contains(SandboxRegistry *registry, const Principal *principal,
                                        const char *id, Scope *scope, GError **error);

/*
 * Removes the sandbox and its files. If ./files cannot be saved, the first attempt is rejected, and
 * the second keeps those files with the saved results. `is_forced` discards them instead. `notice`,
 * unless it is nullptr, may receive a text for the caller.
 */
bool fiber_fn sandbox_registry_stop(SandboxRegistry *registry, const Principal *principal,
                                    const char *id_or_name, bool is_forced, char **notice,
                                    Scope *scope, GError **error);

/* An array of {id, name?, image, running}: this manager's unnamed sandboxes, and all named ones. */
json_t *fiber_fn sandbox_registry_list(SandboxRegistry *registry, const Principal *principal,
                                       Scope *scope, GError **error);

/* Opens the running named sandboxes that have exposed ports, so that those ports work again. */
bool fiber_fn sandbox_registry_restore_ports(SandboxRegistry *registry, const Principal *principal,
                                             Scope *scope, GError **error);

/* Increases when a named sandbox with exposed ports is lost, so that its ports need restoring. */
unsigned sandbox_registry_get_port_loss_count(const SandboxRegistry *registry);

/* Whether an unnamed sandbox, a service or an exposed port depends on this manager. */
bool sandbox_registry_is_needed(const SandboxRegistry *registry);

/* Excludes ephemeral sessions. */
unsigned sandbox_registry_get_session_count(const SandboxRegistry *registry);
