#include "cli/foreground_manager.h"

#include "cli/containerized.h"

#include <signal.h>
#include <unistd.h>

/* SIGALRM ends a shutdown that a stalled engine blocks. The cleanup helper removes the rest. */
constexpr unsigned SHUTDOWN_TIMEOUT_SECONDS = 20;

static const int termination_signals[] = {SIGINT, SIGTERM, SIGHUP};

static unsigned extra_seconds;

void foreground_manager_extend_shutdown(int64_t extra_ms)
{
    extra_seconds = (unsigned)(extra_ms / 1000 + 1);
}

static void on_signal(uv_signal_t *watcher, int)
{
    alarm(SHUTDOWN_TIMEOUT_SECONDS + extra_seconds);
    scope_cancel(watcher->data);
}

int fiber_fn foreground_manager_run(const Invocation *invocation, ManagerCallback *callback,
                                    GError **error)
{
    if (!containerized_configure(invocation->settings, error))
        return EXIT_SANDPIT_ERROR;
    Manager *manager = manager_new(invocation->settings, error);
    if (!manager)
        return EXIT_SANDPIT_ERROR;

    static uv_signal_t watchers[G_N_ELEMENTS(termination_signals)];
    static Scope scope;
    scope_init(&scope, nullptr, NO_TIMEOUT);
    for (size_t i = 0; i < G_N_ELEMENTS(termination_signals); i++) {
        uv_signal_init(fiber_get_loop(), &watchers[i]);
        watchers[i].data = &scope;
        uv_signal_start(&watchers[i], on_signal, termination_signals[i]);
    }

    int status = callback(manager, invocation, &scope, error);
    alarm(SHUTDOWN_TIMEOUT_SECONDS);
    manager_free(manager);
    return status;
}
