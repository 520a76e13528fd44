/* Child processes on the host: credential helpers, npm and upstream servers. */
#pragma once

#include "io/stream.h"

typedef struct {
    const char *const *argv;
    const char *const *env; /* nullptr to inherit */
    const char *cwd;        /* nullptr to inherit */
    bool capture_stderr;    /* otherwise stderr is discarded */
    const int *stdio;       /* descriptors for stdin, stdout and stderr; nullptr for pipes */
    bool detached;          /* start a new session */
} ChildSpec;

typedef struct {
    Stream *in, *out, *err; /* stdin, stdout and stderr; free and clear `in` to send EOF */
    int pid;
    bool has_exited;
    int exit_code; /* 128 plus the signal number if the child was killed */
    uv_process_t process;
    WaitQueue waiters;
    bool is_abandoned;
} Child;

/* A program that is not on the PATH is ERROR_NOT_FOUND. */
Child *child_spawn(const ChildSpec *spec, GError **error);

bool fiber_fn child_wait(Child *child, Scope *scope, GError **error);

/* Signals the child, or its process group if it is detached. */
void child_send_signal(Child *child, int signal);

/* Closes the streams and frees `child` when the process exits. Does not kill the process. */
void child_abandon(Child *child);

/* Kills the process if it is still running. */
void child_free(Child *child);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Child, child_free)

/*
 * Runs a program with `input` on stdin, and returns its stdout, up to 1 MiB. If the exit code is
 * nonzero, the error message includes that output.
 */
char *fiber_fn child_capture_output(const ChildSpec *spec, const char *input, Scope *scope,
                                    GError **error);
