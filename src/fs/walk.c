#include "fs/walk.h"

#include "fs/alloc.h"

#include <fcntl.h>
#include <stddef.h>
#include <string.h>

DIR *directory_open(int parent_fd, const char *name)
{
    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *directory = fd < 0 ? nullptr : fdopendir(fd);
    if (!directory)
        close_fd(&fd);
    return directory;
}

const struct dirent *directory_read(DIR *directory)
{
    for (const struct dirent *entry; directory && (entry = readdir(directory));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry;
    }
    return nullptr;
}

int directory_get_fd(DIR *directory)
{
    int fd = dirfd(directory);
    if (fd < 0)
        unreachable();
    return fd;
}

void directory_close(DIR **directory)
{
    int saved_errno = errno;
    if (*directory)
        closedir(*directory);
    errno = saved_errno;
}

static bool walk_entry(int parent_fd, const char *name, const char *path, WalkVisit *visit,
                       void *context)
{
    struct stat info;
    if (fstatat(parent_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return true;
    if (!visit(context, path, &info))
        return false;
    auto_closedir DIR *directory =
        S_ISDIR(info.st_mode) ? directory_open(parent_fd, name) : nullptr;
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        auto_free char *child_path = path_join(path, entry->d_name);
        if (!walk_entry(directory_get_fd(directory), entry->d_name, child_path, visit, context))
            return false;
    }
    return true;
}

void walk_tree(const char *path, WalkVisit *visit, void *context)
{
    walk_entry(AT_FDCWD, path, path, visit, context);
}

bool remove_tree(int parent_fd, const char *name)
{
    if (unlinkat(parent_fd, name, 0) == 0 || errno == ENOENT)
        return true;
    auto_closedir DIR *directory = errno == EISDIR ? directory_open(parent_fd, name) : nullptr;
    if (!directory)
        return false;
    for (const struct dirent *entry; (entry = directory_read(directory));)
        remove_tree(directory_get_fd(directory), entry->d_name);
    return unlinkat(parent_fd, name, AT_REMOVEDIR) == 0;
}
