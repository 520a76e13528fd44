/*
 * How clients find daemons. A socket's name is a hash of everything that determines a daemon's
 * behaviour: the binary, the settings and the environment. So a client never reaches an outdated
 * daemon by accident, and an outdated daemon keeps its sandboxes.
 */
#pragma once

#include "cli/args.h"
#include "io/stream.h"

/* The socket name for this process's environment and `invocation->settings`. */
char *daemon_get_socket_name(const Invocation *invocation);

/* The names of all this user's sockets, oldest first. */
GPtrArray *daemon_list_sockets(void);

/* Returns nullptr if no daemon listens on the socket `name`. */
Stream *daemon_connect(const char *name);

/* Connects to the daemon for `invocation->settings`, and starts it if it is not running. */
Stream *daemon_connect_or_start(const Invocation *invocation, GError **error);

/* The file that receives the daemons' stdout and stderr. */
char *daemon_get_log_path(void);

/* Called by a daemon before it exits, so that the next client starts a new one. */
void daemon_unlink_socket(const char *name);
