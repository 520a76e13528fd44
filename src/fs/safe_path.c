#include "fs/safe_path.h"

#include "fs/alloc.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

bool path_is_safe_relative(const char *path)
{
    for (;;) {
        size_t length = strcspn(path, "/");
        if (length <= 2 && strncmp(path, "..", length) == 0)
            return false;
        if (!path[length])
            return true;
        path += length + 1;
    }
}

static const char *trusted_link_path, *trusted_link_target;

void path_set_trusted_link(const char *link_path, const char *target)
{
    trusted_link_path = link_path;
    trusted_link_target = target;
}

static bool matches_trusted_link(int directory_fd, const char *path)
{
    char target[NAME_MAX + 1] = {};
    if (readlinkat(directory_fd, path, target, NAME_MAX) < 0 ||
        strcmp(target, trusted_link_target) != 0)
        return false;
    struct stat actual, expected;
    if (fstatat(directory_fd, path, &actual, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (lstat(trusted_link_path, &expected) != 0)
        return false;
    return actual.st_dev == expected.st_dev && actual.st_ino == expected.st_ino;
}

bool path_is_trusted_link(int directory_fd, const char *path)
{
    if (!trusted_link_path || strcmp(basename(path), basename(trusted_link_path)) != 0)
        return false;
    int saved_errno = errno;
    bool matches = matches_trusted_link(directory_fd, path);
    errno = saved_errno;
    return matches;
}

const char *path_follow_trusted_link(int directory_fd, const char *path)
{
    return path_is_trusted_link(directory_fd, path) ? trusted_link_target : path;
}

void resolver_inherit_owner(const PathResolver *resolver, int parent_fd, const char *name)
{
    struct stat root;
    if (!resolver->inherits_owner || fstat(resolver->root_fd, &root) != 0)
        return;
    if (fchownat(parent_fd, name, root.st_uid, root.st_gid, AT_SYMLINK_NOFOLLOW) != 0)
        errno = 0; /* only root may chown; other users keep the entry */
}

int resolver_open_directory(PathResolver *resolver, int parent_fd, const char *name, bool create)
{
    constexpr int FLAGS = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(parent_fd, path_follow_trusted_link(parent_fd, name), FLAGS);
    if (fd >= 0 || errno != ENOENT || !create)
        return fd;
    if (mkdirat(parent_fd, name, 0755) == 0) {
        resolver->created_directory_count++;
        resolver_inherit_owner(resolver, parent_fd, name);
    } else if (errno != EEXIST) {
        return -1;
    }
    return openat(parent_fd, name, FLAGS);
}

int resolver_open_parent(PathResolver *resolver, const char *path, bool create, const char **name)
{
    if (!path_is_safe_relative(path)) {
        errno = EINVAL;
        return -1;
    }
    const char *slash = strrchr(path, '/');
    *name = slash ? slash + 1 : path;
    if (!slash)
        return resolver->root_fd;

    int length = (int)(slash - path);
    if (resolver->cached_path && strncmp(resolver->cached_path, path, (size_t)length) == 0 &&
        !resolver->cached_path[length])
        return resolver->cached_fd;

    resolver_clear(resolver);
    auto_free char *components = xformat("%.*s", length, path);
    int fd = resolver->root_fd;
    for (char *rest = components; rest && fd >= 0;) {
        auto_close int previous_fd = fd == resolver->root_fd ? -1 : fd;
        fd = resolver_open_directory(resolver, fd, strsep(&rest, "/"), create);
    }
    if (fd >= 0) {
        resolver->cached_path = xformat("%.*s", length, path);
        resolver->cached_fd = fd;
    }
    return fd;
}

bool resolver_stat(PathResolver *resolver, const char *path, struct stat *info)
{
    const char *name;
    int parent_fd = resolver_open_parent(resolver, path, false, &name);
    return parent_fd >= 0 && fstatat(parent_fd, name, info, AT_SYMLINK_NOFOLLOW) == 0;
}

void resolver_clear(PathResolver *resolver)
{
    if (resolver->cached_path)
        close_fd(&resolver->cached_fd);
    free(resolver->cached_path);
    resolver->cached_path = nullptr;
}
