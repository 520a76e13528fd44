/* Discovery of the engine's address, by the same rules as the Docker CLI. */
#pragma once

#include "base/json.h"

typedef enum { SCHEME_UNIX, SCHEME_TCP, SCHEME_SSH } EndpointScheme;

typedef struct {
    bool is_enabled;
    bool verifies_peer;
    char *ca_file, *certificate_file, *key_file; /* PEM files; each may be nullptr */
} EndpointTls;

typedef struct {
    char *address; /* such as unix:///var/run/docker.sock */
    char *origin;  /* the source of `address`, for messages */
    EndpointScheme scheme;
    char *socket_path; /* for ssh: on the remote host, or nullptr */
    char *user;        /* only for ssh; may be nullptr */
    char *host;
    int port; /* for ssh, -1 selects the default */
    EndpointTls tls;
} Endpoint;

Endpoint *endpoint_discover(GError **error);
void endpoint_free(Endpoint *endpoint);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Endpoint, endpoint_free)

/* Loads Docker's config.json. A missing or malformed file is empty, as for the Docker CLI. */
json_t *docker_config_load(void);

/* Returns the path of `name` in Docker's configuration directory. */
char *docker_config_get_path(const char *name);
