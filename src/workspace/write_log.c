#include "workspace/write_log.h"

#include "wire/write_log.h"

#include <limits.h>
#include <string.h>

constexpr size_t PATH_OVERHEAD_BYTES = 128;

static int compare_paths(const void *a, const void *b, void *)
{
    return strcmp(a, b);
}

/* Uses a tree, because untrusted code can choose paths whose hashes collide. */
void write_log_init(WriteLog *log)
{
    *log = (WriteLog){.writers = g_tree_new_full(compare_paths, nullptr, g_free, nullptr)};
}

void write_log_clear(WriteLog *log)
{
    g_clear_pointer(&log->writers, g_tree_unref);
}

static WriterFlags get_writers(const WriteLog *log, const char *path)
{
    return GPOINTER_TO_UINT(g_tree_lookup(log->writers, path));
}

static bool is_full(const WriteLog *log)
{
    return log->memory_bytes > MAX_WRITE_LOG_BYTES;
}

void write_log_add(WriteLog *log, const char *path, WriterFlags writer)
{
    log->has_concurrent_calls |= writer == WRITER_OTHER_CALL;
    WriterFlags writers = get_writers(log, path);
    if (!writers)
        log->memory_bytes += strlen(path) + PATH_OVERHEAD_BYTES;
    /* Discard every entry, because a partial log could attribute a change to the wrong call. */
    if (is_full(log))
        g_tree_remove_all(log->writers);
    else
        g_tree_insert(log->writers, g_strdup(path), GUINT_TO_POINTER(writer | writers));
}

void fiber_fn write_log_parse(WriteLog *log, const char *records, size_t length, uint32_t call_id)
{
    for (const char *record = records; record < records + length; record += strlen(record) + 1) {
        fiber_maybe_yield();
        char *space;
        uint64_t writer_id = g_ascii_strtoull(record, &space, 10);
        if (*space == ' ')
            write_log_add(log, space + 1,
                          !writer_id             ? WRITER_UNKNOWN_CALL
                          : writer_id == call_id ? WRITER_THIS_CALL
                                                 : WRITER_OTHER_CALL);
    }
    log->was_parsed = true;
}

/* Returns the writers of `path`, or else of its nearest logged (renamed) ancestor, or 0. */
static WriterFlags find_writers(const WriteLog *log, const char *path)
{
    g_autofree char *prefix = g_strndup(path, PATH_MAX);
    WriterFlags writers;
    for (char *slash; !(writers = get_writers(log, prefix)) && (slash = strrchr(prefix, '/'));)
        *slash = '\0';
    return writers;
}

/* For a change in the bind mount that has neither a log record nor this container's owner GID. */
static Attribution attribute_unlogged_change(const WriteLog *log, const BindMountRun *run,
                                             const TarEntry *entry, ChangeKind kind)
{
    /* A file keeps an owner GID after its run, so for an update that run must be concurrent. */
    if (is_owner_gid(entry->group))
        return kind == CHANGE_CREATED || bind_mount_run_has_overlapped(run, entry->group)
                   ? ATTRIBUTION_OTHER_CALL
                   : ATTRIBUTION_UNCERTAIN;
    bool has_concurrent_runs = bind_mount_run_has_concurrent_runs(run);
    if (kind == CHANGE_UPDATED)
        return has_concurrent_runs ? ATTRIBUTION_UNCERTAIN : ATTRIBUTION_THIS_CALL;
    /* Only static executables delete or rename unlogged, so a concurrent run is far more likely. */
    bool is_complete = log->was_parsed && !is_full(log) && !bind_mount_run_has_lost_gids(run);
    return has_concurrent_runs && is_complete ? ATTRIBUTION_OTHER_CALL : ATTRIBUTION_UNCERTAIN;
}

Attribution write_log_attribute_change(const WriteLog *log, const BindMountRun *run,
                                       const TarEntry *entry, ChangeKind kind, const char *path)
{
    WriterFlags writers = find_writers(log, path);
    if (writers & WRITER_THIS_CALL)
        return ATTRIBUTION_THIS_CALL;
    if (writers == WRITER_OTHER_CALL)
        return ATTRIBUTION_OTHER_CALL;
    if (!writers && run->gid && entry->group != run->gid && g_str_has_prefix(path, FILES_NAME "/"))
        return attribute_unlogged_change(log, run, entry, kind);
    return log->has_concurrent_calls ? ATTRIBUTION_UNCERTAIN : ATTRIBUTION_THIS_CALL;
}
