/*
 * The loopback listeners for DNS, egress and the registry proxy (wire/relay.h). A named sandbox can
 * have several agents, but only one can own the listeners. Another agent requests them by sending
 * an empty datagram to DNS_PORT.
 */
#pragma once

#include "wire/protocol.h"

typedef struct {
    uint16_t port;
    int socket_type;
    uint16_t stream_kind; /* the StreamKind of accepted connections */
    int fd;               /* -1 while this agent does not own the listener */
} LocalListener;

constexpr size_t DNS_LISTENER_INDEX = 0;
constexpr size_t LISTENER_COUNT = 3;
extern LocalListener listeners[LISTENER_COUNT];

/* Opens the listeners that are closed. Returns false if a port is in use. */
bool listeners_open(void);

/* Takes the listeners from the agent that owns them, blocking for up to 500 ms. */
void listeners_take(void);

/* Closes the listeners, and waits for the requesting agent to open them. */
void listeners_release(void);
