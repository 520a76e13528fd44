/*
 * An MCP server whose tools scripts may call. It is started on first use, and restarted on the next
 * use after it exits. Its last tool list remains available in between.
 */
#pragma once

#include "codemode/upstream/server_spec.h"
#include "io/single_flight.h"

typedef struct McpClient McpClient;

typedef struct {
    const UpstreamSpec *spec;
    json_t *tools;              /* valid definitions with distinct names; replaced, never mutated */
    char *last_error;           /* why `tools` may be incomplete or stale, or nullptr */
    SingleFlightCall *refresh;  /* the connect and tools/list in progress, or nullptr */
    int64_t refresh_started_ms; /* not reset by automatic retries */

    /* private */
    McpClient *client;
    bool has_listed;
    int64_t next_refresh_ms; /* the end of the list's TTL, or of the backoff */
    int64_t backoff_ms;
    SingleFlight refreshes;
    FiberGroup fibers;
} Upstream;

/* Borrows `spec`. Does not start the server. */
Upstream *upstream_new(const UpstreamSpec *spec);

/* Starts stopping the server without waiting. No call may be in progress. */
void upstream_stop(Upstream *upstream);

/* Waits for upstream_stop() to complete, and frees `upstream`. */
void fiber_fn upstream_close(Upstream *upstream);

/* Returns why tools may be missing, or nullptr. The text contains no secrets. */
const char *upstream_get_warning(const Upstream *upstream);

/*
 * Connects and reloads the tool list in the background, if necessary. After a failure, this happens
 * only when the backoff has elapsed or `force` is set.
 */
void upstream_start_refresh(Upstream *upstream, bool force);

/* Waits until no refresh is in progress. Fails only if `scope` ends. */
bool fiber_fn upstream_wait_for_refresh(Upstream *upstream, Scope *scope, GError **error);

/* Calls the tool `definition` and returns the CallToolResult. The tool executes at most once. */
json_t *fiber_fn upstream_call_tool(Upstream *upstream, json_t *definition, json_t *arguments,
                                    Scope *scope, GError **error);
