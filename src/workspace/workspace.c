/* The workspace's request stream, which files_sync.c and checkpoint.c share. */
#include "base/units.h"
#include "workspace/workspace_private.h"

#include <string.h>

constexpr int LOCKED_TIMEOUT_MS = 5 * 60 * 1000;
constexpr int IDLE_TIMEOUT_MS = 30 * 1000;

Workspace *workspace_new(Channel *channel, const WorkspaceSpec *spec)
{
    Workspace *workspace = g_new0(Workspace, 1);
    workspace->spec = *spec;
    workspace->client = (AgentClient){.channel = channel, .idle_timeout_ms = IDLE_TIMEOUT_MS};
    if (spec->files)
        g_rc_box_acquire(spec->files);
    if (workspace_has_copy(workspace))
        workspace->directory_id = files_dir_get_identity(spec->files);
    return workspace;
}

void workspace_free(Workspace *workspace)
{
    if (workspace->conflicts.count)
        log_warning("%zu conflicting versions are kept in %s, as NAME.conflict-ID",
                    workspace->conflicts.count, workspace->spec.files->path);
    path_list_clear(&workspace->conflicts);
    g_free(workspace->push_error);
    agent_client_clear(&workspace->client);
    g_clear_pointer(&workspace->unpushed, change_set_free);
    g_clear_pointer(&workspace->spec.files, files_dir_unref);
    g_free(workspace->directory_id);
    g_free(workspace);
}

void workspace_share(Workspace *workspace)
{
    workspace->is_shared = true;
}

bool workspace_is_shared(const Workspace *workspace)
{
    return workspace->is_shared;
}

/* Marks every host entry as unpushed. */
static bool fiber_fn reset_unpushed_changes(Workspace *workspace, const SyncTimes *volume_times,
                                            GError **error)
{
    g_clear_pointer(&workspace->unpushed, change_set_free);
    Tracker *tracker = files_dir_get_tracker(workspace->spec.files, error);
    if (!tracker)
        return false;
    const SyncTimeStore *store = &workspace->spec.sync_time_store;
    if (volume_times) {
        workspace->sync_ns = volume_times->host_ns;
    } else if (store->load) {
        workspace->stored_sync_ns = store->load(store->data, workspace->directory_id);
        workspace->sync_ns = MAX(workspace->sync_ns, workspace->stored_sync_ns);
    }
    workspace->unpushed = change_set_new_for_copy(tracker, workspace->sync_ns);
    return true;
}

/* `listing` is the reply to REQUEST_WATCH. Malformed entries are skipped. */
static void fiber_fn reconcile_listing(ChangeSet *unpushed, const GString *listing)
{
    const char *end = listing->str + listing->len;
    for (char *field = listing->str; field < end; field += strlen(field) + 1, fiber_maybe_yield()) {
        RemoteEntry remote = {.mode = (mode_t)g_ascii_strtoull(field, &field, 10)};
        remote.size = g_ascii_strtoll(field, &field, 10);
        remote.modified_ns = g_ascii_strtoll(field, &field, 10);
        remote.path = field + 1;
        if (*field == ' ' && path_is_safe_relative(remote.path))
            change_set_reconcile(unpushed, &remote);
    }
}

bool fiber_fn workspace_open_stream(Workspace *workspace, const SyncTimes *volume_times,
                                    Scope *scope, GError **error)
{
    bool has_copy = workspace_has_copy(workspace);
    if (has_copy && !reset_unpushed_changes(workspace, volume_times, error))
        return false;
    const WatchParams params = {
        .files_access = has_copy                ? FILES_ACCESS_COPY
                        : workspace->spec.files ? FILES_ACCESS_BIND
                                                : FILES_ACCESS_NONE,
        .outlives_manager = workspace->spec.sync_time_store.load != nullptr,
        .should_scrub = volume_times != nullptr,
        .scrub_since_ns = volume_times ? volume_times->engine_ns : 0,
    };
    g_autoptr(GString) listing = g_string_new(nullptr);
    if (!agent_watch_workspace(&workspace->client, workspace->directory_id, params, listing, scope,
                               error)) {
        agent_client_clear(&workspace->client);
        return false;
    }
    if (has_copy)
        reconcile_listing(workspace->unpushed, listing);
    return true;
}

bool fiber_fn workspace_acquire_lock(Workspace *workspace, WorkspaceLock *lock, Scope *scope,
                                     GError **error)
{
    lock->semaphore = semaphore_acquire(&workspace->client_lock, scope, error);
    if (!lock->semaphore)
        return false;
    scope_init(&lock->scope, workspace->is_shared ? nullptr : scope, LOCKED_TIMEOUT_MS);
    if (agent_client_is_open(&workspace->client))
        return true;
    return workspace_open_stream(workspace, nullptr, &lock->scope, error);
}

void workspace_lock_clear(WorkspaceLock *lock)
{
    scope_clear(&lock->scope);
    g_clear_pointer(&lock->semaphore, semaphore_release);
}

bool fiber_fn workspace_upload(Workspace *workspace, TarCallback *write_entries, void *data,
                               Scope *scope, GError **error)
{
    g_auto(WorkspaceLock) lock = {};
    if (!workspace_acquire_lock(workspace, &lock, scope, error))
        return false;
    g_auto(AgentExchange) exchange = {};
    agent_begin_unpack(&exchange, &workspace->client, WORKSPACE, UNPACK_SAFE_MODES, &lock.scope);
    return exchange_send_tar(&exchange, write_entries, data, error);
}

bool fiber_fn workspace_remove_path(Workspace *workspace, const char *path, Scope *scope,
                                    GError **error)
{
    g_auto(WorkspaceLock) lock = {};
    if (!workspace_acquire_lock(workspace, &lock, scope, error))
        return false;
    return agent_remove_path(&workspace->client, path, &lock.scope, error);
}

bool fiber_fn workspace_receive_changes(const Workspace *workspace, AgentExchange *exchange,
                                        TarCallback *read_entries, void *data, GError **error)
{
    g_autoptr(GError) cause = nullptr;
    uint64_t max_bytes = workspace->spec.disk_bytes + workspace->copied_bytes;
    if (exchange_receive_tar(exchange, max_bytes, read_entries, data, &cause))
        return true;
    if (!error_is(cause, ERROR_LIMIT))
        return fail_with(error, &cause);
    g_autofree char *limit = units_format_size(workspace->spec.disk_bytes);
    return fail(
        error, ERROR_LIMIT,
        "the changed files exceed the disk limit of %s; write less, or raise SANDPIT_DISK_LIMIT",
        limit);
}
