/* Starts one process, on pipes or on a pseudo-terminal. */
#pragma once

#include "wire/protocol.h"

#include <sys/types.h>

typedef struct {
    char **argv;
    size_t argc;
    TerminalSize terminal_size;
} SpawnSpec;

/* The parent's descriptors, non-blocking or -1. On a terminal, the first two are its master. */
typedef struct {
    pid_t pid;
    int stdin_fd, stdout_fd, stderr_fd, control_fd;
} ChildProcess;

void spawn_add_argument(SpawnSpec *spec, const char *text, size_t length);

/*
 * Starts the process in a new session. `flags` are START_ flags. Each descriptor in `child` must be
 * -1 on entry. Returns false with errno set.
 */
[[nodiscard]] bool spawn_process(const SpawnSpec *spec, uint32_t flags, ChildProcess *child);

void spawn_resize_terminal(int terminal_fd, TerminalSize size);

/* Writes to the child's CONTROL_FD. The rest is discarded if the child stops reading for 1 s. */
void spawn_write_control(const ChildProcess *child, const char *bytes, size_t length);
