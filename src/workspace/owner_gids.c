#include "workspace/owner_gids.h"

#include "base/units.h"
#include "fs/safe_path.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

constexpr size_t MAX_PENDING_BYTES = 16 * MiB;

typedef struct {
    uint64_t run_count; /* runs up to this sequence number may have seen the files change */
    gid_t gid;
    GList link;
    size_t length; /* of `paths` */
    char paths[];
} PendingChown;

static void fiber_fn restore_gids(const OwnerGids *gids, const PendingChown *pending)
{
    PathResolver resolver = {.root_fd = gids->directory_fd};
    const char *end = pending->paths + pending->length;
    for (const char *path = pending->paths; path < end;
         path += strlen(path) + 1, fiber_maybe_yield()) {
        const char *name;
        struct stat info;
        int parent_fd = resolver_open_parent(&resolver, path, false, &name);
        if (parent_fd < 0 || fstatat(parent_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (info.st_gid == pending->gid &&
            fchownat(parent_fd, name, (uid_t)-1, gids->directory_gid, AT_SYMLINK_NOFOLLOW) != 0)
            break; /* another user owns the directory, so the remaining paths would fail too */
    }
    resolver_clear(&resolver);
}

static bool has_due_chown(OwnerGids *gids)
{
    const BindMountRun *oldest_run = g_queue_peek_head(&gids->active_runs);
    const PendingChown *pending = g_queue_peek_head(&gids->pending_chowns);
    return pending && (!oldest_run || oldest_run->sequence_number > pending->run_count ||
                       gids->pending_bytes > MAX_PENDING_BYTES);
}

static void fiber_fn run_due_chowns(OwnerGids *gids)
{
    g_autoptr(SemaphoreGuard) lock = semaphore_acquire(&gids->chown_lock, nullptr, nullptr);
    while (has_due_chown(gids)) {
        g_autofree PendingChown *pending = g_queue_pop_head_link(&gids->pending_chowns)->data;
        gids->pending_bytes -= sizeof *pending + pending->length;
        gids->restored_run_count = pending->run_count;
        restore_gids(gids, pending);
    }
}

void fiber_fn owner_gids_queue_restore(OwnerGids *gids, gid_t gid, const GString *paths)
{
    if (paths->len == 0)
        return;
    PendingChown *pending = g_malloc(sizeof *pending + paths->len + 1);
    *pending = (PendingChown){
        .run_count = gids->run_count, .gid = gid, .link.data = pending, .length = paths->len};
    memcpy(pending->paths, paths->str, paths->len + 1);
    g_queue_push_tail_link(&gids->pending_chowns, &pending->link);
    gids->pending_bytes += sizeof *pending + pending->length;
    run_due_chowns(gids);
}

void bind_mount_run_begin(BindMountRun *run, OwnerGids *gids, gid_t gid)
{
    *run = (BindMountRun){.gids = gids,
                          .sequence_number = ++gids->run_count,
                          .gid = gid,
                          .concurrent_gids = g_hash_table_new(nullptr, nullptr),
                          .link.data = run};
    for (GList *link = gids->active_runs.head; link; link = link->next) {
        BindMountRun *other = link->data;
        g_hash_table_add(other->concurrent_gids, GUINT_TO_POINTER(gid));
        g_hash_table_add(run->concurrent_gids, GUINT_TO_POINTER(other->gid));
    }
    g_queue_push_tail_link(&gids->active_runs, &run->link);
}

void fiber_fn bind_mount_run_end(BindMountRun *run)
{
    g_hash_table_unref(run->concurrent_gids);
    g_queue_unlink(&run->gids->active_runs, &run->link);
    run_due_chowns(run->gids);
}

bool bind_mount_run_has_overlapped(const BindMountRun *run, gid_t gid)
{
    return g_hash_table_contains(run->concurrent_gids, GUINT_TO_POINTER(gid));
}

bool bind_mount_run_has_concurrent_runs(const BindMountRun *run)
{
    return g_hash_table_size(run->concurrent_gids) > 0;
}

bool bind_mount_run_has_lost_gids(const BindMountRun *run)
{
    return run->sequence_number <= run->gids->restored_run_count;
}
