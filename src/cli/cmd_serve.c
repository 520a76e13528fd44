/* The commands that serve MCP (mcp and serve), and the health check for serve. */
#include "cli/commands.h"

#include "cli/foreground_manager.h"
#include "http/http_client.h"
#include "mcp/stdio.h"
#include "server/serve.h"

constexpr int64_t HEALTH_TIMEOUT_MS = 5000;

static int fiber_fn serve_stdio(Manager *manager, const Invocation *, Scope *scope, GError **)
{
    mcp_serve_stdio(manager, scope);
    return 0;
}

int fiber_fn handle_mcp_command(const Invocation *invocation, GError **error)
{
    return foreground_manager_run(invocation, serve_stdio, error);
}

static int fiber_fn serve_http(Manager *manager, const Invocation *, Scope *scope, GError **error)
{
    return server_run(manager, scope, error) ? 0 : EXIT_SANDPIT_ERROR;
}

int fiber_fn handle_serve_command(const Invocation *invocation, GError **error)
{
    foreground_manager_extend_shutdown(invocation->settings->drain_timeout_ms);
    return foreground_manager_run(invocation, serve_http, error);
}

/* Skips TLS verification: the certificate names the public host, and no secret is sent. */
static void configure_local_request(CURL *easy, void *)
{
    curl.easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, 0L);
    curl.easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, 0L);
    curl.easy_setopt(easy, CURLOPT_NOPROXY, "*");
}

int fiber_fn handle_health_command(const Invocation *invocation, GError **)
{
    const Settings *settings = invocation->settings;
    g_autofree char *url =
        g_uri_join(G_URI_FLAGS_NONE, settings->tls_certificate ? "https" : "http", nullptr,
                   settings->listen.host, settings->listen.port, "/healthz", nullptr, nullptr);
    g_auto(Scope) timeout_scope = {};
    scope_init(&timeout_scope, nullptr, HEALTH_TIMEOUT_MS);
    g_autoptr(GError) cause = nullptr;
    g_autoptr(HttpResponse) response = http_send(
        &(HttpRequest){.url = url, .configure = configure_local_request}, &timeout_scope, &cause);
    bool is_healthy = response && response->status == 200;
    g_print("%s: %s\n", url, is_healthy ? "ok" : response ? response->reason : cause->message);
    return !is_healthy; /* a Docker health check must exit with 0 or 1 */
}
