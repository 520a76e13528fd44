/*
 * A sandbox's exposed ports. Each has an address. For the local user, the address is the URL of a
 * listener on the manager's 127.0.0.1. A token's port must be closed to other users of the host, so
 * it has no listener, and its address is a secret key for the server's service proxy.
 */
#pragma once

#include "sandbox/sandbox.h"

typedef struct {
    uint16_t port;
    char *address;
} ExposedPort;

/* Must outlive `sandbox->fibers`. */
typedef struct {
    Sandbox *sandbox;
    int64_t *active_ms; /* set to get_time_ms() on traffic; may be nullptr */
    bool uses_keys;
    GArray *exposed;    /* of ExposedPort; nullptr while there is none */
    GQueue connections; /* from ports_connect() */
} Ports;

/*
 * Returns the address of `port`, which does not change on later calls. A listener uses the same
 * port number on the host if that is free. The port of a named sandbox is added to its record.
 */
const char *fiber_fn ports_expose(Ports *ports, uint16_t port, GError **error);

/* Exposes the ports in a named sandbox's record, with their previous keys. */
void ports_restore(Ports *ports);

/* These return nullptr and 0 for a port that is not exposed. */
const char *ports_get_address(const Ports *ports, uint16_t port);
uint16_t ports_find_port(const Ports *ports, const char *address);

/* The stream may outlive the sandbox. It ends immediately if nothing listens on `port`. */
Stream *ports_connect(Ports *ports, uint16_t port);

void ports_clear(Ports *ports);

/* `pattern` is a URL with `*` for the key, or nullptr if `address` is already a URL. */
char *port_format_url(const char *pattern, const char *address);
