#include "docker/endpoint.h"

#include "base/env.h"
#include "base/text.h"

#include <string.h>
#include <unistd.h>

#define DEFAULT_SOCKET "/var/run/docker.sock"

constexpr int TCP_PORT = 2375;
constexpr int TLS_PORT = 2376;

char *docker_config_get_path(const char *name)
{
    const char *directory = env_get("DOCKER_CONFIG");
    return directory ? g_build_filename(directory, name, nullptr)
                     : g_build_filename(g_get_home_dir(), ".docker", name, nullptr);
}

static json_t *read_docker_file(const char *name)
{
    g_autofree char *path = docker_config_get_path(name);
    g_autofree char *text = nullptr;
    size_t length;
    if (!g_file_get_contents(path, &text, &length, nullptr))
        return nullptr;
    return json_parse(text, length, nullptr);
}

json_t *docker_config_load(void)
{
    return read_docker_file("config.json") ?: json_object();
}

static char *find_file(const char *directory, const char *name)
{
    g_autofree char *path = g_build_filename(directory, name, nullptr);
    return access(path, F_OK) == 0 ? g_steal_pointer(&path) : nullptr;
}

static EndpointTls load_tls_files(const char *directory, bool verifies)
{
    return (EndpointTls){
        .is_enabled = true,
        .verifies_peer = verifies,
        .ca_file = find_file(directory, "ca.pem"),
        .certificate_file = find_file(directory, "cert.pem"),
        .key_file = find_file(directory, "key.pem"),
    };
}

static bool read_environment(Endpoint *endpoint, GError **error)
{
    endpoint->address = g_strdup(g_getenv("DOCKER_HOST"));
    endpoint->origin = g_strdup("from DOCKER_HOST");
    bool verifies = env_get("DOCKER_TLS_VERIFY");
    if (!g_str_has_prefix(endpoint->address, "tcp://") || !(verifies || env_get("DOCKER_TLS")))
        return true;
    g_autofree char *default_directory = docker_config_get_path("");
    const char *directory = env_get("DOCKER_CERT_PATH") ?: default_directory;
    endpoint->tls = load_tls_files(directory, verifies);
    if (verifies && !endpoint->tls.ca_file)
        return fail(error, ERROR_INVALID,
                    "DOCKER_TLS_VERIFY is set, but %s has no ca.pem; set DOCKER_CERT_PATH to the "
                    "directory with the engine's ca.pem and your cert.pem and key.pem",
                    directory);
    return true;
}

static bool read_context(Endpoint *endpoint, const char *name, GError **error)
{
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, name, -1);
    g_autofree char *file = g_build_filename("contexts", "meta", digest, "meta.json", nullptr);
    g_autoptr(json_t) meta = read_docker_file(file);
    const json_t *docker = json_object_get(json_object_get(meta, "Endpoints"), "docker");
    endpoint->address = g_strdup(json_get_string(docker, "Host"));
    endpoint->origin = g_strdup_printf("from the Docker context \"%s\"", name);
    if (!endpoint->address)
        return fail(error, ERROR_NOT_FOUND,
                    "the Docker context \"%s\" does not exist; choose one that `docker context "
                    "ls` shows, or set DOCKER_HOST",
                    name);

    g_autofree char *tls_root = docker_config_get_path("contexts/tls");
    g_autofree char *directory = g_build_filename(tls_root, digest, "docker", nullptr);
    bool verifies = !json_is_true(json_object_get(docker, "SkipTLSVerify"));
    EndpointTls *tls = &endpoint->tls;
    *tls = load_tls_files(directory, verifies);
    tls->is_enabled = tls->ca_file || tls->certificate_file || !verifies;
    return true;
}

/* MCP clients remove XDG_RUNTIME_DIR from a server's environment, so it needs a default value. */
static char *find_default_address(void)
{
    g_autofree char *default_runtime_dir = g_strdup_printf("/run/user/%u", getuid());
    const char *runtime_dir = env_get("XDG_RUNTIME_DIR") ?: default_runtime_dir;
    const char *const candidates[][2] = {
        {"", DEFAULT_SOCKET},
        {runtime_dir, "/docker.sock"},
        {g_get_home_dir(), "/.docker/desktop/docker.sock"},
        {runtime_dir, "/podman/podman.sock"},
        {"", "/run/podman/podman.sock"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(candidates); i++) {
        g_autofree char *path = g_strconcat(candidates[i][0], candidates[i][1], nullptr);
        if (access(path, F_OK) == 0)
            return g_strconcat("unix://", path, nullptr);
    }
    return g_strdup("unix://" DEFAULT_SOCKET);
}

/* ssh may substitute the host and user names into a ProxyCommand, which a shell runs. */
static bool is_shell_safe(const char *name)
{
    return *name != '-' && text_has_only_chars(name, ALNUM "._-:@+");
}

static bool parse_address(Endpoint *endpoint)
{
    if (g_str_has_prefix(endpoint->address, "unix://")) {
        const char *path = endpoint->address + strlen("unix://");
        endpoint->socket_path = g_strdup(*path ? path : DEFAULT_SOCKET);
        return true;
    }
    g_autoptr(GUri) uri = g_uri_parse(endpoint->address, G_URI_FLAGS_HAS_PASSWORD, nullptr);
    if (!uri || !g_uri_get_host(uri) || !is_shell_safe(g_uri_get_host(uri)) ||
        g_uri_get_password(uri) || g_uri_get_query(uri) || g_uri_get_fragment(uri))
        return false;
    endpoint->user = g_strdup(g_uri_get_user(uri));
    endpoint->host = g_strdup(g_uri_get_host(uri));
    endpoint->port = g_uri_get_port(uri);
    endpoint->socket_path =
        strlen(g_uri_get_path(uri)) > 1 ? g_strdup(g_uri_get_path(uri)) : nullptr;
    if (g_str_equal(g_uri_get_scheme(uri), "ssh")) {
        endpoint->scheme = SCHEME_SSH;
        return !endpoint->user || is_shell_safe(endpoint->user);
    }
    endpoint->scheme = SCHEME_TCP;
    if (endpoint->port < 0)
        endpoint->port = endpoint->tls.is_enabled ? TLS_PORT : TCP_PORT;
    return g_str_equal(g_uri_get_scheme(uri), "tcp") && !endpoint->user && !endpoint->socket_path;
}

Endpoint *endpoint_discover(GError **error)
{
    g_autoptr(json_t) config = docker_config_load();
    const char *context = env_get("DOCKER_CONTEXT") ?: json_get_string(config, "currentContext");

    g_autoptr(Endpoint) endpoint = g_new0(Endpoint, 1);
    if (env_get("DOCKER_HOST")) {
        if (!read_environment(endpoint, error))
            return nullptr;
    } else if (context && *context && !g_str_equal(context, "default")) {
        if (!read_context(endpoint, context, error))
            return nullptr;
    } else {
        endpoint->address = find_default_address();
        endpoint->origin = g_strdup("the default");
    }
    /* The message omits the address, which may contain a password. */
    if (!parse_address(endpoint))
        return fail_null(error, ERROR_INVALID,
                         "cannot use the engine's address (%s): expected unix://PATH, "
                         "tcp://HOST[:PORT] or ssh://[USER@]HOST[:PORT][/SOCKET]",
                         endpoint->origin);
    return g_steal_pointer(&endpoint);
}

void endpoint_free(Endpoint *endpoint)
{
    g_free(endpoint->address);
    g_free(endpoint->origin);
    g_free(endpoint->socket_path);
    g_free(endpoint->user);
    g_free(endpoint->host);
    g_free(endpoint->tls.ca_file);
    g_free(endpoint->tls.certificate_file);
    g_free(endpoint->tls.key_file);
    g_free(endpoint);
}
