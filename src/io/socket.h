/* Sockets as streams, and name lookups. */
#pragma once

#include "base/principal.h"
#include "io/fd.h"

#include <netinet/in.h>
#include <sys/un.h>

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_un local;
} Address;

/* `text` is a numeric IPv4 or IPv6 address, without brackets. */
bool address_parse(const char *text, uint16_t port, Address *address);
bool address_init_unix(const char *path, Address *address, GError **error);
void address_set_port(Address *address, uint16_t port);

/* Returns the numeric address without the port, or the path of a Unix socket. */
char *address_to_string(const Address *address);

/* Returns a non-empty array of Address. An unknown `host` is ERROR_NOT_FOUND. */
GArray *fiber_fn socket_resolve(const char *host, uint16_t port, Scope *scope, GError **error);

/* Like socket_resolve(), but within a quota, because untrusted code can force slow lookups. */
GArray *fiber_fn socket_resolve_as(const Principal *principal, const char *host, uint16_t port,
                                   Scope *scope, GError **error);

/* Starts a non-blocking connect. Fails if the local network stack rejects it immediately. */
Stream *socket_start_connect(const Address *address, GError **error);

/* Completes socket_start_connect(). */
bool fiber_fn socket_wait_for_connection(Stream *socket, Scope *scope, GError **error);

Stream *fiber_fn socket_connect(const Address *address, Scope *scope, GError **error);

/* The result is only for socket_accept(). An address in use is ERROR_CONFLICT. */
Stream *socket_listen(const Address *address, GError **error);
uint16_t socket_get_port(const Stream *listener);

/* Fails only when `scope` ends. */
Stream *fiber_fn socket_accept(Stream *listener, Scope *scope, GError **error);
