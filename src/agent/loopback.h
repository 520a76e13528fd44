/* Non-blocking sockets on the container's loopback interface. */
#pragma once

#include "wire/relay.h"

#include <stdint.h>
#include <sys/types.h>

/* `type` is SOCK_STREAM or SOCK_DGRAM. Returns the socket, or -1. */
int loopback_listen(int type, uint16_t port);

/* Connects to 127.0.0.1, or else to ::1. Returns the socket, or -1. */
int loopback_connect(uint16_t port);

/* Each gate has a loopback address of its own, so it takes no port from the user's servers. */
RelayEndpoint loopback_get_gate_endpoint(uint32_t gate_id);

/*
 * Opens a gate: a listener whose accept queue is full, so that the kernel leaves each client's SYN
 * unanswered. Returns the socket, or -1. Once the gate is closed, a waiting client gets
 * ECONNREFUSED for its next SYN.
 */
int loopback_open_gate(RelayEndpoint gate);

/*
 * Completes the handshake of the client that waits at the gate, by a TCP simultaneous open, which
 * needs no retransmission of its SYN. Returns the connected socket, or -1.
 */
int loopback_accept_at_gate(RelayEndpoint gate, RelayEndpoint client);

/* Whether a TCP server is bound to `port`. The check does not connect to it. */
bool loopback_is_listening(uint16_t port);

ssize_t loopback_receive(int fd, void *buffer, size_t size, uint16_t *source_port);
void loopback_send(int fd, uint16_t port, const void *bytes, size_t length);
