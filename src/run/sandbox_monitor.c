/*
 * The lifetime of a session: periodic synchronization of ./files, idle expiry and destruction. A
 * stop, an expiry and a lost container all close the sandbox, which wakes its monitor fiber.
 */
#include "run/sandbox_registry_private.h"

#include "run/unsaved_files.h"
#include "sandbox/sandbox_record.h"

constexpr int64_t MIN_SYNC_INTERVAL_MS = 1000;
constexpr int64_t MAX_SYNC_INTERVAL_MS = 30'000;

typedef struct {
    SandboxRegistry *registry;
    SandboxSession *session;
} MonitorArgs;

/* Services and the host both write between calls. Errors are left for the next call to report. */
static void fiber_fn sync_files(Sandbox *sandbox)
{
    if (sandbox->spec->files && workspace_pull(sandbox->workspace, nullptr, nullptr))
        workspace_push(sandbox->workspace, nullptr, nullptr);
}

/*
 * Saves ./files, or else keeps the unsaved files and sets `*notice`. A named sandbox keeps its own.
 * Fails if removing the container would lose files.
 */
static bool fiber_fn save_before_closing(SandboxSession *session, char **notice, GError **error)
{
    Sandbox *sandbox = session->sandbox;
    g_autoptr(GError) cause = nullptr;
    if (workspace_flush(sandbox->workspace, nullptr, &cause))
        return true;
    if (sandbox_is_named(sandbox) || !sandbox_is_open(sandbox))
        return true;
    *notice = unsaved_files_keep(session, cause, error);
    return *notice != nullptr;
}

static bool is_idle(const SandboxSession *session, int64_t idle_timeout_ms)
{
    return !sandbox_is_named(session->sandbox) && session->call_count == 0 &&
           get_time_ms() - session->last_active_ms >= idle_timeout_ms;
}

static void fiber_fn expire_session(SandboxRegistry *registry, SandboxSession *session,
                                    int64_t idle_timeout_ms)
{
    g_autofree char *notice = nullptr;
    if (!save_before_closing(session, &notice, nullptr))
        session->last_active_ms = get_time_ms();
    if (!is_idle(session, idle_timeout_ms))
        return;
    g_autofree char *reason = g_strdup_printf(
        "expired after %g s idle (NODE_CONTAINER_TIMEOUT; a named sandbox never expires)%s%s",
        (double)idle_timeout_ms / 1000, notice ? "; " : "", notice ?: "");
    sandbox_registry_close_session(registry, session, reason);
}

static void fiber_fn monitor_until_closed(SandboxRegistry *registry, SandboxSession *session)
{
    Sandbox *sandbox = session->sandbox;
    int64_t idle_timeout_ms = sandbox->runtime->settings->idle_timeout_ms;
    int64_t interval_ms = MIN_SYNC_INTERVAL_MS;
    Scope *scope = &sandbox->fibers.scope;
    while (scope_sleep(scope, MIN(interval_ms, idle_timeout_ms / 4 + 1), nullptr)) {
        int64_t start_ms = get_time_ms();
        sync_files(sandbox);
        /* A slow or repeatedly failing sync must not take all of the manager's time. */
        int64_t duration_ms = get_time_ms() - start_ms;
        interval_ms = CLAMP(4 * duration_ms, MIN_SYNC_INTERVAL_MS, MAX_SYNC_INTERVAL_MS);

        if (is_idle(session, idle_timeout_ms))
            expire_session(registry, session, idle_timeout_ms);
    }
    /* The channel is still open if the manager is shutting down. */
    g_autofree char *notice = nullptr;
    g_autoptr(GError) error = nullptr;
    if (!save_before_closing(session, &notice, &error))
        log_warning("the sandbox %s has lost files: %s", sandbox->id, error->message);
    sandbox_registry_close_session(registry, session, REASON_LOST);
    if (sandbox_is_named(sandbox) && sandbox_record_has_ports(sandbox->id))
        registry->port_loss_count++;
}

static void fiber_fn run_monitor(void *data)
{
    g_autofree MonitorArgs *args = data;
    if (!args->session->is_ephemeral)
        monitor_until_closed(args->registry, args->session);
    sandbox_session_wait_for_calls(args->session);
    sandbox_session_free(args->session);
}

void sandbox_monitor_start(SandboxRegistry *registry, SandboxSession *session)
{
    const MonitorArgs args = {.registry = registry, .session = session};
    fiber_group_spawn(&registry->monitors, run_monitor, g_memdup2(&args, sizeof args));
}
