#include "docker/engine.h"

#include "docker/transport.h"

#include <string.h>

constexpr int MIN_API_MINOR = 41;
constexpr int MAX_API_MINOR = 44;
constexpr int64_t PING_TIMEOUT_MS = 10'000;

void engine_clear(Engine *engine)
{
    g_clear_pointer(&engine->endpoint, endpoint_free);
    g_clear_pointer(&engine->version, g_free);
    g_clear_pointer(&engine->info, json_decref);
}

static char *fiber_fn negotiate_version(const Endpoint *endpoint, Scope *scope, GError **error)
{
    g_auto(Scope) ping_scope = {};
    scope_init(&ping_scope, scope, PING_TIMEOUT_MS);
    g_autoptr(GError) cause = nullptr;
    g_autoptr(HttpResponse) response =
        transport_send(endpoint, (HttpRequest){}, "/_ping", &ping_scope, &cause);
    if (!response) {
        if (scope_check(scope, error))
            transport_set_unreachable_error(endpoint, cause, error);
        return nullptr;
    }

    const char *max_version = http_headers_get(&response->headers, "api-version");
    if (!max_version || !g_str_has_prefix(max_version, "1.")) {
        bool may_require_tls = endpoint->scheme == SCHEME_TCP && !endpoint->tls.is_enabled;
        return fail_null(error, ERROR_FAILED, "the server at %s (%s) is not a Docker engine%s",
                         endpoint->address, endpoint->origin,
                         may_require_tls ? ", or it requires TLS: set DOCKER_TLS_VERIFY=1" : "");
    }
    int minor = (int)g_ascii_strtoll(max_version + strlen("1."), nullptr, 10);
    if (minor < MIN_API_MINOR)
        return fail_null(
            error, ERROR_FAILED,
            "the engine at %s supports only API %s; upgrade it to Docker 20.10 or later",
            endpoint->address, max_version);
    return g_strdup_printf("1.%d", MIN(minor, MAX_API_MINOR));
}

bool fiber_fn engine_connect(Engine *engine, Scope *scope, GError **error)
{
    if (engine->version)
        return true;
    g_autoptr(SemaphoreGuard) guard = semaphore_acquire(&engine->connect_lock, scope, error);
    if (!guard)
        return false;
    if (engine->version)
        return true;

    g_autoptr(Endpoint) endpoint = endpoint_discover(error);
    if (!endpoint)
        return false;
    char *version = negotiate_version(endpoint, scope, error);
    if (!version)
        return false;
    engine_clear(engine);
    engine->endpoint = g_steal_pointer(&endpoint);
    engine->version = version;
    return true;
}
