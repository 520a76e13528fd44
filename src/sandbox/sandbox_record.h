/*
 * The host's record of one named sandbox: the state that code in the sandbox must not control.
 * `id` is the sandbox's id. Any number of managers may use a record concurrently.
 *
 * A record that is damaged, or that a later release wrote, is never updated. Opening or updating
 * it fails with an error that names the file, and its network policy denies everything.
 */
#pragma once

#include "base/json.h"
#include "base/progress.h"
#include "base/settings.h"
#include "egress/policy.h"

/* Creates the record of a new sandbox, and discards any state of an earlier one with this id. */
bool fiber_fn sandbox_record_create(const char *id, const Settings *settings, GError **error);

/* Validates the record. If it is missing, creates it from the state that release 0.1.0 stored. */
bool fiber_fn sandbox_record_open(const char *id, GError **error);

void fiber_fn sandbox_record_delete(const char *id);

/*
 * The stored policy is that of the manager that last started a command in the sandbox. Code in the
 * sandbox can direct its connections to any attached manager, so each manager enforces the stored
 * policy in addition to its own.
 */
bool fiber_fn sandbox_record_set_policy(const char *id, const Settings *settings, GError **error);

/* Returns false if no policy is stored. The caller owns `policy->allow`, which may be nullptr. */
[[nodiscard]] bool sandbox_record_get_policy(const char *id, NetworkPolicy *policy);

/* `key` is the port's secret key (ports.h), or nullptr. */
typedef void PortVisitor(void *data, uint16_t port, const char *key);
void sandbox_record_visit_ports(const char *id, PortVisitor *visit, void *data);
bool fiber_fn sandbox_record_add_port(const char *id, uint16_t port, const char *key,
                                      GError **error);
void fiber_fn sandbox_record_clear_ports(const char *id);
bool sandbox_record_has_ports(const char *id);

/* Whether any named sandbox of any principal may have a port. */
bool sandbox_record_any_has_ports(void);

/* For a SyncTimeStore (workspace/workspace.h). A missing time is 0, and errors are ignored. */
int64_t sandbox_record_get_sync_time(const char *id, const char *directory_id);
void fiber_fn sandbox_record_set_sync_time(const char *id, const char *directory_id,
                                           int64_t time_ns);

/*
 * The state of deps/store_merge.c, which is an empty object for a new sandbox. It is
 * ERROR_NOT_FOUND for a sandbox of release 0.1.0 until it is first saved. The caller holds the lock
 * below.
 */
json_t *sandbox_record_load_dependencies(const char *id, GError **error);
bool sandbox_record_save_dependencies(const char *id, const json_t *state, GError **error);

/*
 * Waits until no other manager is adding dependencies to the sandbox. Closing `fd` releases the
 * lock, and is also necessary after a failure.
 */
bool fiber_fn sandbox_record_lock_dependencies(const char *id, int64_t timeout_ms, int *fd,
                                               Progress *progress, Scope *scope, GError **error);
