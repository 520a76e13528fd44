#include "docker/request.h"

#include "base/units.h"
#include "docker/transport.h"
#include "io/thread_pool.h"

#include <string.h>

constexpr size_t MAX_JSON_BYTES = 64 * MiB;

char *engine_format_path(const char *format, ...)
{
    GString *path = g_string_new(nullptr);
    va_list values;
    va_start(values, format);
    for (const char *field; (field = strstr(format, "%s")); format = field + strlen("%s")) {
        g_string_append_len(path, format, field - format);
        g_string_append_uri_escaped(path, va_arg(values, const char *), nullptr, false);
    }
    va_end(values);
    return g_string_free(g_string_append(path, format), false);
}

char *engine_format_label_filter(const char *const *labels)
{
    g_autoptr(json_t) filters = json_pack("{s:o}", "label", json_new_from_strv(labels));
    return json_print(filters);
}

void fiber_fn engine_read_error(int status, Stream *body, Scope *scope, GError **error)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    if (!stream_read_all(body, text, MiB, scope, error))
        return;
    g_autoptr(json_t) reply = json_parse(text->str, text->len, nullptr);
    const char *message = json_get_string(reply, "message");
    ErrorCode code = status == 404   ? ERROR_NOT_FOUND
                     : status == 409 ? ERROR_CONFLICT
                                     : ERROR_FAILED;
    if (message)
        error_set(error, code, "%s", message);
    else
        error_set(error, code, "the engine returned HTTP %d: %.300s", status,
                  g_strchomp(text->str));
}

void engine_propagate_error(GError **cause, const char *method, const char *path,
                            const Scope *caller_scope, GError **error)
{
    if (error_is(*cause, ERROR_TIMEOUT) && scope_check(caller_scope, nullptr))
        error_set(
            error, ERROR_LOST,
            "the Docker engine did not respond %s %.*s within %d s; run `docker info` to check "
            "it",
            method, (int)strcspn(path, "?"), path, (int)(ENGINE_TIMEOUT_MS / 1000));
    else
        fail_with(error, cause);
}

HttpResponse *fiber_fn engine_send(Engine *engine, const HttpRequest *request, Scope *scope,
                                   GError **error)
{
    if (!engine_connect(engine, scope, error))
        return nullptr;
    g_autofree char *path = g_strconcat("/v", engine->version, request->url, nullptr);
    g_autoptr(GError) cause = nullptr;
    g_autoptr(HttpResponse) response =
        transport_send(engine->endpoint, *request, path, scope, &cause);
    if (error_is(cause, ERROR_LOST)) {
        g_clear_pointer(&engine->version, g_free); /* a restarted engine may have another version */
        transport_set_unreachable_error(engine->endpoint, cause, error);
        return nullptr;
    }
    if (!response)
        return fail_with_null(error, &cause);
    if (response->status < 400)
        return g_steal_pointer(&response);
    engine_read_error(response->status, &response->body, scope, error);
    return nullptr;
}

GString *fiber_fn engine_fetch(Engine *engine, const HttpRequest *request, size_t max_bytes,
                               Scope *scope, GError **error)
{
    g_auto(Scope) request_scope = {};
    scope_init(&request_scope, scope, ENGINE_TIMEOUT_MS);
    g_autoptr(GError) cause = nullptr;
    g_autoptr(HttpResponse) response = engine_send(engine, request, &request_scope, &cause);
    g_autoptr(GString) body = g_string_new(nullptr);
    if (response && stream_read_all(&response->body, body, max_bytes, &request_scope, &cause))
        return g_steal_pointer(&body);
    engine_propagate_error(&cause, request->method, request->url, scope, error);
    return nullptr;
}

json_t *fiber_fn engine_call(Engine *engine, const char *method, const char *path,
                             const json_t *body, Scope *scope, GError **error)
{
    g_autofree char *text = body ? json_print(body) : nullptr;
    g_auto(HttpHeaders) headers = {};
    http_headers_add(&headers, "Content-Type", "application/json");
    /* A request with a body creates an object, so a retry could conflict with the first attempt. */
    const HttpRequest request = {
        .method = method,
        .url = path,
        .extra_headers = &headers,
        .body = text,
        .body_length = text ? strlen(text) : 0,
        .disable_retry = text != nullptr,
    };
    g_autoptr(GString) reply = engine_fetch(engine, &request, MAX_JSON_BYTES, scope, error);
    if (!reply)
        return nullptr;
    return reply->len ? thread_pool_parse_json(reply->str, reply->len, error) : json_null();
}

bool fiber_fn engine_send_command(Engine *engine, const char *method, const char *path,
                                  Scope *scope, GError **error)
{
    g_autoptr(json_t) reply = engine_call(engine, method, path, nullptr, scope, error);
    return reply != nullptr;
}
