/*
 * RPC between nodes. Each call has its own stream in a multiplexed channel, and each message is a
 * big-endian 32-bit length followed by a JSON object:
 *
 *     request         {"ask": METHOD, ...}
 *     notification    {"aside": VALUE}, any number of times before the response
 *     response        {"value": RESULT} or {"failure": MESSAGE, "code": ErrorCode}
 *
 * Closing the stream cancels the call. A call is never retried. Nodes of different releases share a
 * cluster during a rolling update, so change this protocol only by adding methods and members.
 */
#pragma once

#include "base/json.h"
#include "io/mux.h"

constexpr char PEER_METHOD_KEY[] = "ask";

/* Every member is optional. */
typedef struct {
    void fiber_fn (*on_notification)(void *data, const json_t *notification);
    void *data;
    Stream **tunnel; /* receives the call's stream after a successful response */
} PeerCallOptions;

/* Returns a channel for outbound calls. Takes ownership of `transport`. */
Channel *peer_rpc_open(Stream *transport);

/* Returns the result of the call. */
json_t *fiber_fn peer_rpc_call(Channel *channel, const json_t *request,
                               const PeerCallOptions *options, Scope *scope, GError **error);

typedef struct PeerConnection PeerConnection;

/* An inbound call. */
typedef struct {
    const json_t *request;
    Scope scope;    /* cancelled if the caller closes the stream */
    Stream *tunnel; /* a handler may set this; it is spliced to `stream` after the response */

    PeerConnection *connection;
    Stream *stream;
    Semaphore write_lock;
    FiberGroup watcher;
} PeerCall;

typedef json_t *fiber_fn PeerHandler(void *data, PeerCall *call, GError **error);

/* Serves calls until `transport` closes or `scope` ends. Takes ownership of `transport`. */
void fiber_fn peer_rpc_serve(Stream *transport, PeerHandler *handler, void *data, Scope *scope);

void fiber_fn peer_rpc_send_notification(PeerCall *call, const json_t *notification);
