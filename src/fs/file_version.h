#pragma once

#include "fs/clock.h"

#include <sys/stat.h>

/* Returns a value that changes whenever the file at `path` does, or 0 if the file is missing. */
static inline int64_t file_get_version(const char *path)
{
    struct stat info;
    if (stat(path, &info) != 0)
        return 0;
    return timespec_to_ns(info.st_ctim) ^ (int64_t)info.st_ino ^ info.st_size << 24;
}
