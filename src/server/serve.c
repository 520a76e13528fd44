#include "server/serve.h"

#include "base/handle.h"
#include "base/hash.h"
#include "base/version.h"
#include "io/socket.h"
#include "server/cluster/peer_handlers.h"
#include "server/http_router.h"
#include "server/server.h"

constexpr int64_t POLL_INTERVAL_MS = 1000;
constexpr int64_t MAX_RETRY_DELAY_MS = 60000;
constexpr int64_t CANCEL_GRACE_MS = 2000; /* for cancelled requests to send their errors */

static bool load_certificate(Server *server, GError **error)
{
    const Settings *settings = server->manager->settings;
    if (!settings->tls_certificate && !settings->tls_key)
        return true;
    if (!settings->tls_certificate || !settings->tls_key)
        return fail(error, ERROR_INVALID, "TLS needs both SANDPIT_TLS_CERT and SANDPIT_TLS_KEY");
    server->http.tls =
        tls_new_with_certificate(settings->tls_certificate, settings->tls_key, error);
    return server->http.tls != nullptr;
}

static bool is_loopback(const Address *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

/* Fails if tokens or service URLs would cross a network unencrypted. `host` may be nullptr. */
static bool fiber_fn check_plain_http(const Server *server, const char *setting_name,
                                      const char *host, GError **error)
{
    if (!host || server->http.tls || server->manager->settings->allows_plain_http)
        return true;
    g_autoptr(GArray) addresses = socket_resolve(host, 0, nullptr, error);
    if (!addresses) {
        g_prefix_error(error, "%s: ", setting_name);
        return false;
    }
    for (guint i = 0; i < addresses->len; i++) {
        if (!is_loopback(&g_array_index(addresses, Address, i)))
            return fail(error, ERROR_INVALID,
                        "%s: %s is not a loopback address, so tokens and service URLs would cross "
                        "the network in plain HTTP. Set SANDPIT_TLS_CERT and SANDPIT_TLS_KEY; or, "
                        "behind a proxy that terminates TLS, set SANDPIT_PLAIN_HTTP=true",
                        setting_name, host);
    }
    return true;
}

static bool fiber_fn join_cluster(Server *server, GError **error)
{
    const Settings *settings = server->manager->settings;
    if (!*settings->peers)
        return true;
    server->peers = peers_start(settings, peer_handle_call, server, error);
    if (!server->peers) {
        g_prefix_error(error, "SANDPIT_PEERS: ");
        return false;
    }
    peers_wait_for_discovery(server->peers);
    return true;
}

static json_t *format_url(const Server *server, const char *host, uint16_t port, const char *path)
{
    g_autofree char *url = g_uri_join(G_URI_FLAGS_NONE, server->http.tls ? "https" : "http",
                                      nullptr, host, port, path, nullptr, nullptr);
    return json_new_from_text(url);
}

static bool fiber_fn start_listeners(Server *server, GError **error)
{
    const Settings *settings = server->manager->settings;
    const HostPort *address = &settings->listen;
    HostPort services = settings->services_listen;
    if (!services.host)
        services = (HostPort){.host = address->host,
                              .port = address->port ? (uint16_t)(address->port + 1) : 0};

    server->services_port =
        http_server_listen(&server->http, &services, router_handle_service_request, server, error);
    if (!server->services_port) {
        g_prefix_error(error, "services need a separate port; set SANDPIT_SERVICES_LISTEN: ");
        return false;
    }
    uint16_t port =
        http_server_listen(&server->http, address, router_handle_main_request, server, error);
    if (!port) {
        g_prefix_error(error, "choose another --listen: ");
        return false;
    }
    server_log_write(server->log, "listening",
                     json_pack("{s:o, s:o, s:s, s:s}", "mcp",
                               format_url(server, address->host, port, "/mcp"), "services",
                               format_url(server, services.host, server->services_port, ""), "node",
                               handle_get_local_node(), "version", SANDPIT_VERSION));
    return true;
}

static bool fiber_fn start_server(Server *server, GError **error)
{
    const Settings *settings = server->manager->settings;
    server->tokens = tokens_load(server->manager, error);
    if (!server->tokens)
        return false;
    if (!load_certificate(server, error))
        return false;
    if (!check_plain_http(server, "SANDPIT_LISTEN", settings->listen.host, error))
        return false;
    if (!check_plain_http(server, "SANDPIT_SERVICES_LISTEN", settings->services_listen.host, error))
        return false;
    if (!join_cluster(server, error))
        return false;
    return start_listeners(server, error);
}

/* Returns false if the ports of some token could not be restored. */
static bool fiber_fn restore_ports(Server *server, Scope *scope)
{
    bool is_complete = true;
    g_autoptr(GList) tokens = tokens_list(server->tokens);
    for (const GList *link = tokens; link; link = link->next) {
        const Token *token = link->data;
        g_autoptr(GError) error = nullptr;
        if (sandbox_registry_restore_ports(server->manager->sandboxes, token->principal, scope,
                                           &error))
            continue;
        if (!scope_check(scope, nullptr))
            return false;
        log_warning("cannot reopen the services of %s yet: %s", token->principal->name,
                    error->message);
        is_complete = false;
    }
    return is_complete;
}

/*
 * Reopens named sandboxes with exposed ports, at start-up and whenever one is lost. A service URL
 * does not identify its sandbox, so a request to the URL cannot open the sandbox on demand.
 */
static void fiber_fn maintain_service_ports(void *data)
{
    Server *server = data;
    Scope *scope = &server->maintenance.scope;
    unsigned handled_loss_count = UINT_MAX;
    for (int64_t delay_ms = 0; scope_sleep(scope, delay_ms, nullptr);) {
        unsigned loss_count = sandbox_registry_get_port_loss_count(server->manager->sandboxes);
        if (loss_count != handled_loss_count && !restore_ports(server, scope)) {
            delay_ms = MIN(2 * delay_ms + POLL_INTERVAL_MS, MAX_RETRY_DELAY_MS);
            continue;
        }
        handled_loss_count = loss_count;
        delay_ms = POLL_INTERVAL_MS;
    }
}

static void fiber_fn run_until_stopped(Server *server, Scope *scope)
{
    g_autoptr(GList) tokens = tokens_list(server->tokens);
    if (!tokens)
        log_warning("no token is configured, so every request is rejected; run `sandpit token "
                    "NAME`");
    fiber_group_init(&server->maintenance, scope);
    fiber_group_spawn(&server->maintenance, maintain_service_ports, server);
    while (scope_sleep(scope, POLL_INTERVAL_MS, nullptr))
        tokens_refresh(server->tokens);
    fiber_group_clear(&server->maintenance);
}

/* Waits up to `timeout_ms` for `*request_count` to reach 0. */
static void fiber_fn wait_for_requests(Server *server, const unsigned *request_count,
                                       int64_t timeout_ms)
{
    g_auto(Scope) timeout = {};
    scope_init(&timeout, nullptr, timeout_ms);
    while (*request_count && waitq_wait(&server->request_finished, &timeout, nullptr))
        continue;
}

static void fiber_fn drain_requests(Server *server)
{
    server->is_draining = true;
    server_log_write(server->log, "draining", json_pack("{s:i}", "calls", server->pending_replies));
    wait_for_requests(server, &server->pending_replies,
                      server->manager->settings->drain_timeout_ms);
    server_log_write(server->log, "stopped",
                     json_pack("{s:i}", "callsCutShort", server->pending_replies));
    scope_cancel(&server->request_scope);
    wait_for_requests(server, &server->requests.length, CANCEL_GRACE_MS);
}

bool fiber_fn server_run(Manager *manager, Scope *scope, GError **error)
{
    g_autofree char *node = hash_digest_strings("node", manager->local->id, nullptr);
    handle_set_local_node(node);
    g_autofree Server *server = g_new0(Server, 1);
    server->manager = manager;
    server->log = server_log_new();
    metrics_init(&server->metrics);
    scope_init(&server->request_scope, nullptr, NO_TIMEOUT);
    fiber_group_init(&server->http.fibers, nullptr);

    bool has_started = start_server(server, error);
    if (has_started) {
        run_until_stopped(server, scope);
        drain_requests(server);
    }

    scope_cancel(&server->request_scope);
    fiber_group_clear(&server->http.fibers);
    g_clear_pointer(&server->peers, peers_free);
    g_clear_pointer(&server->http.tls, tls_free);
    g_clear_pointer(&server->tokens, tokens_free);
    metrics_clear(&server->metrics);
    server_log_free(server->log);
    return has_started;
}
