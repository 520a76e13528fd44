/* An open sandbox, with the calls in progress on it and its exposed ports. */
#pragma once

#include "run/results.h"
#include "sandbox/pool.h"
#include "sandbox/ports.h"

/* Owned by the SandboxRegistry. A call holds a reference, which keeps the session allocated. */
typedef struct {
    Sandbox *sandbox;
    ResultStore *results; /* receives the files that cannot be saved in FILES_DIR */
    bool is_ephemeral;    /* serves one call, and ends when that call releases it */
    bool has_service;
    Ports ports;
    GHashTable *port_locks; /* a Semaphore for each port that has had a service */
    unsigned call_count;
    int64_t last_active_ms;
    WaitQueue call_ended;
} SandboxSession;

/* Takes ownership of `sandbox`. */
SandboxSession *sandbox_session_new(Sandbox *sandbox);

/* Destroys the sandbox. No call may hold `session`. */
void fiber_fn sandbox_session_free(SandboxSession *session);

SandboxSession *sandbox_session_acquire(SandboxSession *session);
void sandbox_session_release(SandboxSession *session);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SandboxSession, sandbox_session_release)

/* Releases `session` without resetting its idle timer. */
void sandbox_session_release_without_touch(SandboxSession *session);

void fiber_fn sandbox_session_wait_for_calls(SandboxSession *session);

/* The lock that a call holds while it replaces the service on `port`. */
Semaphore *sandbox_session_get_port_lock(SandboxSession *session, uint16_t port);
