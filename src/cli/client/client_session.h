/* Runs one command in a daemon, with this process as its terminal. */
#pragma once

#include "io/stream.h"

typedef struct {
    const char *const *argv; /* argv[0] is the command's name */
    const char *const *env;  /* or nullptr */
    const GString *source;   /* or nullptr */
    GString *capture;        /* if not nullptr, receives stdout */
    bool waits_for_daemon_exit;
    int64_t timeout_ms; /* overrides the daemon's script timeout setting */
} CommandRequest;

/* Takes ownership of `connection`. Returns the exit code. An unknown sandbox is ERROR_NOT_FOUND. */
int fiber_fn client_session_run(Stream *connection, const CommandRequest *request, GError **error);
