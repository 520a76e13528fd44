#include "run/services.h"

#include "run/diagnose.h"

constexpr size_t LOG_TAIL_BYTES = 2000;
constexpr size_t MAX_SERVICES = 100;
constexpr int64_t STATUS_TIMEOUT_MS = 10'000;
constexpr int64_t STOP_TIMEOUT_MS = 10'000;

SemaphoreGuard *fiber_fn service_reserve_port(SandboxSession *session, uint16_t port, Scope *scope,
                                              GError **error)
{
    g_autoptr(SemaphoreGuard) lock =
        semaphore_acquire(sandbox_session_get_port_lock(session, port), scope, error);
    if (!lock)
        return nullptr;
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, STOP_TIMEOUT_MS);
    g_auto(AgentClient) agent = {.channel = session->sandbox->channel};
    g_autoptr(GError) cause = nullptr;
    if (!agent_stop_service(&agent, port, &timeout_scope, &cause)) {
        if (!error_is(cause, ERROR_CONFLICT))
            return fail_with_null(error, &cause);
        return fail_null(error, ERROR_CONFLICT,
                         "port %u is in use in the sandbox, by a process that was not started as "
                         "its service. Kill that process, or choose another port",
                         port);
    }
    session->has_service = true;
    if (port && !ports_expose(&session->ports, port, error))
        return nullptr;
    return g_steal_pointer(&lock);
}

bool fiber_fn services_query(Sandbox *sandbox, ServiceQuery query, ServiceHandler *handler,
                             void *data, Scope *scope, GError **error)
{
    g_auto(AgentClient) agent = {.channel = sandbox->channel};
    return agent_list_services(&agent, query, MAX_SERVICES, handler, data, scope, error);
}

typedef struct {
    SandboxRegistry *registry;
    const Principal *principal;
    const char *url_pattern;
    Scope *scope;
    json_t *entry; /* the sandbox's entry in the list, which the query completes */
    SandboxSession *session;
} StatusQuery;

/* Returns nullptr if `port` is not exposed. */
static json_t *format_port_url(const StatusQuery *query, uint16_t port)
{
    const char *address = ports_get_address(&query->session->ports, port);
    g_autofree char *url = address ? port_format_url(query->url_pattern, address) : nullptr;
    return json_string(url);
}

static bool fiber_fn add_service(void *data, const ServiceStatus *status, const char *log,
                                 size_t length, GError **)
{
    const StatusQuery *query = data;
    json_t *port = status->port ? json_integer(status->port) : nullptr;
    json_t *exit_code = status->running ? nullptr : json_integer(status->exit.code);
    g_autofree char *cause = diagnose_limits(query->session->sandbox, status->exit.limits);
    json_t *service =
        json_pack("{s:o*, s:o*, s:o, s:b, s:o*, s:s*, s:o}", "port", port, "url",
                  format_port_url(query, status->port), "command",
                  json_new_from_text(status->description), "running", status->running, "exitCode",
                  exit_code, "cause", cause, "log", json_new_from_bytes(log, length));
    json_array_append_new(json_object_get(query->entry, "services"), service);
    return true;
}

static bool fiber_fn add_ports_and_services(StatusQuery *query, GError **error)
{
    query->session =
        sandbox_registry_acquire(query->registry, query->principal,
                                 json_get_string(query->entry, "id"), query->scope, error);
    if (!query->session)
        return false;
    const GArray *exposed = query->session->ports.exposed;
    for (guint i = 0; exposed && i < exposed->len; i++) {
        uint16_t port = g_array_index(exposed, ExposedPort, i).port;
        json_array_append_new(
            json_object_get(query->entry, "ports"),
            json_pack("{s:i, s:o}", "port", port, "url", format_port_url(query, port)));
    }
    const ServiceQuery all = {.port = ANY_SERVICE_PORT, .max_log_bytes = LOG_TAIL_BYTES};
    bool ok = services_query(query->session->sandbox, all, add_service, query, query->scope, error);
    /* Listing is not activity, or a client that polls would keep every sandbox from expiring. */
    sandbox_session_release_without_touch(query->session);
    return ok;
}

static void fiber_fn run_status_query(void *data)
{
    g_autofree StatusQuery *query = data;
    g_autoptr(GError) error = nullptr;
    if (!add_ports_and_services(query, &error))
        json_object_set_new(query->entry, "error", json_new_from_text(error->message));
}

json_t *fiber_fn services_list_sandboxes(SandboxRegistry *registry, const Principal *principal,
                                         const char *url_pattern, Scope *scope, GError **error)
{
    json_t *sandboxes = sandbox_registry_list(registry, principal, scope, error);
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, scope, STATUS_TIMEOUT_MS);
    g_auto(FiberGroup) queries;
    fiber_group_init(&queries, &timeout_scope);
    for (size_t i = 0; i < json_array_size(sandboxes); i++) {
        const StatusQuery query = {.registry = registry,
                                   .principal = principal,
                                   .url_pattern = url_pattern,
                                   .scope = &queries.scope,
                                   .entry = json_array_get(sandboxes, i)};
        json_object_update_new(query.entry, json_pack("{s:[], s:[]}", "ports", "services"));
        if (json_is_true(json_object_get(query.entry, "running")))
            fiber_group_spawn(&queries, run_status_query, g_memdup2(&query, sizeof query));
    }
    fiber_group_wait(&queries);
    return sandboxes;
}
