/* The server's log: one JSON object per line on stderr. A stalled reader never blocks a request. */
#pragma once

#include "base/json.h"
#include "io/scope.h"

typedef struct ServerLog ServerLog;

/* Also redirects log_warning() to the new log. */
ServerLog *server_log_new(void);

/* Waits up to 2 s for buffered lines to be written. */
void fiber_fn server_log_free(ServerLog *log);

/* Logs the time, `event` and the members of `fields`. Takes ownership of `fields`. */
void server_log_write(ServerLog *log, const char *event, json_t *fields);

/* For events that unauthenticated clients can cause: logs 10 per second, and counts the rest. */
void server_log_write_rate_limited(ServerLog *log, const char *event, json_t *fields);

/* Returns the log fields of a `tools/call`. They never include code, output or file contents. */
json_t *fiber_fn server_log_describe_call(const json_t *params, const json_t *result);
