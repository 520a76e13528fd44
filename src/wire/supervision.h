/* The conventions between a supervisor (agent/supervisor.c) and the preload library. */
#pragma once

#include <fcntl.h>
#include <signal.h>

/* Marks a pipe that a supervisor reads. The flag has no other effect on a pipe. */
constexpr int OUTPUT_PIPE_FLAG = O_APPEND;

/*
 * A process sends this to its call's supervisor after it has reaped a child that SIGKILL ended. It
 * is ignored by default, and so harmless if the supervisor's pid has been reused.
 */
constexpr int CHILD_KILLED_SIGNAL = SIGWINCH;
