/* Stops a sandbox. Only a forced stop discards unsaved changes in ./files. */
#include "run/sandbox_registry_private.h"

#include "run/unsaved_files.h"
#include "sandbox/named.h"

/* Records a rejected stop, unless there has been one since ./files was last saved. */
static bool try_reject_stop(SandboxRegistry *registry, const char *id,
                            const SandboxSession *session)
{
    const int64_t *rejected_us = g_hash_table_lookup(registry->rejected_stop_times, id);
    if (rejected_us && workspace_get_last_pull_us(session->sandbox->workspace) < *rejected_us)
        return false;
    int64_t now_us = g_get_monotonic_time();
    g_hash_table_replace(registry->rejected_stop_times, g_strdup(id),
                         g_memdup2(&now_us, sizeof now_us));
    return true;
}

/* Returns the notice for a stop that may proceed despite `save_error`. `session` may be nullptr. */
static char *fiber_fn handle_save_error(SandboxRegistry *registry, const char *id,
                                        SandboxSession *session, const GError *save_error,
                                        GError **error)
{
    if (session && try_reject_stop(registry, id, session))
        return fail_null(error, ERROR_FAILED,
                         "%s. The sandbox was not stopped: fix the error, or stop it again to keep "
                         "the unsaved files with the saved results",
                         save_error->message);
    g_autoptr(GError) cause = nullptr;
    char *notice = session ? unsaved_files_keep(session, save_error, &cause) : nullptr;
    if (!notice)
        return fail_null(error, ERROR_FAILED,
                         "%s. The sandbox was not stopped: fix the error, or force the stop to "
                         "discard the unsaved changes in ./files",
                         (cause ?: save_error)->message);
    return notice;
}

bool fiber_fn sandbox_registry_stop(SandboxRegistry *registry, const Principal *principal,
                                    const char *id_or_name, bool is_forced, char **notice,
                                    Scope *scope, GError **error)
{
    g_autofree char *id = sandbox_resolve_id(principal, id_or_name);
    SandboxSession *found = sandbox_registry_find_session(registry, principal, id);
    g_autoptr(SandboxSession) session = found ? sandbox_session_acquire(found) : nullptr;
    bool is_named = !session || sandbox_is_named(session->sandbox);
    NamedFilesMode files_mode = NAMED_FILES_NONE;
    g_autoptr(GError) cause = nullptr;
    if (is_named && !named_check(registry->runtime, principal, id, &files_mode, scope, &cause)) {
        sandbox_registry_set_lookup_error(registry, principal, id_or_name, &cause, error);
        return false;
    }

    /* A named sandbox that is not open may still have files to copy to FILES_DIR, or to chown. */
    if (files_mode != NAMED_FILES_NONE && !session)
        session = sandbox_registry_acquire(registry, principal, id, scope, &cause);
    if (session)
        workspace_flush(session->sandbox->workspace, scope, &cause);
    /* A cancelled caller would never see the rejection, so its attempt must not count. */
    if (!scope_check(scope, error))
        return false;
    bool is_recoverable =
        files_mode == NAMED_FILES_COPIED || (session && sandbox_is_open(session->sandbox));
    g_autofree char *unsaved_notice = nullptr;
    if (cause && is_recoverable && !is_forced) {
        unsaved_notice = handle_save_error(registry, id, session, cause, error);
        if (!unsaved_notice)
            return false;
    }
    g_autofree char *warning =
        session ? workspace_take_warning(session->sandbox->workspace) : nullptr;
    if (notice && (unsaved_notice || warning))
        *notice =
            g_strjoin("\n", unsaved_notice ?: warning, unsaved_notice ? warning : nullptr, nullptr);

    g_hash_table_remove(registry->rejected_stop_times, id);
    if (session) {
        sandbox_registry_close_session(registry, session, "was stopped");
        fiber_group_wait(&session->sandbox->fibers); /* until its host ports are free */
    }
    if (is_named)
        return named_remove(registry->runtime, id, error);
    return true;
}
