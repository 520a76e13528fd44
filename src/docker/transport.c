#include "docker/transport.h"

#include "docker/ssh.h"
#include "io/socket.h"

#include <unistd.h>

static void configure_tcp(CURL *easy, void *data)
{
    const EndpointTls *tls = data;
    curl.easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl.easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl.easy_setopt(easy, CURLOPT_SSL_VERIFYPEER, (long)tls->verifies_peer);
    curl.easy_setopt(easy, CURLOPT_SSL_VERIFYHOST, tls->verifies_peer ? 2L : 0L);
    if (tls->certificate_file && tls->key_file) {
        curl.easy_setopt(easy, CURLOPT_SSLCERT, tls->certificate_file);
        curl.easy_setopt(easy, CURLOPT_SSLKEY, tls->key_file);
    }
    if (tls->ca_file) { /* replaces the default CA certificates */
        curl.easy_setopt(easy, CURLOPT_CAINFO, tls->ca_file);
        curl.easy_setopt(easy, CURLOPT_CAINFO_BLOB, nullptr);
        curl.easy_setopt(easy, CURLOPT_CAPATH, nullptr);
    }
}

/* Returns the new `request->url`, which the caller frees. */
static char *set_request_target(HttpRequest *request, const Endpoint *endpoint, const char *path,
                                GError **error)
{
    g_autofree char *root = nullptr;
    request->proxy = "";
    if (endpoint->scheme == SCHEME_TCP) {
        request->configure = configure_tcp;
        request->configure_data = (void *)&endpoint->tls;
        root = g_uri_join(G_URI_FLAGS_NONE, endpoint->tls.is_enabled ? "https" : "http", nullptr,
                          endpoint->host, endpoint->port, "", nullptr, nullptr);
    } else if (endpoint->scheme == SCHEME_UNIX) {
        request->unix_socket = endpoint->socket_path;
    } else {
        request->unix_socket = ssh_get_socket_path(endpoint, error);
        if (!request->unix_socket)
            return nullptr;
    }
    char *url = g_strconcat(root ?: "http://docker", path, nullptr);
    request->url = url;
    return url;
}

HttpResponse *fiber_fn transport_send(const Endpoint *endpoint, HttpRequest request,
                                      const char *path, Scope *scope, GError **error)
{
    g_autofree char *url = set_request_target(&request, endpoint, path, error);
    return url ? http_send(&request, scope, error) : nullptr;
}

Stream *fiber_fn transport_connect(const Endpoint *endpoint, Scope *scope, GError **error)
{
    HttpRequest request = {};
    g_autofree char *url = set_request_target(&request, endpoint, "", error);
    if (!url)
        return nullptr;
    if (!request.unix_socket)
        return http_connect(&request, scope, error);
    Address address;
    if (!address_init_unix(request.unix_socket, &address, error))
        return nullptr;
    return socket_connect(&address, scope, error);
}

void transport_set_unreachable_error(const Endpoint *endpoint, const GError *cause, GError **error)
{
    const char *reason = cause->message;
    const char *advice = "Start Docker (`sudo systemctl start docker`, or open Docker Desktop), or "
                         "set DOCKER_HOST to an engine that is running";
    g_autofree char *ssh_stderr = nullptr;
    const char *path = endpoint->socket_path;
    if (endpoint->scheme == SCHEME_SSH) {
        ssh_stderr = ssh_read_stderr(endpoint);
        reason = *ssh_stderr ? ssh_stderr : reason;
        advice = "Check that `ssh` connects without a prompt, and that `docker version` works on "
                 "that host";
    } else if (endpoint->scheme == SCHEME_TCP) {
        if (endpoint->tls.is_enabled)
            advice = "Check that it is running, and that ca.pem, cert.pem and key.pem match it";
    } else if (access(path, F_OK) == 0 && access(path, W_OK) != 0) {
        reason = "permission denied";
        advice = "Join the group that owns the socket (usually `docker`) and log in again";
    } else if (error_is(cause, ERROR_LOST)) {
        reason = "no response on the socket";
    }
    error_set(error, ERROR_LOST, "cannot reach the Docker engine at %s (%s): %s. %s",
              endpoint->address, endpoint->origin, reason, advice);
}
