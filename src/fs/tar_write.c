#include "fs/alloc.h"
#include "fs/tar_private.h"
#include "fs/walk.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>

static la_ssize_t fiber_fn write_block(struct archive *, void *data, const void *bytes,
                                       size_t length)
{
    const Tar *tar = data;
    return tar->sink && tar->sink(tar->context, bytes, length) ? (la_ssize_t)length : -1;
}

Tar *tar_writer_new(TarSink *sink, void *context)
{
    Tar *tar = xalloc(sizeof *tar);
    *tar = (Tar){
        .archive = archive_write_new(),
        .entry = archive_entry_new(),
        .sink = sink,
        .context = context,
        .chunk = xrealloc(nullptr, TAR_CHUNK_BYTES),
    };
    archive_write_set_format_pax(tar->archive);
    archive_write_set_format_option(tar->archive, "pax", "hdrcharset", "BINARY");
    archive_write_set_bytes_per_block(tar->archive, TAR_CHUNK_BYTES / 2);
    archive_write_set_bytes_in_last_block(tar->archive, 1);
    archive_write_open(tar->archive, tar, nullptr, write_block, nullptr);
    return tar;
}

bool fiber_fn tar_add(Tar *tar, const TarEntry *entry, const void *content)
{
    struct archive_entry *header = archive_entry_clear(tar->entry);
    archive_entry_copy_pathname(header, entry->name);
    archive_entry_set_mode(header, entry->mode);
    archive_entry_set_size(header, (la_int64_t)entry->size);
    archive_entry_set_mtime(header, entry->modified.tv_sec, entry->modified.tv_nsec);
    archive_entry_set_uid(header, entry->owner);
    archive_entry_set_gid(header, entry->group);
    if (entry->symlink_target)
        archive_entry_copy_symlink(header, entry->symlink_target);
    tar->content_bytes += entry->size;
    if (!tar_check_status(tar, archive_write_header(tar->archive, header)))
        return false;
    if (!content)
        return true;
    return tar_check_status(tar, archive_write_data(tar->archive, content, entry->size));
}

/* If the file shrinks during the read, libarchive pads it. If it grows, it is truncated. */
static bool fiber_fn add_file(Tar *tar, const TarEntry *entry, int fd)
{
    if (!tar_add(tar, entry, nullptr))
        return false;
    for (uint64_t remaining_bytes = entry->size; remaining_bytes > 0;) {
        ssize_t count = read(fd, tar->chunk, MIN(remaining_bytes, TAR_CHUNK_BYTES));
        if (count < 0)
            return tar_fail(tar, "read", entry->name);
        if (count == 0)
            break;
        if (!tar_check_status(tar, archive_write_data(tar->archive, tar->chunk, (size_t)count)))
            return false;
        remaining_bytes -= (uint64_t)count;
    }
    return true;
}

bool fiber_fn tar_add_path(Tar *tar, int directory_fd, const char *path, const char *name,
                           bool is_strict)
{
    struct stat info;
    if (fstatat(directory_fd, path, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return is_strict ? tar_fail(tar, "read", name) : true;
    TarEntry entry = {
        .name = name, .mode = info.st_mode, .modified = info.st_mtim, .group = info.st_gid};

    if (S_ISREG(info.st_mode)) {
        auto_close int fd =
            openat(directory_fd, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (fd >= 0) {
            entry.size = (uint64_t)info.st_size;
            return add_file(tar, &entry, fd);
        }
        if (is_strict)
            return tar_fail(tar, "read", name);
    }
    if (S_ISLNK(info.st_mode)) {
        memset(tar->chunk, 0, PATH_MAX + 1);
        if (readlinkat(directory_fd, path, tar->chunk, PATH_MAX) < 0)
            tar->chunk[0] = '\0';
        entry.symlink_target = tar->chunk;
    } else if (!S_ISDIR(info.st_mode)) {
        entry.mode = S_IFIFO;
    }
    return tar_add(tar, &entry, nullptr);
}

bool fiber_fn tar_add_tree(Tar *tar, int directory_fd, const char *path, const char *name,
                           TarSkipFunc *skip, void *context)
{
    path = path_follow_trusted_link(directory_fd, path);
    if (*name && !tar_add_path(tar, directory_fd, path, name, true))
        return false;
    if (*name && archive_entry_filetype(tar->entry) != AE_IFDIR)
        return true;

    /* A root without an entry of its own may be a symbolic link to the directory. */
    auto_free char *root_path = *name ? nullptr : path_join(path, "");
    auto_closedir DIR *directory = directory_open(directory_fd, root_path ?: path);
    if (!directory)
        return tar_fail(tar, "list", *name ? name : path);
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        auto_free char *child_name = path_join(name, entry->d_name);
        if (skip && skip(context, child_name))
            continue;
        if (!tar_add_tree(tar, directory_get_fd(directory), entry->d_name, child_name, skip,
                          context))
            return false;
    }
    return true;
}

bool fiber_fn tar_finish(Tar *tar)
{
    if (tar->error)
        return false;
    return tar_check_status(tar, archive_write_close(tar->archive));
}
