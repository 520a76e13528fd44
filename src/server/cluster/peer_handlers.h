/*
 * Handles calls from other nodes. TLS has authenticated the node, so the token name in a request is
 * trusted. peers.c handles the heartbeat, "hello".
 *
 *     "call"      {token, message, ...}        the response to an MCP request
 *     "notify"    {token, session, message?}   true, after legacy_session_deliver()
 *     "find"      {token, name}                the id of a named sandbox, or ""
 *     "dial"      a service_proxy target       the owner's token name, and a tunnel to the port
 */
#pragma once

#include "server/cluster/peer_rpc.h"

/* `data` is the Server. */
PeerHandler peer_handle_call;
