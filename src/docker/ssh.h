/* A local proxy socket for a remote engine. Each connection runs `docker system dial-stdio`. */
#pragma once

#include "docker/endpoint.h"

/* The path is valid until the process exits. If ssh fails, the proxy closes that connection. */
const char *ssh_get_socket_path(const Endpoint *endpoint, GError **error);

/* Returns ssh's stderr output since the latest connection, as one line that may be empty. */
char *ssh_read_stderr(const Endpoint *endpoint);
