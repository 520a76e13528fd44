#include "fs/alloc.h"
#include "fs/clock.h"
#include "fs/tar_private.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/sendfile.h>

/* Added to each entry's size, so that `max_bytes` also bounds the number of entries. */
constexpr uint64_t ENTRY_OVERHEAD_BYTES = 512;

/* Counted for each parent directory that is created implicitly. */
constexpr uint64_t IMPLICIT_DIRECTORY_BYTES = 4096;

/* libarchive buffers a complete header, and a sparse file's map has no size limit. */
constexpr size_t MAX_HEADER_BYTES = 1 << 20;

static la_ssize_t fiber_fn read_block(struct archive *archive, void *data, const void **bytes)
{
    Tar *tar = data;
    if (tar->is_in_header && tar->header_bytes > MAX_HEADER_BYTES) {
        archive_set_error(archive, EFBIG, "an entry's header exceeds the limit of 1 MiB");
        return -1;
    }
    ssize_t length = tar->source(tar->context, bytes);
    tar->header_bytes += length > 0 ? (size_t)length : 0;
    return length;
}

static Tar *fiber_fn open_reader(struct archive *archive, TarSource *source, void *context,
                                 uint64_t max_bytes)
{
    Tar *tar = xalloc(sizeof *tar);
    *tar = (Tar){
        .archive = archive,
        .source = source,
        .context = context,
        .max_bytes = max_bytes,
        .chunk = xrealloc(nullptr, TAR_CHUNK_BYTES),
    };
    archive_read_support_format_tar(archive);
    archive_read_support_format_empty(archive);
    tar_check_status(tar, archive_read_open(archive, tar, nullptr, read_block, nullptr));
    return tar;
}

Tar *fiber_fn tar_reader_new(TarSource *source, void *context, uint64_t max_bytes)
{
    return open_reader(archive_read_new(), source, context, max_bytes);
}

Tar *fiber_fn tar_reader_new_gzip(TarSource *source, void *context, uint64_t max_bytes)
{
    struct archive *archive = archive_read_new();
    archive_read_support_filter_gzip(archive);
    return open_reader(archive, source, context, max_bytes);
}

/* `tar c .` prefixes every name with "./". A null `name` becomes "". */
static const char *strip_dot_prefix(const char *name)
{
    while (name && strncmp(name, "./", 2) == 0)
        name += 2;
    return name ?: "";
}

/* Counts `bytes` against `tar->max_bytes`. Exceeding it is fatal for the stream. */
static bool reserve_bytes(Tar *tar, uint64_t bytes, const char *path)
{
    if (bytes > tar->max_bytes - tar->content_bytes) {
        tar->has_stream_error = true;
        errno = EFBIG;
        return tar_fail(tar, "extract", path);
    }
    tar->content_bytes += bytes;
    return true;
}

static struct archive_entry *fiber_fn read_raw_header(Tar *tar)
{
    if (tar->has_stream_error || (tar->error && !tar->continues_after_error))
        return nullptr;
    if (tar->is_in_entry && !tar_check_status(tar, archive_read_data_skip(tar->archive)))
        return nullptr;
    struct archive_entry *header;
    tar->header_bytes = 0;
    tar->is_in_header = true;
    int status = archive_read_next_header(tar->archive, &header);
    tar->is_in_header = false;
    tar->is_at_end = status == ARCHIVE_EOF;
    tar->is_in_entry = !tar->is_at_end && tar_check_status(tar, status);
    return tar->is_in_entry ? header : nullptr;
}

bool fiber_fn tar_read_header(Tar *tar, TarEntry *entry)
{
    struct archive_entry *header = read_raw_header(tar);
    if (!header)
        return false;

    const char *raw_name = strip_dot_prefix(archive_entry_pathname(header));
    size_t length = strlen(raw_name);
    if (length > PATH_MAX) {
        auto_free char *truncated_name = xformat("%.200s...", raw_name);
        errno = ENAMETOOLONG;
        tar_fail(tar, "extract", truncated_name);
        return false;
    }
    if (length && raw_name[length - 1] == '/')
        length--;
    auto_free char *name = xformat("%.*s", (int)length, raw_name);
    archive_entry_copy_pathname(header, name);
    *entry = (TarEntry){
        .name = archive_entry_pathname(header),
        .mode = archive_entry_mode(header),
        .size = (uint64_t)archive_entry_size(header),
        .modified = {.tv_sec = archive_entry_mtime(header),
                     .tv_nsec = archive_entry_mtime_nsec(header)},
        .owner = (uid_t)archive_entry_uid(header),
        .group = (gid_t)archive_entry_gid(header),
        .symlink_target = archive_entry_symlink(header),
        .hardlink_target = archive_entry_hardlink(header),
    };
    tar->unread_bytes = entry->size;
    if (!reserve_bytes(tar, ENTRY_OVERHEAD_BYTES, name))
        return false;
    return reserve_bytes(tar, entry->size, name);
}

ssize_t fiber_fn tar_read(Tar *tar, void *buffer, size_t size)
{
    size = MIN(size, tar->unread_bytes);
    la_ssize_t count = archive_read_data(tar->archive, buffer, size);
    if (!tar_check_status(tar, count < 0 ? ARCHIVE_FATAL : count))
        return -1;
    /* libarchive fills the holes of a sparse file, except a trailing one. */
    memset((char *)buffer + count, 0, size - (size_t)count);
    tar->unread_bytes -= size;
    return (ssize_t)size;
}

bool tar_is_at_end(const Tar *tar)
{
    return tar->is_at_end;
}

void tar_continue_after_error(Tar *tar)
{
    tar->continues_after_error = true;
}

/* The part of an entry's content that was consumed by a comparison with the existing file. */
typedef struct {
    int existing_fd;
    off_t identical_bytes;
    ssize_t chunk_bytes; /* the bytes after those, which are in `tar->chunk`; -1 on error */
} ComparedPrefix;

static bool fiber_fn is_content_identical(Tar *tar, ComparedPrefix *prefix)
{
    auto_free char *existing = xrealloc(nullptr, TAR_CHUNK_BYTES);
    while ((prefix->chunk_bytes = tar_read(tar, tar->chunk, TAR_CHUNK_BYTES)) > 0) {
        size_t size = (size_t)prefix->chunk_bytes;
        if (read(prefix->existing_fd, existing, size) != prefix->chunk_bytes)
            return false;
        if (memcmp(existing, tar->chunk, size) != 0)
            return false;
        prefix->identical_bytes += prefix->chunk_bytes;
    }
    return prefix->chunk_bytes == 0;
}

/* `prefix` is null if none of the content has been read. */
static bool fiber_fn write_content(Tar *tar, const TarEntry *entry, int fd,
                                   const ComparedPrefix *prefix)
{
    for (off_t offset = 0; prefix && offset < prefix->identical_bytes;) {
        errno = EIO;
        size_t remaining_bytes = (size_t)(prefix->identical_bytes - offset);
        if (sendfile(fd, prefix->existing_fd, &offset, remaining_bytes) <= 0)
            return tar_fail(tar, "write", entry->name);
    }
    ssize_t count = prefix ? prefix->chunk_bytes : tar_read(tar, tar->chunk, TAR_CHUNK_BYTES);
    for (; count > 0; count = tar_read(tar, tar->chunk, TAR_CHUNK_BYTES)) {
        for (ssize_t offset = 0, written; offset < count; offset += written) {
            written = write(fd, tar->chunk + offset, (size_t)(count - offset));
            if (written < 0)
                return tar_fail(tar, "write", entry->name);
        }
    }
    futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, entry->modified});
    return count == 0;
}

/* Creates a file or symbolic link. Returns false with errno set: EEXIST if `name` exists. */
static bool fiber_fn create_entry(Tar *tar, const TarEntry *entry, int parent_fd, const char *name,
                                  mode_t mode, const ComparedPrefix *prefix)
{
    if (S_ISLNK(entry->mode))
        return symlinkat(entry->symlink_target, parent_fd, name) == 0;

    auto_close int fd = openat(parent_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return false;
    if (write_content(tar, entry, fd, prefix))
        return true;
    unlinkat(parent_fd, name, 0);
    errno = EIO;
    return false;
}

/* For a file system without RENAME_EXCHANGE. A hard link avoids a moment with no file at `name`. */
static bool rename_over_and_keep(int parent_fd, const char *temp_name, const char *name,
                                 const char *kept_name)
{
    if (linkat(parent_fd, name, parent_fd, kept_name, 0) != 0 &&
        renameat(parent_fd, name, parent_fd, kept_name) != 0)
        return false;
    if (renameat(parent_fd, temp_name, parent_fd, name) == 0)
        return true;
    int saved_errno = errno;
    if (renameat(parent_fd, kept_name, parent_fd, name) == 0)
        unlinkat(parent_fd, kept_name, 0); /* rename() keeps both names if they share an inode */
    errno = saved_errno;
    return false;
}

/* Renames `temp_name` to `name`. `outcome` may be null. Sets errno on failure. */
static bool install_entry(int parent_fd, const char *temp_name, const char *name,
                          ExtractOutcome *outcome)
{
    if (!outcome)
        return renameat(parent_fd, temp_name, parent_fd, name) == 0;
    if (fstatat(parent_fd, temp_name, &outcome->info, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (renameat2(parent_fd, temp_name, parent_fd, name, RENAME_NOREPLACE) == 0)
        return true;
    struct stat old;
    if (fstatat(parent_fd, name, &old, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(old.st_mode))
        return renameat(parent_fd, temp_name, parent_fd, name) == 0;
    if (renameat2(parent_fd, temp_name, parent_fd, name, RENAME_EXCHANGE) == 0) {
        outcome->replaced_name = xformat("%s", temp_name);
        return true;
    }
    if (errno == ENOENT) /* `name` was deleted after the check above */
        return renameat(parent_fd, temp_name, parent_fd, name) == 0;
    auto_free char *kept_name = make_unique_name(TAR_TEMP_PREFIX);
    if (!rename_over_and_keep(parent_fd, temp_name, name, kept_name))
        return false;
    outcome->replaced_name = xformat("%s", kept_name);
    return true;
}

/* Creates the entry under a temporary name and renames it to `name`. Sets errno on failure. */
static bool fiber_fn replace_entry(Tar *tar, const TarEntry *entry, const PathResolver *resolver,
                                   int parent_fd, const char *name, mode_t mode, int flags,
                                   ExtractOutcome *outcome)
{
    struct stat old = {};
    if (fstatat(parent_fd, name, &old, AT_SYMLINK_NOFOLLOW) != 0 && errno != ENOENT)
        return false;
    bool both_are_files = S_ISREG(entry->mode) && S_ISREG(old.st_mode);
    bool keeps_attributes = flags & EXTRACT_SAFE_MODES && both_are_files;
    bool should_compare = flags & EXTRACT_SKIP_IDENTICAL && both_are_files &&
                          (uint64_t)old.st_size == entry->size &&
                          timespec_to_ns(old.st_mtim) == timespec_to_ns(entry->modified);
    auto_close int old_fd =
        should_compare ? openat(parent_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                       : -1;
    ComparedPrefix prefix = {.existing_fd = old_fd};
    if (old_fd >= 0 && is_content_identical(tar, &prefix)) {
        if (outcome)
            outcome->info = old;
        /* The entry may have been sent for a mode change or redundantly, so only add bits. */
        mode_t added_bits = keeps_attributes ? 0 : mode & 0755 & ~old.st_mode;
        return !added_bits || fchmod(old_fd, (old.st_mode & 0777) | added_bits) == 0;
    }

    auto_free char *temp_name = make_unique_name(TAR_TEMP_PREFIX);
    if (!create_entry(tar, entry, parent_fd, temp_name, keeps_attributes ? 0600 : mode,
                      old_fd < 0 ? nullptr : &prefix))
        return false;

    if (!keeps_attributes ||
        fchownat(parent_fd, temp_name, old.st_uid, old.st_gid, AT_SYMLINK_NOFOLLOW) != 0)
        resolver_inherit_owner(resolver, parent_fd, temp_name);
    if (S_ISDIR(old.st_mode))
        unlinkat(parent_fd, name, AT_REMOVEDIR);
    bool has_mode = !keeps_attributes ||
                    fchmodat(parent_fd, temp_name, old.st_mode & 0777, AT_SYMLINK_NOFOLLOW) == 0;
    if (has_mode && install_entry(parent_fd, temp_name, name, outcome))
        return true;
    int saved_errno = errno;
    unlinkat(parent_fd, temp_name, 0);
    errno = saved_errno;
    return false;
}

/* Like resolver_open_parent(), but counts the directories that it creates against the limit. */
static int create_parent(Tar *tar, PathResolver *resolver, const char *path, const char **name)
{
    unsigned long previous_count = resolver->created_directory_count;
    int fd = resolver_open_parent(resolver, path, true, name);
    unsigned long created_count = resolver->created_directory_count - previous_count;
    return reserve_bytes(tar, created_count * IMPLICIT_DIRECTORY_BYTES, path) ? fd : -1;
}

bool fiber_fn tar_extract(Tar *tar, const TarEntry *entry, PathResolver *resolver, const char *path,
                          int flags)
{
    return tar_extract_and_keep(tar, entry, resolver, path, flags, nullptr);
}

bool fiber_fn tar_extract_and_keep(Tar *tar, const TarEntry *entry, PathResolver *resolver,
                                   const char *path, int flags, ExtractOutcome *outcome)
{
    bool is_directory = S_ISDIR(entry->mode);
    bool is_link = S_ISLNK(entry->mode) && entry->symlink_target && flags & EXTRACT_LINKS;
    if (!is_directory && !S_ISREG(entry->mode) && !is_link)
        return true;
    const char *name;
    int parent_fd = create_parent(tar, resolver, path, &name);
    if (parent_fd < 0)
        return tar_fail(tar, "write", path);

    mode_t mode = entry->mode & (flags & EXTRACT_SAFE_MODES ? 0755 : 0777);
    mode |= is_directory ? 0700 : 0400;
    bool is_atomic = S_ISREG(entry->mode) && flags & EXTRACT_ATOMIC;
    if (!is_atomic) {
        if (is_directory ? mkdirat(parent_fd, name, mode) == 0
                         : create_entry(tar, entry, parent_fd, name, mode, nullptr)) {
            resolver_inherit_owner(resolver, parent_fd, name);
            return true;
        }
        if (errno != EEXIST)
            return tar_fail(tar, "write", path);
    }
    if (!is_directory &&
        !replace_entry(tar, entry, resolver, parent_fd, name, mode, flags, outcome))
        return tar_fail(tar, is_atomic ? "write" : "replace", path);
    return true;
}

/* Returns false with errno set. `target_resolver` is separate, so both parents stay open. */
static bool create_hard_link(Tar *tar, const TarEntry *entry, PathResolver *resolver,
                             PathResolver *target_resolver)
{
    const char *target_name, *name;
    int target_fd = resolver_open_parent(target_resolver, strip_dot_prefix(entry->hardlink_target),
                                         false, &target_name);
    if (target_fd < 0)
        return false;
    int parent_fd = create_parent(tar, resolver, entry->name, &name);
    if (parent_fd < 0)
        return false;
    auto_free char *temp_name = make_unique_name(TAR_TEMP_PREFIX);
    if (linkat(target_fd, target_name, parent_fd, temp_name, 0) != 0)
        return false;
    bool is_renamed = renameat(parent_fd, temp_name, parent_fd, name) == 0;
    int saved_errno = errno;
    unlinkat(parent_fd, temp_name, 0); /* rename() keeps both names if they share an inode */
    errno = saved_errno;
    return is_renamed;
}

bool fiber_fn tar_extract_all(Tar *tar, int directory_fd, int flags)
{
    PathResolver resolver = {.root_fd = directory_fd};
    for (TarEntry entry; tar_read_header(tar, &entry);) {
        if (entry.hardlink_target) {
            PathResolver target_resolver = {.root_fd = directory_fd};
            if (!create_hard_link(tar, &entry, &resolver, &target_resolver))
                tar_fail(tar, "link", entry.name);
            resolver_clear(&target_resolver);
        } else if (*entry.name) {
            tar_extract(tar, &entry, &resolver, entry.name, flags);
        }
    }
    resolver_clear(&resolver);
    return !tar->error;
}
