/*
 * One function for each agent request. wire/request.h describes the requests.
 *
 * An agent_begin_*() function only sends the request: the caller transfers the body through
 * `exchange` (exchange.h), which also reports any error. Replies are untrusted.
 */
#pragma once

#include "agent_client/exchange.h"

/* Paths. A missing path is ERROR_NOT_FOUND. */

bool fiber_fn agent_stat_path(AgentClient *client, const char *path, PathInfo *info, Scope *scope,
                              GError **error);

/* Appends the file's content, at most 64 MiB, to `content`. */
bool fiber_fn agent_read_file(AgentClient *client, const char *path, GString *content, Scope *scope,
                              GError **error);

bool fiber_fn agent_remove_path(AgentClient *client, const char *path, Scope *scope,
                                GError **error);

/* The reply is a tar of `path` under `name`. If `name` is "", only its children are included. */
void fiber_fn agent_begin_pack(AgentExchange *exchange, AgentClient *client, const char *path,
                               const char *name, Scope *scope);

/* The request body is a tar, which is extracted into `directory`. */
void fiber_fn agent_begin_unpack(AgentExchange *exchange, AgentClient *client,
                                 const char *directory, UnpackModes modes, Scope *scope);

/* The dependency store. A missing set or alias is ERROR_NOT_FOUND. */

/* Appends the set's manifest to `manifest`. The set is locked until `client` is cleared. */
bool fiber_fn agent_link_set(AgentClient *client, const char *alias, LinkParams params,
                             GString *manifest, Scope *scope, GError **error);

bool fiber_fn agent_add_alias(AgentClient *client, const char *alias, const char *set_id,
                              Scope *scope, GError **error);

/* The request body is a tar of node_modules. */
void fiber_fn agent_begin_publish(AgentExchange *exchange, AgentClient *client, const char *alias,
                                  const char *set_id, const char *manifest,
                                  uint64_t max_store_bytes, Scope *scope);

bool fiber_fn agent_commit_set(AgentClient *client, const char *set_id, Scope *scope,
                               GError **error);
bool fiber_fn agent_prune_store(AgentClient *client, PruneResult *result, Scope *scope,
                                GError **error);

/* Services. */

/* `log` is valid during the call. Returning false, with `error` set, ends the listing. */
typedef bool fiber_fn ServiceHandler(void *data, const ServiceStatus *status, const char *log,
                                     size_t log_length, GError **error);

/* Calls `handler` for each service that matches `query`, at most `max_count` times. */
bool fiber_fn agent_list_services(AgentClient *client, ServiceQuery query, size_t max_count,
                                  ServiceHandler *handler, void *data, Scope *scope,
                                  GError **error);

/* Fails with ERROR_CONFLICT if another process still listens on `port` afterwards. */
bool fiber_fn agent_stop_service(AgentClient *client, uint16_t port, Scope *scope, GError **error);

/* The workspace. agent_watch_workspace() must be the first of these requests on a stream. */

/* Appends a listing of the copy's synchronized entries to `listing`, for FILES_ACCESS_COPY. */
bool fiber_fn agent_watch_workspace(AgentClient *client, const char *directory_id,
                                    WatchParams params, GString *listing, Scope *scope,
                                    GError **error);

bool fiber_fn agent_create_checkpoint(AgentClient *client, CheckpointParams params, Scope *scope,
                                      GError **error);
bool fiber_fn agent_drop_checkpoint(AgentClient *client, uint8_t checkpoint_id, Scope *scope,
                                    GError **error);

/* The reply of these two is a change archive (fs/changes.h). */
void fiber_fn agent_begin_collect(AgentExchange *exchange, AgentClient *client,
                                  CheckpointParams params, Scope *scope);
void fiber_fn agent_begin_pull(AgentExchange *exchange, AgentClient *client, Scope *scope);

/* REQUEST_PULL for FILES_ACCESS_BIND. Appends NUL-terminated paths to `paths`. */
bool fiber_fn agent_pull_paths(AgentClient *client, GString *paths, Scope *scope, GError **error);

/* `paths` is a sequence of NUL-terminated paths. */
bool fiber_fn agent_requeue_paths(AgentClient *client, const TarBuffer *paths, Scope *scope,
                                  GError **error);

/* The request body is a change archive. The reply lists the paths that failed to apply. */
void fiber_fn agent_begin_push(AgentExchange *exchange, AgentClient *client, PushParams params,
                               Scope *scope);

bool fiber_fn agent_get_file_time(AgentClient *client, int64_t *time_ns, Scope *scope,
                                  GError **error);
