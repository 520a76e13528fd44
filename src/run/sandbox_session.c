#include "run/sandbox_session.h"

SandboxSession *sandbox_session_new(Sandbox *sandbox)
{
    SandboxSession *session = g_new(SandboxSession, 1);
    *session = (SandboxSession){
        .sandbox = sandbox,
        .ports = {.sandbox = sandbox,
                  .active_ms = &session->last_active_ms,
                  .uses_keys = sandbox->spec->principal->name != nullptr},
        .last_active_ms = get_time_ms(),
    };
    return session;
}

void fiber_fn sandbox_session_free(SandboxSession *session)
{
    /* The fibers that serve the exposed ports point to `session->ports`. */
    if (session->ports.exposed) {
        scope_cancel(&session->sandbox->fibers.scope);
        fiber_group_wait(&session->sandbox->fibers);
    }
    ports_clear(&session->ports);
    g_clear_pointer(&session->port_locks, g_hash_table_unref);
    sandbox_destroy(session->sandbox);
    g_free(session);
}

SandboxSession *sandbox_session_acquire(SandboxSession *session)
{
    session->call_count++;
    return session;
}

void sandbox_session_release_without_touch(SandboxSession *session)
{
    session->call_count--;
    waitq_wake(&session->call_ended);
}

void sandbox_session_release(SandboxSession *session)
{
    session->last_active_ms = get_time_ms();
    sandbox_session_release_without_touch(session);
}

void fiber_fn sandbox_session_wait_for_calls(SandboxSession *session)
{
    while (session->call_count)
        waitq_wait(&session->call_ended, nullptr, nullptr);
}

Semaphore *sandbox_session_get_port_lock(SandboxSession *session, uint16_t port)
{
    if (!session->port_locks)
        session->port_locks = g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
    if (!g_hash_table_contains(session->port_locks, GUINT_TO_POINTER(port)))
        g_hash_table_insert(session->port_locks, GUINT_TO_POINTER(port), g_new0(Semaphore, 1));
    return g_hash_table_lookup(session->port_locks, GUINT_TO_POINTER(port));
}
