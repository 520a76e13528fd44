/*
 * Sends a tool call's status and output as rate-limited `notifications/progress` messages, and a
 * heartbeat while it has neither.
 */
#pragma once

#include "mcp/session.h"

/* Returns nullptr if `request` has no progress token. */
[[nodiscard]] Progress *progress_notifier_new(McpRequest *request);

/* Waits for a notification that is being sent, and drops the rest. `progress` may be nullptr. */
void fiber_fn progress_notifier_free(Progress *progress);
