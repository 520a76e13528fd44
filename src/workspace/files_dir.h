/*
 * FILES_DIR, the host directory that sandboxes see as ./files. A token sees only the subdirectory
 * with its name.
 *
 * Where possible it is bind-mounted into containers that run as its owner (owner_gids.h), or
 * whose user is mapped to root (idmap_mount.h). Otherwise each container gets a synchronized copy
 * (fs/sync.h).
 */
#pragma once

#include "base/principal.h"
#include "fs/tracker.h"
#include "workspace/owner_gids.h"

#include <sys/stat.h>

typedef enum { FILES_UNDETERMINED, FILES_BOUND, FILES_COPIED } FilesMode;

/* Reference-counted with g_rc_box_acquire(). */
typedef struct {
    char *path;
    int fd;
    struct stat info;
    FilesMode mode;
    bool is_token_subdirectory;
    bool is_shared_storage; /* set together with `tracker` */
    bool is_cleaned;
    int registration_fd;              /* see recovery.h; or -1 */
    GHashTable *token_subdirectories; /* token name to FilesDir */
    Tracker *tracker;                 /* null until the first copy is made */
    Semaphore tracker_lock;
    GQueue idle_cache_volumes; /* see sandbox/cache_volume.h */
    OwnerGids owner_gids;
} FilesDir;

/* Creates the directory if it is missing. */
FilesDir *files_dir_open(const char *path, GError **error);
void files_dir_unref(FilesDir *dir);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FilesDir, files_dir_unref)

/*
 * Returns a new reference to `root`, or for a token to its subdirectory. That is created if it is
 * missing, and rejected if it is a symbolic link.
 */
FilesDir *files_dir_get_for_principal(FilesDir *root, const Principal *principal, GError **error);

/* Whether `dir->path` still names the open directory, with the same owner. */
bool files_dir_is_current(const FilesDir *dir);

/* Returns an id that survives a reboot, and differs for any other directory at the same path. */
char *files_dir_get_identity(const FilesDir *dir);

/* The first call removes what a killed manager has left. Call it before starting a container. */
void fiber_fn files_dir_clean(FilesDir *dir);

/* The first call scans the whole directory. */
Tracker *fiber_fn files_dir_get_tracker(FilesDir *dir, GError **error);
