/* The configured upstream servers, and a cached catalog of their tools for each role. */
#pragma once

#include "codemode/catalog/catalog.h"
#include "io/scope.h"

typedef struct UpstreamRegistry UpstreamRegistry;

/* Validates the code mode sections of `settings`. Starts no server. */
UpstreamRegistry *upstream_registry_new(const Settings *settings, GError **error);

/* Returns whether upstream_registry_new() would accept `settings`. */
bool upstream_registry_check_settings(const Settings *settings, GError **error);

/* Returns the variables and file contents that the server entries of `settings` depend on. */
char *upstream_registry_describe_environment(const Settings *settings);

/* Stops the servers and frees `registry`. No call may be in progress. */
void fiber_fn upstream_registry_close(UpstreamRegistry *registry);

bool upstream_registry_is_empty(const UpstreamRegistry *registry);

/* Returns the comma-separated names of the servers that `role` may use. */
char *upstream_registry_format_names(const UpstreamRegistry *registry, const char *role);

/*
 * Starts the servers that `role` may use, in the background. A server that is in backoff after a
 * failure is retried only if `script`, which may be nullptr, appears to use it.
 */
void upstream_registry_start_servers(UpstreamRegistry *registry, const char *role,
                                     const char *script);

/*
 * Returns the catalog for `role`. Waits for the pending tool lists of the servers that `script`
 * appears to use. If `script` is nullptr or uses discovery, also waits briefly for all others.
 */
Catalog *fiber_fn upstream_registry_get_catalog(UpstreamRegistry *registry, const char *role,
                                                const char *script, Scope *scope, GError **error);

/* Returns an array of messages about the servers of `role`: missing tools, and ignored keys. */
json_t *upstream_registry_get_warnings(const UpstreamRegistry *registry, const char *role);

/* Starts the servers of `role` and returns their tool counts as text, or their errors. */
char *fiber_fn upstream_registry_check_servers(UpstreamRegistry *registry, const char *role,
                                               Scope *scope, GError **error);

/* Calls `tool` and returns the CallToolResult. */
json_t *fiber_fn upstream_registry_call_tool(UpstreamRegistry *registry, const CatalogTool *tool,
                                             json_t *arguments, Scope *scope, GError **error);
