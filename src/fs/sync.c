#include "fs/sync.h"

#include "fs/alloc.h"
#include "fs/conflict.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const SyncTarget *target;
    Tar *tar;
    PathResolver resolver;
    void *case_collisions; /* a tsearch() tree of the created paths that already existed locally */
    TarBuffer failed_paths;
} ApplyContext;

/* Without Unicode tables, all non-ASCII bytes must compare equal. */
static int fold_case(char byte)
{
    return isascii(byte) ? tolower(byte) : UCHAR_MAX;
}

static int compare_ignoring_case(const void *a, const void *b)
{
    const char *first = a, *second = b;
    while (*first && fold_case(*first) == fold_case(*second))
        first++, second++;
    return fold_case(*first) - fold_case(*second);
}

static void record_case_collision(ApplyContext *context, const char *path)
{
    if (!tfind(path, &context->case_collisions, compare_ignoring_case))
        tsearch(xformat("%s", path), &context->case_collisions, compare_ignoring_case);
}

/*
 * On a case-insensitive file system, `mv a A` arrives as the creation of an existing file and a
 * deletion that would remove it. Returns whether `deleted_path` is such a case, and then renames
 * the file. It takes two renames, because a direct one would do nothing.
 */
static bool apply_case_rename(ApplyContext *context, const char *deleted_path)
{
    char *const *new_path = tfind(deleted_path, &context->case_collisions, compare_ignoring_case);
    if (!new_path)
        return false;
    const char *name;
    int parent_fd = resolver_open_parent(&context->resolver, *new_path, false, &name);
    auto_free char *temp_name = make_unique_name(TAR_TEMP_PREFIX);
    if (parent_fd >= 0 && renameat(parent_fd, name, parent_fd, temp_name) == 0)
        (void)renameat(parent_fd, temp_name, parent_fd, name);
    resolver_clear(&context->resolver);
    return true;
}

/* A received change, and the local entry at its path. */
typedef struct {
    const TarEntry *entry;
    const char *path;
    struct stat local; /* zeroed if there is no entry */
    bool is_unsent;    /* the local entry has a change that the sender did not know of */
} IncomingChange;

static void report_conflict(const SyncTarget *target, const char *path)
{
    if (target->on_conflict)
        target->on_conflict(target->data, path);
}

static bool is_being_written(const SyncTarget *target, int parent_fd, const char *name)
{
    return !target->has_unreliable_leases && file_is_open_for_writing(parent_fd, name);
}

/*
 * Disposes of `temp_name`, the file that was at `change->path`. No process can open it any more, so
 * these checks detect every write that raced with the change. Returns false with errno set.
 */
static bool dispose_of_displaced_file(const SyncTarget *target, const IncomingChange *change,
                                      int parent_fd, const char *temp_name)
{
    if (!is_being_written(target, parent_fd, temp_name)) {
        struct stat info;
        if (fstatat(parent_fd, temp_name, &info, AT_SYMLINK_NOFOLLOW) != 0)
            return false;
        bool is_known_to_sender = !change->is_unsent && file_is_same_version(&info, &change->local);
        if (is_known_to_sender ||
            file_has_same_content(parent_fd, temp_name, basename(change->path)))
            return unlinkat(parent_fd, temp_name, 0) == 0;
    }
    auto_free char *conflict_path = conflict_make_path(change->path);
    if (renameat(parent_fd, temp_name, parent_fd, basename(conflict_path)) != 0)
        return false;
    report_conflict(target, conflict_path);
    return true;
}

/* A directory is removed only if empty: the other side has not seen its remaining entries. */
static void remove_entry(ApplyContext *context, const IncomingChange *change)
{
    const char *name;
    int parent_fd = resolver_open_parent(&context->resolver, change->path, false, &name);
    if (parent_fd >= 0 && S_ISREG(change->local.st_mode)) {
        auto_free char *temp_name = make_unique_name(TAR_TEMP_PREFIX);
        if (renameat(parent_fd, name, parent_fd, temp_name) == 0 &&
            !dispose_of_displaced_file(context->target, change, parent_fd, temp_name))
            (void)renameat2(parent_fd, temp_name, parent_fd, name, RENAME_NOREPLACE);
    } else if (parent_fd >= 0 && change->local.st_mode) {
        unlinkat(parent_fd, name, S_ISDIR(change->local.st_mode) ? AT_REMOVEDIR : 0);
    }
    resolver_clear(&context->resolver);
}

/* Whether the local entry keeps its name, although an entry that is not a directory has arrived. */
static bool should_keep_local_entry(const SyncTarget *target, const IncomingChange *change)
{
    if (!change->is_unsent)
        return false;
    if (target->side == SIDE_SANDBOX || S_ISDIR(change->local.st_mode))
        return true;
    return change_set_is_newer_than_copy(target->local_changes, change->path,
                                         change->entry->modified);
}

static bool fiber_fn extract_entry(ApplyContext *context, const TarEntry *entry, const char *path,
                                   uint64_t replaced_bytes, ExtractOutcome *outcome)
{
    const SyncTarget *target = context->target;
    bool is_host = target->side == SIDE_HOST;
    uint64_t total_bytes = change_set_get_total_bytes(target->local_changes);
    if (is_host && entry->size > replaced_bytes &&
        total_bytes + (entry->size - replaced_bytes) > target->max_bytes)
        return tar_fail_with_message(
            context->tar,
            xformat("%s would exceed the directory's size limit of %ju MiB; remove some files",
                    path, (uintmax_t)target->max_bytes >> 20));
    return tar_extract_and_keep(context->tar, entry, &context->resolver, path,
                                EXTRACT_SKIP_IDENTICAL | EXTRACT_ATOMIC |
                                    (is_host ? EXTRACT_SAFE_MODES : EXTRACT_LINKS),
                                outcome);
}

/* Keeps `path`, and optionally its ancestors, from being sent back as local changes. */
static void suppress_echo(const SyncTarget *target, const char *path, bool includes_ancestors)
{
    auto_free char *prefix = xformat("%s", path);
    for (char *end = strchr(prefix, '\0'); end;
         end = includes_ancestors ? strrchr(prefix, '/') : nullptr) {
        *end = '\0';
        change_set_ignore_change(target->local_changes, prefix, target->side == SIDE_SANDBOX);
    }
}

/* Makes the local entry replace the sender's in the next archive. */
static void resend_local_entry(const SyncTarget *target, const char *path)
{
    change_set_add_if_different(target->local_changes, path, &(struct stat){});
}

static bool apply_deletion(ApplyContext *context, const IncomingChange *change)
{
    const SyncTarget *target = context->target;
    mode_t mode = change->local.st_mode;
    if (mode && apply_case_rename(context, change->path))
        return true;
    if (change->is_unsent) {
        resend_local_entry(target, change->path);
        return true;
    }
    /* The host accepts no symbolic link, so it would lose one that the sandbox has renamed. */
    if (mode && target->side == SIDE_HOST && !S_ISREG(mode) && !S_ISDIR(mode))
        return true;
    if (context->failed_paths.length)
        return false;
    remove_entry(context, change);
    suppress_echo(target, change->path, false);
    if (!S_ISDIR(mode)) /* a concurrent writer may have created the file again */
        change_set_add_if_different(target->local_changes, change->path, nullptr);
    return true;
}

/* Saves the received entry beside the local one, unless their content is equal. */
static bool fiber_fn apply_as_conflict_copy(ApplyContext *context, const IncomingChange *change)
{
    if (!S_ISREG(change->entry->mode))
        return true;
    auto_free char *conflict_path = conflict_make_path(change->path);
    if (!extract_entry(context, change->entry, conflict_path, 0, nullptr))
        return false;
    const char *name;
    int parent_fd = resolver_open_parent(&context->resolver, change->path, false, &name);
    if (file_has_same_content(parent_fd, name, basename(conflict_path))) {
        unlinkat(parent_fd, basename(conflict_path), 0);
        return true;
    }
    resend_local_entry(context->target, change->path);
    report_conflict(context->target, conflict_path);
    return true;
}

static bool fiber_fn apply_write(ApplyContext *context, const IncomingChange *change,
                                 bool has_parent)
{
    const SyncTarget *target = context->target;
    const TarEntry *entry = change->entry;
    if (!S_ISDIR(entry->mode) && should_keep_local_entry(target, change))
        return apply_as_conflict_copy(context, change);
    if (S_ISDIR(entry->mode) && change->local.st_mode && !S_ISDIR(change->local.st_mode))
        remove_entry(context, change);

    ExtractOutcome outcome = {};
    if (!extract_entry(context, entry, change->path, (uint64_t)change->local.st_size, &outcome))
        return false;
    auto_free char *replaced_name = outcome.replaced_name;
    if (replaced_name) {
        const char *name;
        int parent_fd = resolver_open_parent(&context->resolver, change->path, false, &name);
        if (!dispose_of_displaced_file(target, change, parent_fd, replaced_name))
            return tar_fail(context->tar, "keep the previous version of", change->path);
    }
    if (!change->local.st_mode && conflict_is_copy(change->path))
        report_conflict(target, change->path);

    bool is_skipped = !S_ISDIR(entry->mode) && !S_ISLNK(entry->mode) && !S_ISREG(entry->mode);
    if (change->is_unsent && (is_skipped || (S_ISLNK(entry->mode) && target->side == SIDE_HOST)))
        return true;
    suppress_echo(target, change->path, !has_parent);
    /* That has also discarded any write since the file got its name. */
    if (S_ISREG(outcome.info.st_mode))
        change_set_add_if_different(target->local_changes, change->path, &outcome.info);
    return true;
}

/* Returns false if the sender must send the change again. */
static bool fiber_fn apply_change(ApplyContext *context, const TarEntry *entry, ChangeKind kind,
                                  const char *path)
{
    const SyncTarget *target = context->target;
    IncomingChange change = {.entry = entry, .path = path};
    const char *name;
    int parent_fd = resolver_open_parent(&context->resolver, path, false, &name);
    if (parent_fd >= 0 && fstatat(parent_fd, name, &change.local, AT_SYMLINK_NOFOLLOW) == 0) {
        if (kind == CHANGE_CREATED && target->side == SIDE_HOST &&
            !change_set_contains(target->local_changes, path))
            record_case_collision(context, path);
        /* If both sides kept an open file, each archive would create another conflict copy. */
        change.is_unsent =
            change_set_has_unsent_change(target->local_changes, path, &change.local) ||
            (target->side == SIDE_SANDBOX && S_ISREG(change.local.st_mode) &&
             is_being_written(target, parent_fd, name));
    }
    return kind == CHANGE_DELETED ? apply_deletion(context, &change)
                                  : apply_write(context, &change, parent_fd >= 0);
}

TarBuffer fiber_fn sync_apply_changes(const SyncTarget *target, Tar *tar)
{
    auto_close int root_fd = change_set_open_directory(target->local_changes);
    ApplyContext context = {
        .target = target,
        .tar = tar,
        .resolver = {.root_fd = root_fd, .inherits_owner = target->side == SIDE_HOST},
    };
    TarEntry entry;
    for (bool is_first = true; tar_read_header(tar, &entry); is_first = false) {
        if (is_first)
            change_set_refresh(target->local_changes);
        ChangeKind kind;
        const char *path = change_parse(&entry, &kind);
        if (!path) {
            errno = EINVAL;
            tar_fail(tar, "apply", entry.name);
            break;
        }
        if (!apply_change(&context, &entry, kind, path)) {
            tar_continue_after_error(tar);
            tar_buffer_append(&context.failed_paths, path, strlen(path) + 1);
        }
    }
    resolver_clear(&context.resolver);
    tdestroy(context.case_collisions, free);
    if (!tar_is_at_end(tar))
        context.failed_paths.length = 0;
    return context.failed_paths;
}
