/*
 * Egress from a container that has no network. A client connects to the agent's RELAY_PORT, and
 * uses one of two protocols. In both, a status is one byte: 0 or an errno.
 *
 * Deferred, in which the client's socket connects only when the destination has accepted:
 *
 *     client:  a RelayRequest with port 0, then the real one, on a temporary connection
 *     manager: a status, which is EINPROGRESS unless the connection has failed
 *     agent:   after EINPROGRESS, the RelayEndpoint of a gate (agent/loopback.h)
 *     client:  starts to connect its socket to the gate, and sends that socket's RelayEndpoint
 *     manager: a second status, which the agent consumes. After 0 the agent completes the client's
 *              handshake, and the stream carries that socket's data. Otherwise it closes the gate.
 *
 * Immediate: the client sends a RelayRequest, and the manager replies with a status before the
 * destination has accepted. After 0, the same connection carries the data. Preload libraries of
 * earlier releases, in named sandboxes, depend on this protocol, these ports and this layout.
 */
#pragma once

#include <stdint.h>

/* On 127.0.0.1. Users' servers are unlikely to need ports 1 and 2. */
constexpr uint16_t RELAY_PORT = 1;
constexpr uint16_t REGISTRY_PORT = 2;
constexpr uint16_t DNS_PORT = 53;

typedef struct {
    uint8_t address[16]; /* IPv6, or IPv4-mapped IPv6 */
    uint16_t port;
} RelayRequest;
static_assert(sizeof(RelayRequest) == 18);

/* An IPv4 socket address in the container, in network byte order. */
typedef struct [[gnu::packed]] {
    uint32_t address;
    uint16_t port;
} RelayEndpoint;
