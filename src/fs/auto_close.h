/* Closing a descriptor at the end of a block. GLib has g_autofd only from version 2.76. */
#pragma once

#include <errno.h>
#include <unistd.h>

#define auto_close __attribute__((cleanup(close_fd)))

/* Closes `*fd` unless it is negative, and sets it to -1. Preserves errno. */
static inline void close_fd(int *fd)
{
    int saved_errno = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved_errno;
}
