/* The manager's side of the synchronization between FILES_DIR and a sandbox's ./files. */
#include "base/units.h"
#include "fs/sync.h"
#include "workspace/workspace_private.h"

/* The largest FILES_DIR that is copied into each container. */
constexpr uint64_t MAX_COPIED_BYTES = 4 * GiB;

/* A file's ctime can be this far ahead of the coarse clock at which its change is detected. */
constexpr int64_t MAX_CLOCK_LAG_NS = 20'000'000;

int64_t workspace_get_last_pull_us(const Workspace *workspace)
{
    return workspace->last_pull_us;
}

/* Skips the write if the stored time already follows the host's last change. */
static void store_sync_time(Workspace *workspace)
{
    const SyncTimeStore *store = &workspace->spec.sync_time_store;
    int64_t last_change_ns = tracker_get_last_change_ns(workspace->spec.files->tracker);
    bool is_current = workspace->stored_sync_ns > last_change_ns + MAX_CLOCK_LAG_NS &&
                      workspace->stored_sync_ns <= workspace->sync_ns; /* or the clock was reset */
    if (!store->save || is_current)
        return;
    if (store->save(store->data, workspace->directory_id, workspace->sync_ns))
        workspace->stored_sync_ns = workspace->sync_ns;
}

/* Refreshes the host's changes. If none is unpushed, updates the sync time and returns true. */
static bool fiber_fn update_sync_time(Workspace *workspace)
{
    int64_t now_ns = get_file_time_ns();
    change_set_refresh(workspace->unpushed);
    if (!change_set_is_empty(workspace->unpushed))
        return false;
    workspace->sync_ns = now_ns;
    store_sync_time(workspace);
    return true;
}

/* Pushed bytes do not count against the disk limit. This frame precedes them on the channel. */
static void send_exempt_bytes(AgentExchange *exchange, size_t length)
{
    channel_send_frame(exchange->client->channel,
                       &(Frame){.type = FRAME_EXEMPT_BYTES, .number = (uint32_t)length});
}

static void fiber_fn pack_host_changes(Tar *tar, void *unpushed)
{
    changes_pack(tar, unpushed);
}

static bool fiber_fn push_changes(Workspace *workspace, Scope *scope, GError **error)
{
    g_auto(WorkspaceLock) lock = {};
    if (!workspace_acquire_lock(workspace, &lock, scope, error))
        return false;
    if (!workspace_has_copy(workspace))
        return true;
    bool is_up_to_date = update_sync_time(workspace);
    const PushParams params = {
        .total_bytes = change_set_get_total_bytes(workspace->unpushed),
        .entry_count = tracker_get_entry_count(workspace->spec.files->tracker),
    };
    workspace->copied_bytes = MIN(params.total_bytes, MAX_COPIED_BYTES);
    if (params.total_bytes > MAX_COPIED_BYTES)
        return fail(error, ERROR_LIMIT,
                    "FILES_DIR holds more than 4 GiB and must be copied into each sandbox. Remove "
                    "some files, or use a local engine and a directory that it can mount");
    if (is_up_to_date)
        return true;

    g_autoptr(GString) failed_paths = g_string_new(nullptr);
    g_auto(AgentExchange) exchange = {};
    agent_begin_push(&exchange, &workspace->client, params, &lock.scope);
    exchange.on_bytes = send_exempt_bytes;
    exchange.reply = failed_paths;
    bool is_pushed = exchange_send_tar(&exchange, pack_host_changes, workspace->unpushed, error);
    change_set_acknowledge(workspace->unpushed, failed_paths->str, failed_paths->len);
    if (is_pushed) {
        update_sync_time(workspace);
        return true;
    }
    if (!failed_paths->len)
        agent_client_clear(&workspace->client); /* forces a full comparison */
    g_prefix_error(error, "cannot copy FILES_DIR into the sandbox: ");
    return false;
}

bool fiber_fn workspace_push(Workspace *workspace, Scope *scope, GError **error)
{
    g_autoptr(GError) cause = nullptr;
    bool is_pushed = push_changes(workspace, scope, &cause);
    g_free(workspace->push_error);
    workspace->push_error =
        !is_pushed && workspace_has_copy(workspace) ? g_strdup(cause->message) : nullptr;
    return is_pushed || fail_with(error, &cause);
}

bool fiber_fn workspace_push_to_reused_volume(Workspace *workspace, SyncTimes *times, Scope *scope,
                                              GError **error)
{
    g_autoptr(GError) cause = nullptr;
    if (!workspace_open_stream(workspace, times, scope, &cause))
        return fail(error, ERROR_LOST, "%s", cause->message); /* a retry uses another volume */

    times->host_ns = get_file_time_ns();
    if (!workspace_push(workspace, scope, error))
        return false;
    g_auto(WorkspaceLock) lock = {};
    if (!workspace_acquire_lock(workspace, &lock, scope, error))
        return false;
    return agent_get_file_time(&workspace->client, &times->engine_ns, &lock.scope, error);
}

typedef struct {
    Workspace *workspace;
    TarBuffer failed_paths;
} PullContext;

static void record_conflict(void *conflicts, const char *path)
{
    path_list_add(conflicts, path, "");
}

static void fiber_fn apply_to_host(Tar *tar, void *data)
{
    PullContext *context = data;
    Workspace *workspace = context->workspace;
    const SyncTarget target = {
        .local_changes = workspace->unpushed,
        .side = SIDE_HOST,
        /* Sparse files and hard links use no space in the sandbox, so its limit is not enough. */
        .max_bytes = MAX_COPIED_BYTES + workspace->spec.disk_bytes,
        .has_unreliable_leases = workspace->spec.files->is_shared_storage,
        .on_conflict = record_conflict,
        .data = &workspace->conflicts,
    };
    context->failed_paths = sync_apply_changes(&target, tar);
    if (tar_get_content_bytes(tar) && !tar_get_error(tar, nullptr))
        update_sync_time(workspace);
}

static bool fiber_fn receive_pull(PullContext *context, Scope *scope, GError **error)
{
    g_auto(AgentExchange) exchange = {};
    agent_begin_pull(&exchange, &context->workspace->client, scope);
    return workspace_receive_changes(context->workspace, &exchange, apply_to_host, context, error);
}

static bool fiber_fn pull_copy(Workspace *workspace, Scope *scope, GError **error)
{
    PullContext context = {.workspace = workspace};
    if (receive_pull(&context, scope, error)) {
        workspace->last_pull_us = g_get_monotonic_time();
        free(context.failed_paths.bytes);
        return true;
    }
    /* The agent treats a pull as applied unless it gets the failed paths or the stream closes. */
    AgentClient *client = &workspace->client;
    bool can_requeue = context.failed_paths.length && agent_client_is_open(client);
    if (!can_requeue || !agent_requeue_paths(client, &context.failed_paths, scope, nullptr))
        agent_client_clear(client);
    free(context.failed_paths.bytes);
    g_prefix_error(error, "cannot save ./files in FILES_DIR: ");
    return false;
}

bool fiber_fn workspace_pull(Workspace *workspace, Scope *scope, GError **error)
{
    if (!workspace->spec.files)
        return true;
    g_auto(WorkspaceLock) lock = {};
    if (!workspace_acquire_lock(workspace, &lock, scope, error))
        return false;
    if (workspace_has_copy(workspace))
        return pull_copy(workspace, &lock.scope, error);
    g_autoptr(GString) paths = g_string_new(nullptr);
    bool is_pulled = agent_pull_paths(&workspace->client, paths, &lock.scope, error);
    /* A list that exceeded the reply limit is used too, so that the next pull is shorter. */
    owner_gids_queue_restore(&workspace->spec.files->owner_gids, workspace->spec.owner_gid, paths);
    return is_pulled;
}

bool fiber_fn workspace_sync(Workspace *workspace, Scope *scope, GError **error)
{
    if (!workspace->spec.files)
        return true;
    if (!workspace_has_copy(workspace))
        return workspace_push(workspace, scope, error); /* only opens the stream */
    workspace_pull(workspace, scope, nullptr);
    g_autoptr(GError) cause = nullptr;
    bool is_pushed = workspace_push(workspace, scope, &cause);
    if (!is_pushed && (!agent_client_is_open(&workspace->client) || !scope_check(scope, nullptr)))
        return fail_with(error, &cause);
    return true;
}

bool fiber_fn workspace_flush(Workspace *workspace, Scope *scope, GError **error)
{
    if (!workspace_pull(workspace, scope, error))
        return false;
    if (!workspace_has_copy(workspace))
        return true;
    /* The stored sync time must follow the last change, or the next manager sees a conflict. */
    int64_t last_change_ns = tracker_get_last_change_ns(workspace->spec.files->tracker);
    if (workspace->spec.sync_time_store.save &&
        get_file_time_ns() <= last_change_ns + MAX_CLOCK_LAG_NS)
        scope_sleep(scope, MAX_CLOCK_LAG_NS / 1'000'000, nullptr);
    workspace_push(workspace, scope, nullptr);
    return workspace_pull(workspace, scope, error);
}

char *workspace_take_warning(Workspace *workspace)
{
    g_autofree char *conflicts = path_list_take_text(
        &workspace->conflicts,
        "Conflict in FILES_DIR: a file was changed both in this sandbox and elsewhere. One version "
        "has the file's name. Merge the other into it, then delete the other:");
    if (!workspace->push_error)
        return g_steal_pointer(&conflicts);
    return g_strconcat("./files is stale: ", workspace->push_error, conflicts ? "\n" : nullptr,
                       conflicts, nullptr);
}

typedef struct {
    ChangeHandler *handler;
    void *data;
} ExportContext;

static void fiber_fn export_files(Tar *tar, void *data)
{
    const ExportContext *context = data;
    for (TarEntry entry; tar_read_header(tar, &entry);) {
        FileChange change = {};
        const char *path = change_parse(&entry, &change.kind);
        if (!path || change.kind == CHANGE_DELETED || !S_ISREG(entry.mode))
            continue;
        g_autofree char *workspace_path = g_strconcat(FILES_NAME "/", path, nullptr);
        change.path = workspace_path;
        if (!context->handler(context->data, tar, &entry, &change))
            return;
    }
}

bool fiber_fn workspace_export_unsaved(Workspace *workspace, ChangeHandler *handler, void *data,
                                       GError **error)
{
    if (!workspace_has_copy(workspace))
        return true;
    g_auto(WorkspaceLock) lock = {};
    if (!workspace_acquire_lock(workspace, &lock, nullptr, error))
        return false;
    ExportContext context = {.handler = handler, .data = data};
    AgentExchange exchange = {};
    agent_begin_pull(&exchange, &workspace->client, &lock.scope);
    bool is_exported =
        workspace_receive_changes(workspace, &exchange, export_files, &context, error);
    exchange_clear(&exchange);
    agent_client_clear(&workspace->client); /* so that the agent does not consider them saved */
    return is_exported;
}
