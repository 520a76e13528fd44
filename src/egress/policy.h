/* The rules for outbound connections of sandboxed code. Nothing here does I/O. */
#pragma once

#include "base/network.h"
#include "io/socket.h"

/* The host name by which a sandbox reaches the manager's loopback interface. */
#define HOST_ALIAS "host.docker.internal"

typedef struct {
    NetworkMode mode;
    GArray *allow; /* of AllowRule */
} NetworkPolicy;

/* Whether `address` is globally routable. */
bool address_is_public(const Address *address);

/*
 * Checks that a connection to the lowercase `host` may go to `address` and `port`. If `address` is
 * nullptr or `port` is 0, checks that some address or port could be allowed. A denial is
 * ERROR_DENIED, and its message names the setting to change.
 */
bool policy_check_destination(const NetworkPolicy *policy, const char *host, uint16_t port,
                              const Address *address, GError **error);

/* Checks that code may send requests, and so arbitrary text, to the npm registry. */
bool policy_check_registry(const NetworkPolicy *policy, GError **error);

/* Returns the allowed `addresses`, each with `port` set. Fails if none is allowed. */
GArray *policy_filter_addresses(const NetworkPolicy *policy, const char *host, uint16_t port,
                                const GArray *addresses, GError **error);
