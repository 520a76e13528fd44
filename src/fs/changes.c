#include "fs/changes.h"

#include "fs/alloc.h"

#include <string.h>

const char *const change_kind_names[] = {
    [CHANGE_CREATED] = "created", [CHANGE_UPDATED] = "updated", [CHANGE_DELETED] = "deleted"};

typedef struct {
    Tar *tar;
    const ChangedPath *changes;
    size_t count;
    PathResolver resolver;
    bool packs_only_deletions;
    int open_errno; /* from opening the resolver's root, or 0 */
} PackContext;

/* Returns the errno of lstat() for `path`, or 0 if it exists. */
static int get_stat_errno(PackContext *context, const char *path)
{
    if (context->open_errno)
        return context->open_errno;
    return resolver_stat(&context->resolver, path, &(struct stat){}) ? 0 : errno;
}

/*
 * Adds the deleted paths for which lstat() fails with `stat_errno`. Reverse order puts a
 * directory's children before the directory.
 */
static bool fiber_fn pack_deletions(PackContext *context, int stat_errno)
{
    for (size_t i = context->count; i > 0; i--) {
        const ChangedPath *change = &context->changes[i - 1];
        if (!change->existed || get_stat_errno(context, change->path) != stat_errno)
            continue;
        auto_free char *name = path_join(change_kind_names[CHANGE_DELETED], change->path);
        const TarEntry entry = {.name = name, .mode = change->was_directory ? S_IFDIR : S_IFREG};
        if (!tar_add(context->tar, &entry, nullptr))
            return false;
    }
    return true;
}

static bool fiber_fn pack_existing_entries(PackContext *context)
{
    for (size_t i = 0; i < context->count; i++) {
        const ChangedPath *change = &context->changes[i];
        const char *base_name;
        int parent_fd = resolver_open_parent(&context->resolver, change->path, false, &base_name);
        ChangeKind kind = change->existed ? CHANGE_UPDATED : CHANGE_CREATED;
        auto_free char *name = path_join(change_kind_names[kind], change->path);
        if (parent_fd >= 0 && !tar_add_path(context->tar, parent_fd, base_name, name, false))
            return false;
    }
    return true;
}

/*
 * Deletions come last, so that an interrupted transfer loses no renamed file. The exception is the
 * content of a directory that a file has replaced (ENOTDIR), which must be deleted first.
 */
static bool fiber_fn pack_changes_in_order(PackContext *context)
{
    if (!pack_deletions(context, ENOTDIR))
        return false;
    if (!context->packs_only_deletions && !pack_existing_entries(context))
        return false;
    return pack_deletions(context, ENOENT);
}

static bool fiber_fn pack_set(Tar *tar, ChangeSet *set, bool packs_only_deletions)
{
    PackContext context = {.tar = tar, .packs_only_deletions = packs_only_deletions};
    context.changes = change_set_drain(set, &context.count);
    auto_close int root_fd = change_set_open_directory(set);
    context.open_errno = root_fd < 0 ? errno : 0;
    context.resolver.root_fd = root_fd;
    bool is_packed = pack_changes_in_order(&context);
    resolver_clear(&context.resolver);
    return is_packed;
}

bool fiber_fn changes_pack(Tar *tar, ChangeSet *set)
{
    return pack_set(tar, set, false);
}

bool fiber_fn changes_pack_deletions(Tar *tar, ChangeSet *set)
{
    return pack_set(tar, set, true);
}

const char *change_parse(const TarEntry *entry, ChangeKind *kind)
{
    for (*kind = CHANGE_CREATED; *kind <= CHANGE_DELETED; ++*kind) {
        size_t length = strlen(change_kind_names[*kind]);
        if (strncmp(entry->name, change_kind_names[*kind], length) == 0 &&
            entry->name[length] == '/' && path_is_safe_relative(entry->name + length + 1))
            return entry->name + length + 1;
    }
    return nullptr;
}
