/* Raw Engine API requests, for use inside docker/ only. Paths omit the version prefix. */
#pragma once

#include "docker/engine.h"
#include "http/http_client.h"

/* Formats a path. Each `%s` argument is escaped as one path segment or query value. */
char *engine_format_path(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Formats the `filters` query value that selects objects with all of the KEY=VALUE `labels`. */
char *engine_format_label_filter(const char *const *labels);

/* `request->url` is the path. Has no timeout of its own. A status of 400 or above is an error. */
HttpResponse *fiber_fn engine_send(Engine *engine, const HttpRequest *request, Scope *scope,
                                   GError **error);

/* Like engine_send(), but returns the whole response body, within ENGINE_TIMEOUT_MS. */
GString *fiber_fn engine_fetch(Engine *engine, const HttpRequest *request, size_t max_bytes,
                               Scope *scope, GError **error);

/* engine_fetch() with JSON bodies. `body` may be nullptr. An empty response is JSON null. */
json_t *fiber_fn engine_call(Engine *engine, const char *method, const char *path,
                             const json_t *body, Scope *scope, GError **error);

/* engine_call() for a request that has no body and whose response is not needed. */
bool fiber_fn engine_send_command(Engine *engine, const char *method, const char *path,
                                  Scope *scope, GError **error);

/* Sets `error` from the `status` and `body` of an error response. */
void fiber_fn engine_read_error(int status, Stream *body, Scope *scope, GError **error);

/* Moves `cause` to `error`. A timeout becomes ERROR_LOST unless `caller_scope` has ended too. */
void engine_propagate_error(GError **cause, const char *method, const char *path,
                            const Scope *caller_scope, GError **error);
