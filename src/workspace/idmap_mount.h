/*
 * Shares a directory that root owns with code that is not root. In an id-mapped mount, root's files
 * belong to an ordinary UID, and the files that this UID creates belong to root on disk.
 *
 * The Engine API cannot request such a mount, so the manager attaches it in the container's mount
 * namespace, over the engine's bind mount. It is invisible on the host, and ends with the
 * container. This needs CAP_SYS_ADMIN, the engine's PID namespace, Linux 5.12 and a file system
 * that supports id mapping.
 */
#pragma once

#include "io/scope.h"

#include <sys/types.h>

typedef struct {
    int directory_fd;
    uid_t uid;          /* replaces root; the same in every call */
    pid_t pid;          /* of a process in the container, as the engine reports it */
    gid_t owner_gid;    /* of that process */
    const char *target; /* the path of the bind mount in the container */
} IdmapMountSpec;

/* Whether this process can create an id-mapped mount of `directory_fd`. */
bool idmap_mount_is_supported(int directory_fd, uid_t uid);

/*
 * Succeeds without a change if the container already has the mount. Fails with ERROR_DENIED, also
 * if `spec->pid` is not a local process that has `spec->owner_gid` and the bind mount.
 */
bool fiber_fn idmap_mount_attach(const IdmapMountSpec *spec, GError **error);
