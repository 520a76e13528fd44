#include "agent/files_link.h"

#include "fs/alloc.h"
#include "fs/tar.h"
#include "fs/walk.h"
#include "wire/files_path.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/sendfile.h>

bool files_link_is_supported(void)
{
    return access(FILES_PARENT_DIR, F_OK) == 0;
}

const char *files_link_get_target(void)
{
    return files_link_is_supported() ? FILES_TARGET_DIR : WORKSPACE_FILES_DIR;
}

/* Copies the file or symbolic link `name` to the new entry `copy_name`. Sets errno on failure. */
static bool copy_entry(int source_fd, const char *name, const struct stat *info, int target_fd,
                       const char *copy_name)
{
    if (S_ISLNK(info->st_mode)) {
        auto_free char *link_target = xalloc(PATH_MAX + 1);
        if (readlinkat(source_fd, name, link_target, PATH_MAX) < 0)
            return false;
        return symlinkat(link_target, target_fd, copy_name) == 0;
    }
    auto_close int input_fd = openat(source_fd, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (input_fd < 0)
        return false;
    auto_close int output_fd =
        openat(target_fd, copy_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, info->st_mode & 0777);
    if (output_fd < 0)
        return false;
    ssize_t count;
    while ((count = sendfile(output_fd, input_fd, nullptr, INT_MAX)) > 0)
        continue;
    return count == 0;
}

static bool move_entries(int source_parent_fd, const char *source_name, int target_fd);

/* Like `mv`, but merges directories. Sets errno on failure. */
static bool move_entry(int source_fd, const char *name, int target_fd)
{
    if (renameat(source_fd, name, target_fd, name) == 0)
        return true;
    struct stat info;
    if (fstatat(source_fd, name, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    if (S_ISDIR(info.st_mode)) {
        mkdirat(target_fd, name, (info.st_mode & 0777) | S_IRWXU);
        auto_close int fd = openat(target_fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (fd < 0)
            return false;
        return move_entries(source_fd, name, fd);
    }
    auto_free char *temp_name = make_unique_name(TAR_TEMP_PREFIX);
    if (copy_entry(source_fd, name, &info, target_fd, temp_name) &&
        renameat(target_fd, temp_name, target_fd, name) == 0)
        return unlinkat(source_fd, name, 0) == 0;
    int saved_errno = errno;
    unlinkat(target_fd, temp_name, 0);
    errno = saved_errno;
    return false;
}

/* Moves each entry that can move, then removes `source_name`. errno is that of the first failure.
 */
static bool move_entries(int source_parent_fd, const char *source_name, int target_fd)
{
    auto_closedir DIR *directory = directory_open(source_parent_fd, source_name);
    if (!directory)
        return false;
    int first_errno = 0;
    for (const struct dirent *entry; (entry = directory_read(directory));) {
        if (!move_entry(directory_get_fd(directory), entry->d_name, target_fd) && !first_errno)
            first_errno = errno;
    }
    errno = first_errno;
    return !first_errno && unlinkat(source_parent_fd, source_name, AT_REMOVEDIR) == 0;
}

bool files_link_restore(void)
{
    if (path_is_trusted_link(AT_FDCWD, WORKSPACE_FILES_DIR))
        return true;
    rmdir(WORKSPACE_FILES_DIR); /* the image's empty directory */
    if (symlink(FILES_TARGET_DIR, WORKSPACE_FILES_DIR) == 0)
        return true;
    if (errno != EEXIST)
        return true; /* the working directory is read-only, and no entry has replaced the link */
    if (path_is_trusted_link(AT_FDCWD, WORKSPACE_FILES_DIR))
        return true; /* another manager's agent has created it */

    auto_free char *unsaved_path = make_unique_name(WORKSPACE_FILES_DIR ".unsaved-");
    if (rename(WORKSPACE_FILES_DIR, unsaved_path) != 0)
        return false;
    if (symlink(FILES_TARGET_DIR, WORKSPACE_FILES_DIR) != 0)
        return false;
    auto_close int target_fd = open(FILES_TARGET_DIR, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (target_fd < 0)
        return false;
    return move_entries(AT_FDCWD, unsaved_path, target_fd);
}
