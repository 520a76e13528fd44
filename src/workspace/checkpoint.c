/* Lists the files that one run has changed. */
#include "wire/write_log.h"
#include "workspace/workspace_private.h"

#include <string.h>

/* Bounds memory use. Beyond it, a deleted directory is listed in addition to its content. */
constexpr int MAX_PENDING_DIRECTORIES = 1000;

static void fiber_fn drop_agent_checkpoint(Workspace *workspace, uint8_t id)
{
    g_auto(WorkspaceLock) lock = {};
    if (workspace_acquire_lock(workspace, &lock, nullptr, nullptr))
        agent_drop_checkpoint(&workspace->client, id, &lock.scope, nullptr);
}

/* The agent drops a checkpoint by itself when it is collected, or when the stream closes. */
static void fiber_fn release_checkpoint(Checkpoint *checkpoint)
{
    Workspace *workspace = checkpoint->workspace;
    if (!checkpoint->was_collected && workspace->is_shared &&
        agent_client_is_open(&workspace->client))
        drop_agent_checkpoint(workspace, checkpoint->id);
    workspace->checkpoints[checkpoint->id] = nullptr;
    write_log_clear(&checkpoint->write_log);
    if (checkpoint->run.gids)
        bind_mount_run_end(&checkpoint->run);
}

static bool fiber_fn create_agent_checkpoint(Workspace *workspace, uint8_t id, Scope *scope,
                                             GError **error)
{
    bool may_overlap = workspace->is_shared || workspace->spec.owner_gid;
    const CheckpointParams params = {
        .id = id, .uses_write_log = may_overlap && workspace->spec.has_write_log};
    g_auto(WorkspaceLock) lock = {};
    if (!workspace_acquire_lock(workspace, &lock, scope, error))
        return false;
    return agent_create_checkpoint(&workspace->client, params, &lock.scope, error);
}

bool fiber_fn workspace_begin_checkpoint(Workspace *workspace, CheckpointKind kind,
                                         Checkpoint *checkpoint, Scope *scope, GError **error)
{
    int id = 0;
    while (id < MAX_CHECKPOINTS && workspace->checkpoints[id])
        id++;
    if (id == MAX_CHECKPOINTS)
        return fail(error, ERROR_LIMIT,
                    "%d scripts are running in this sandbox; wait for some to end",
                    MAX_CHECKPOINTS);
    *checkpoint = (Checkpoint){.workspace = workspace, .id = (uint8_t)id, .kind = kind};
    write_log_init(&checkpoint->write_log);
    for (int i = 0; i < MAX_CHECKPOINTS; i++) {
        Checkpoint *other = workspace->checkpoints[i];
        if (other && other->kind == CHECKPOINT_ALL_CHANGES && kind == CHECKPOINT_ALL_CHANGES) {
            other->write_log.has_concurrent_calls = true;
            checkpoint->write_log.has_concurrent_calls = true;
        }
    }
    workspace->checkpoints[id] = checkpoint;
    if (workspace->spec.owner_gid && kind == CHECKPOINT_ALL_CHANGES)
        bind_mount_run_begin(&checkpoint->run, &workspace->spec.files->owner_gids,
                             workspace->spec.owner_gid);

    if (!create_agent_checkpoint(workspace, checkpoint->id, scope, error)) {
        release_checkpoint(checkpoint);
        return false;
    }
    return true;
}

void workspace_record_input(Workspace *workspace, const char *path)
{
    for (int i = 0; i < MAX_CHECKPOINTS; i++) {
        if (workspace->checkpoints[i])
            write_log_add(&workspace->checkpoints[i]->write_log, path, WRITER_OTHER_CALL);
    }
}

typedef struct {
    Checkpoint *checkpoint;
    uint32_t call_id;
    ChangeHandler *handler;
    void *data;
    Deletions *deletions;
} CollectContext;

static void fiber_fn read_write_log(const CollectContext *context, Tar *tar, size_t size)
{
    g_autofree char *records = g_malloc0(size + 1);
    if (tar_read(tar, records, size) >= 0)
        write_log_parse(&context->checkpoint->write_log, records, size, context->call_id);
}

static int compare_paths(const void *a, const void *b, void *)
{
    return strcmp(a, b);
}

static bool is_descendant(const char *path, const char *directory)
{
    return g_str_has_prefix(path, directory) && path[strlen(directory)] == '/';
}

static void record_deletion(const CollectContext *context, const char *path, bool is_directory)
{
    if (!context->checkpoint->workspace->spec.files || !is_descendant(path, FILES_NAME))
        return;
    path_list_add(&context->deletions->paths, path + strlen(FILES_NAME "/"),
                  is_directory ? "/ was deleted" : " was deleted");
    context->deletions->has_directory |= is_directory;
}

static void fiber_fn read_changes(Tar *tar, void *data)
{
    const CollectContext *context = data;
    const Checkpoint *checkpoint = context->checkpoint;
    /* A directory's deletion follows those of its entries, but not always directly. */
    g_autoptr(GTree) nonempty_directories =
        g_tree_new_full(compare_paths, nullptr, g_free, nullptr);
    for (TarEntry entry; tar_read_header(tar, &entry);) {
        if (g_str_equal(entry.name, WRITE_LOG_ENTRY) && entry.size < MAX_WRITE_LOG_BYTES &&
            !checkpoint->write_log.was_parsed)
            read_write_log(context, tar, entry.size);
        FileChange change;
        change.path = change_parse(&entry, &change.kind);
        if (!change.path)
            continue;
        bool is_deletion = change.kind == CHANGE_DELETED, is_directory = S_ISDIR(entry.mode);
        if (is_deletion && g_tree_nnodes(nonempty_directories) < MAX_PENDING_DIRECTORIES)
            g_tree_insert(nonempty_directories, g_path_get_dirname(change.path), nullptr);
        if (is_directory && (!is_deletion || g_tree_remove(nonempty_directories, change.path)))
            continue;
        Attribution attribution = write_log_attribute_change(
            &checkpoint->write_log, &checkpoint->run, &entry, change.kind, change.path);
        if (attribution == ATTRIBUTION_OTHER_CALL)
            continue;
        if (is_deletion)
            record_deletion(context, change.path, is_directory);
        if (is_directory || !context->handler)
            continue;
        change.is_uncertain = attribution == ATTRIBUTION_UNCERTAIN;
        if (!context->handler(context->data, tar, &entry, &change))
            return;
    }
}

bool fiber_fn workspace_collect_changes(Checkpoint *checkpoint, uint32_t call_id,
                                        ChangeHandler *handler, void *data, Deletions *deletions,
                                        Scope *scope, GError **error)
{
    Workspace *workspace = checkpoint->workspace;
    g_auto(WorkspaceLock) lock = {};
    if (!workspace_acquire_lock(workspace, &lock, scope, error))
        return false;
    checkpoint->was_collected = true;
    CollectContext context = {.checkpoint = checkpoint,
                              .call_id = call_id,
                              .handler = handler,
                              .data = data,
                              .deletions = deletions};
    g_auto(AgentExchange) exchange = {};
    const CheckpointParams params = {.id = checkpoint->id, .lists_only_deletions = !handler};
    agent_begin_collect(&exchange, &workspace->client, params, &lock.scope);
    return workspace_receive_changes(workspace, &exchange, read_changes, &context, error);
}

bool fiber_fn workspace_end_checkpoint(Checkpoint *checkpoint, bool is_over_disk_limit,
                                       GError **error)
{
    release_checkpoint(checkpoint);
    if (is_over_disk_limit && workspace_has_copy(checkpoint->workspace))
        return true;
    return workspace_pull(checkpoint->workspace, nullptr, error);
}
