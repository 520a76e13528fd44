/*
 * The protocol between the CLI client and the per-user daemon: records on a channel's only stream.
 *
 * The client sends its command line. The daemon parses it again and does all the work, including
 * access to the host's files. The client is therefore only a terminal, and a new client can drive
 * an older daemon that still has a sandbox. Any change here needs a new DAEMON_PROTOCOL_VERSION.
 */
#pragma once

#include "io/records.h"

#define DAEMON_PROTOCOL_VERSION "2"

enum CliRecordType : uint8_t {
    /* From the client, in this order. Signals are sent as FRAME_SIGNAL. */
    CLI_RECORD_ARGUMENT = 1,
    CLI_RECORD_VARIABLE, /* NAME=value, for each variable that the user passes on */
    CLI_RECORD_SOURCE,   /* a chunk of the script */
    CLI_RECORD_TIMEOUT,  /* an int64_t: the client's script timeout setting, in ms */
    CLI_RECORD_RESIZE,   /* a TerminalSize; sent again when the size changes */
    CLI_RECORD_START,    /* the payload is the working directory; the number holds ClientFlags */
    CLI_RECORD_STDIN,    /* after CLI_RECORD_REQUEST_STDIN; an empty payload means EOF */

    /* From the daemon. */
    CLI_RECORD_REQUEST_STDIN, /* the number is a StdinPurpose */
    CLI_RECORD_STDOUT,
    CLI_RECORD_STDERR,
    CLI_RECORD_NOTICE,            /* a diagnostic line from Sandpit, for stderr */
    CLI_RECORD_PROGRESS,          /* a ProgressRecord */
    CLI_RECORD_EXIT,              /* the number is the exit code */
    CLI_RECORD_SANDBOX_NOT_FOUND, /* replaces CLI_RECORD_EXIT; the payload is the error message */
};

enum ClientFlags : uint32_t {
    CLIENT_HAS_SOURCE = 1 << 0,
    CLIENT_HAS_TERMINAL = 1 << 1, /* stdin and stdout are terminals */
    CLIENT_STDERR_IS_TTY = 1 << 2,
    CLIENT_IS_INTERACTIVE = 1 << 3, /* stdin and stderr are terminals */
};

typedef enum : uint32_t {
    STDIN_FOR_PROCESS,
    STDIN_FOR_TERMINAL, /* a process's pty, so the client enters raw mode */
    STDIN_FOR_PROMPT,   /* answers to the daemon's approval prompts */
} StdinPurpose;

typedef struct {
    uint64_t done, total;
    char label[112];
} ProgressRecord;
static_assert(sizeof(ProgressRecord) == 128);
