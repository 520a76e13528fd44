/*
 * The write log attributes changes to the calls that share a directory, which inotify cannot do.
 *
 * While the log file exists, the preload library appends a record for each path that a process
 * opens for writing, creates, renames or deletes: the call id, a space, the path relative to
 * WORKSPACE, and a NUL. Static executables and libc's internal calls, as in fopen(), bypass the
 * library. A record therefore proves a write, but a missing record proves nothing.
 */
#pragma once

#include "wire/protocol.h"

#define WRITE_LOG_PATH STATE_DIR "/trail"

/* Holds the call id, which is the supervisor's pid. A process without the variable logs id 0. */
#define CALL_VARIABLE "SANDPIT_CALL"

/*
 * This prefix and a call id name a directory that marks the call as ended. Its remaining processes
 * then log id 0, because they may be working for any other call.
 */
#define ENDED_FLAG_PREFIX STATE_DIR "/ended-"

/* The first tar entry in the reply to REQUEST_COLLECT, unless the log is missing or full. */
#define WRITE_LOG_ENTRY "write-log"

constexpr int MAX_WRITE_LOG_BYTES = 16 << 20;

/* A directory that exists if files outside change tracking may have the container's owner GID. */
#define UNTRACKED_WRITES_FLAG STATE_DIR "/stray-tags"
