#pragma once

#include <sys/types.h>

/* Serves a process stream. Returns when the process and all its descendants have exited. */
void supervisor_serve(void);

/* Makes a supervisor send `signal` to its process group. SIGKILL reaches all descendants. */
void supervisor_send_signal(pid_t supervisor_pid, int signal);
