/* The requests that the agent serves on a STREAM_REQUESTS stream (protocol.h). */
#pragma once

#include "wire/protocol.h"

/* Each comment names the AgentRequest fields in use, and the request and reply bodies. */
typedef enum : uint8_t {
    /*
     * Starts change tracking: `directory_id`, `params.watch`. For a copy, the reply has "TYPE SIZE
     * MODIFIED_NS PATH" and a NUL for each entry that is already synchronized with the host.
     */
    REQUEST_WATCH,
    /* Records changes from this moment: `params.checkpoint`. Replaces one that has the same id. */
    REQUEST_CHECKPOINT,
    /* Drops `params.checkpoint.id`. Reply: a change archive (fs/changes.h) of its changes. */
    REQUEST_COLLECT,
    /* Drops `params.checkpoint.id`. */
    REQUEST_DROP_CHECKPOINT,
    /* Reply: the changes to ./files since the last pull; for a bind mount, only their paths. */
    REQUEST_PULL,
    /* Body: the paths of the last pull that failed to apply. The next pull includes them again. */
    REQUEST_REQUEUE_PATHS,
    /* `params.push`. Body: a change archive for ./files. Reply: the paths that failed to apply. */
    REQUEST_PUSH,
    /* Reply: an int64_t time in ns that is later than the timestamps of all earlier changes. */
    REQUEST_TIME,

    REQUEST_STAT,   /* `path`. Reply: a PathInfo */
    REQUEST_READ,   /* `path`. Reply: the file's content */
    REQUEST_REMOVE, /* `path`, recursively */
    REQUEST_PACK,   /* `path`, `name`. Reply: a tar of `path` under `name` */
    REQUEST_UNPACK, /* `path`, `params.unpack_modes`. Body: a tar */

    REQUEST_LINK,       /* `alias`, `params.link`. Reply: the dependency set's manifest */
    REQUEST_ALIAS,      /* points `alias` at `set_id` */
    REQUEST_PUBLISH,    /* `alias`, `set_id`, `manifest`, `params.max_store_bytes`. Body: a tar */
    REQUEST_COMMIT_SET, /* makes the published `set_id` durable */
    REQUEST_PRUNE,      /* evicts all unused sets. Reply: a PruneResult */

    REQUEST_SERVICES,     /* `params.services`. Reply: a ServiceStatus and log in each record */
    REQUEST_STOP_SERVICE, /* `params.port`. Fails with EADDRINUSE if the port stays in use */

    REQUEST_COUNT,
} AgentRequestType;

/* How the container's ./files relates to FILES_DIR. */
typedef enum : uint8_t { FILES_ACCESS_NONE, FILES_ACCESS_BIND, FILES_ACCESS_COPY } FilesAccess;

typedef enum : uint8_t {
    UNPACK_ARCHIVE_MODES, /* files get the modes in the archive */
    UNPACK_SAFE_MODES,    /* EXTRACT_SAFE_MODES of fs/tar.h */
} UnpackModes;

typedef enum : uint8_t {
    LINK_MODE_SHARED,     /* point /node_modules at the set in the store */
    LINK_MODE_ONE_SCRIPT, /* the same, or the workspace's node_modules if the image has its own */
    LINK_MODE_COPY,       /* point /node_modules at a copy in the container's file system */
    LINK_MODE_TYPESCRIPT, /* point TYPESCRIPT_LINK at the set's directory */
} LinkMode;

/* The value of ServiceQuery.port that matches every service. */
constexpr int32_t ANY_SERVICE_PORT = -1;

/* Packed, so that no uninitialized padding byte of the manager reaches a container. */
#pragma pack(push, 1)

typedef struct {
    FilesAccess files_access;
    bool outlives_manager; /* the sandbox is named, so a later agent may watch the same copy */
    bool should_scrub; /* ./files is a reused volume: delete what changed since `scrub_since_ns` */
    int64_t scrub_since_ns;
} WatchParams;

typedef struct {
    uint8_t id;
    bool uses_write_log;       /* for REQUEST_CHECKPOINT */
    bool lists_only_deletions; /* for REQUEST_COLLECT */
} CheckpointParams;
static_assert(MAX_CHECKPOINTS == UINT8_MAX + 1);

/* The totals of the host directory. */
typedef struct {
    uint64_t total_bytes, entry_count;
} PushParams;

typedef struct {
    LinkMode mode;
    bool is_just_published; /* skips the checks of the alias's age and of the set's integrity */
    uint32_t max_age_seconds;
} LinkParams;

typedef struct {
    int32_t port; /* or ANY_SERVICE_PORT */
    uint64_t log_offset, max_log_bytes;
} ServiceQuery;

typedef struct {
    WatchParams watch;
    CheckpointParams checkpoint;
    PushParams push;
    UnpackModes unpack_modes;
    LinkParams link;
    uint64_t max_store_bytes;
    ServiceQuery services;
    uint16_t port;
} AgentRequestParams;

#pragma pack(pop)

/* A string that the request does not use is null when encoding, and "" after decoding. */
typedef struct {
    AgentRequestType type;
    AgentRequestParams params;
    const char *path, *name;
    const char *alias, *set_id, *manifest;
    const char *directory_id; /* identifies the host directory of a copy */
} AgentRequest;

/* Returns the payload of a RECORD_REQUEST: `params`, then each string with its NUL. free() it. */
char *request_encode(AgentRequest request, size_t *length);

/* Returns false if `record` is not a valid RECORD_REQUEST. The strings point into its payload. */
[[nodiscard]] bool request_decode(const Frame *record, AgentRequest *request);

/* A symbolic link is followed unless it is dangling. */
typedef struct {
    uint64_t device, inode;
    uint32_t mode, uid;
} PathInfo;

typedef struct {
    uint64_t set_count, freed_bytes;
} PruneResult;
