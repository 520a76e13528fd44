/*
 * The protocol between the manager and the agent.
 *
 * One channel, the container's stdin and stdout, multiplexes any number of bidirectional streams.
 * Each stream has its own credit-based flow control, so a stalled stream blocks no other. The side
 * that opens a stream assigns its number: odd for the manager, even for the agent.
 *
 * Cluster peers and the CLI use the same channel with processes of other releases, so the frame
 * layout, frame types, stream kinds and window size must not change.
 */
#pragma once

#include "wire/frame.h"

/* The maximum number of unacknowledged bytes in each direction of a stream. */
constexpr int STREAM_WINDOW_BYTES = 512 * 1024;

/* The frames of the channel. Frame.number is the stream number unless stated otherwise. */
enum : uint8_t {
    FRAME_OPEN = 1, /* payload: StreamOpenParams */
    FRAME_DATA,
    FRAME_CREDIT, /* payload: a uint32_t count of additional bytes that the receiver may send */
    FRAME_FIN,    /* end of the sender's data */
    FRAME_RESET,  /* the sender has freed the stream; without an earlier FIN, data is truncated */
    FRAME_SIGNAL, /* payload: a uint32_t signal for the stream's process; bypasses queued data */
    FRAME_EXEMPT_BYTES,   /* number: bytes being copied in, which are exempt from the disk limit */
    FRAME_TAKE_LISTENERS, /* take the loopback listeners from any other agent in the container */
    FRAME_DNS,            /* payload: a query or response; number: the client's UDP port */
    FRAME_PING,           /* the agent replies with FRAME_PING */
    FRAME_PADDING,        /* ignored */
};

typedef enum : uint16_t {
    STREAM_PROCESS = 1, /* runs one process */
    STREAM_REQUESTS,    /* serves requests sequentially (request.h) */
    STREAM_TUNNEL,      /* raw bytes to a TCP port in the container */
    STREAM_EGRESS,      /* opened by the agent: an outbound connection (relay.h) */
    STREAM_REGISTRY,    /* opened by the agent: HTTP to the npm registry proxy */
} StreamKind;

typedef struct {
    StreamKind kind;
    uint16_t port; /* for STREAM_TUNNEL */
} StreamOpenParams;
static_assert(sizeof(StreamOpenParams) == 4);

/*
 * The initial credit of the side that opens a stream. A container can open a thousand streams that
 * are never read, so its streams start with a small window. The manager enlarges the windows of a
 * few active ones.
 */
static inline uint32_t get_initial_credit(StreamOpenParams params)
{
    bool is_outbound = params.kind == STREAM_EGRESS || params.kind == STREAM_REGISTRY;
    return is_outbound ? STREAM_WINDOW_BYTES / 16 : STREAM_WINDOW_BYTES;
}

/* The records on a stream. */
enum : uint8_t {
    RECORD_ERROR = 1, /* number: an errno; payload: the message */

    /*
     * On a process stream, the manager sends arguments and variables, then START. Closing the
     * stream before EXIT or LISTENING kills the process and all its descendants. The number of
     * those two records is the call id (write_log.h).
     */
    RECORD_ARGUMENT,
    RECORD_VARIABLE, /* payload: NAME=value */
    RECORD_START,    /* number: START_ flags */
    RECORD_SERVE,    /* registers the process as a service; number: port; payload: description */
    RECORD_RESIZE,   /* payload: TerminalSize */
    RECORD_STDIN,    /* an empty payload closes stdin */
    RECORD_CONTROL,  /* bytes to or from CONTROL_FD */
    RECORD_STDOUT,
    RECORD_STDERR,
    RECORD_LISTENING, /* the service accepts connections; further output goes only to its log */
    RECORD_EXIT,      /* payload: ExitStatus */

    /*
     * On a request stream, the manager sends REQUEST, then BODY records and END if the request has
     * a body. The agent replies with any number of BODY records, then END or ERROR.
     */
    RECORD_REQUEST, /* number: AgentRequestType; payload: see request_encode() */
    RECORD_BODY,
    RECORD_END,
};

enum : uint32_t {
    START_CONTROL = 1 << 0,  /* pass a socket as CONTROL_FD */
    START_TERMINAL = 1 << 1, /* run on a pseudo-terminal */
    /*
     * Prestarted: until the first RECORD_CONTROL, or for a service without a port the first empty
     * one, no limit violation is attributed to the process and RECORD_LISTENING is not sent.
     */
    START_IDLE = 1 << 2,
};

constexpr int CONTROL_FD = 9;

/* The number of checkpoint ids, and so the maximum number of concurrent runs in one sandbox. */
constexpr int MAX_CHECKPOINTS = 256;

typedef struct {
    uint16_t rows, columns;
} TerminalSize;

enum : uint32_t {
    HIT_MEMORY_LIMIT = 1 << 0,
    HIT_DISK_LIMIT = 1 << 1,
    HIT_PROCESS_LIMIT = 1 << 2,
};

typedef struct {
    int32_t code;    /* 128 + `signal` if a signal terminated the process */
    int32_t signal;  /* or 0 */
    uint32_t limits; /* HIT_ flags of the limits that the process or a descendant reached */
} ExitStatus;

/* Part of the service file (agent/service.c), which supervisors of other releases also write. */
typedef struct {
    uint16_t port;
    uint16_t running;
    ExitStatus exit;
    uint64_t log_bytes;  /* total written, including what the ring buffer has overwritten */
    uint64_t log_offset; /* of the log bytes that follow this struct in a reply */
    char description[128];
} ServiceStatus;
static_assert(sizeof(ServiceStatus) == 160);

/* Paths in every container. */
#define WORKSPACE "/workspace"
#define FILES_NAME "files"
#define WORKSPACE_FILES_DIR WORKSPACE "/" FILES_NAME
#define HOME_DIR "/home/sandbox"
#define ASSETS_DIR "/.sandpit"
#define STORE_DIR ASSETS_DIR "/store"
#define STATE_DIR ASSETS_DIR "/state"
#define MODULES_LINK STATE_DIR "/node_modules"  /* the target of /node_modules */
#define TYPESCRIPT_LINK STATE_DIR "/typescript" /* the set that has the TypeScript transformer */

/* The name prefix of a run's entry file in a persistent sandbox. Change tracking ignores it. */
#define ENTRY_PREFIX ".sandpit-run-"

/* Each container that bind-mounts FILES_DIR has a GID in this range, which identifies its files. */
constexpr int OWNER_GID_BASE = 0x5a000000;
constexpr int OWNER_GID_COUNT = 0x01000000;

static inline bool is_owner_gid(uint64_t gid)
{
    return gid >= OWNER_GID_BASE && gid < OWNER_GID_BASE + OWNER_GID_COUNT;
}
