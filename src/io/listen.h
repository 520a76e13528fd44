/* TCP listeners for remote clients. */
#pragma once

#include "io/socket.h"

/* Listens on the first address of `host`. Accepted connections use TCP keepalive. */
Stream *fiber_fn socket_listen_tcp(const char *host, uint16_t port, GError **error);

/* Returns the peer's numeric address. */
char *socket_format_peer(const Stream *socket);
