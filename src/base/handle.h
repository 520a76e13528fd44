/*
 * A handle is an identifier that clients keep: a sandbox id, an execution id, a result directory or
 * a service key. On a server it ends in "-NODE_ID", so any cluster node can route it to its owner.
 */
#pragma once

constexpr int NODE_ID_DIGITS = 8;

/* Sets the node id of new handles to the first NODE_ID_DIGITS hex digits of `node_id`. */
void handle_set_local_node(const char *node_id);

/* Returns this process's node id, or nullptr unless it is a server. */
const char *handle_get_local_node(void);

/* Takes ownership of `id`, and returns it with the local node id appended, if there is one. */
char *handle_new(char *id);

/* Returns the node id at the end of `handle`, or nullptr if it has none or is nullptr. */
const char *handle_get_node(const char *handle);
