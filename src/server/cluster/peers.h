/*
 * Connections to the other nodes of a cluster, which are discovered through DNS. There is no
 * consensus and no replication: nodes only call each other, over TLS with a pre-shared key.
 */
#pragma once

#include "base/settings.h"
#include "server/cluster/peer_rpc.h"

typedef struct Peers Peers;

/* Listens for other nodes, and starts discovery. `handler` gets every call except heartbeats. */
Peers *fiber_fn peers_start(const Settings *settings, PeerHandler *handler, void *data,
                            GError **error);
void fiber_fn peers_free(Peers *peers);

/* Waits up to 2 s until a connection to each discovered address has been attempted. */
void fiber_fn peers_wait_for_discovery(Peers *peers);

/* Like peer_rpc_call(). Fails with ERROR_LOST if `node` is unreachable or stops responding. */
json_t *fiber_fn peers_call(Peers *peers, const char *node, const json_t *request,
                            const PeerCallOptions *options, Scope *scope, GError **error);

/* Calls all known nodes concurrently. Returns {node id: result}, with null for each failed call. */
json_t *fiber_fn peers_broadcast(Peers *peers, const json_t *request, Scope *scope);

/* Returns the smallest id after `after` among this node and the connected nodes, or nullptr. */
const char *peers_get_next_node(const Peers *peers, const char *after);

/* Excludes this node. */
unsigned peers_count_connected(const Peers *peers);
