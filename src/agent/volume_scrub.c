/*
 * Modifications are detected by ctime, which no process in a container can set. Moving a directory
 * updates its ctime and its new parent's, but not its descendants'. If both of those ctimes are
 * recent, any descendant may therefore be at the wrong path.
 */
#include "agent/volume_scrub.h"

#include "fs/clock.h"
#include "fs/walk.h"
#include "wire/files_path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

constexpr unsigned MAX_DEPTH = PATH_MAX / 2;

static void remove_xattrs(int fd)
{
    static char names[XATTR_LIST_MAX];
    ssize_t length = flistxattr(fd, names, sizeof names);
    for (const char *name = names; name < names + length; name += strlen(name) + 1)
        fremovexattr(fd, name);
}

static bool remove_modified_entries(int parent_fd, bool is_parent_modified, const char *name,
                                    int64_t since_ns, unsigned depth)
{
    struct stat info;
    errno = ENAMETOOLONG;
    if (depth > MAX_DEPTH || fstatat(parent_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    bool is_modified = timespec_to_ns(info.st_ctim) >= since_ns;
    if (S_ISREG(info.st_mode) && !is_modified)
        return true;
    if (!S_ISDIR(info.st_mode))
        return unlinkat(parent_fd, name, 0) == 0;

    if (is_modified && fchmodat(parent_fd, name, 0755, 0) != 0)
        return false;
    auto_closedir DIR *directory = directory_open(parent_fd, name);
    if (!directory)
        return false;
    if (is_modified)
        remove_xattrs(directory_get_fd(directory));
    if (is_modified && is_parent_modified)
        since_ns = INT64_MIN;
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        if (!remove_modified_entries(directory_get_fd(directory), is_modified, entry->d_name,
                                     since_ns, depth + 1))
            return false;
    }
    if (is_modified && depth > 0)
        unlinkat(parent_fd, name, AT_REMOVEDIR); /* succeeds only if the directory is empty */
    return true;
}

bool volume_scrub(int64_t since_ns)
{
    return remove_modified_entries(AT_FDCWD, false, FILES_TARGET_DIR, since_ns, 0);
}
