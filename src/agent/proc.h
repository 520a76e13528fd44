/* Process and resource information from /proc and the container's cgroup. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

/* Calls `visit` for every process in the container. */
void proc_visit_all(void (*visit)(pid_t pid, void *context), void *context);

void proc_kill_children(void);

/* Returns 0 if the parent is outside the container, and -1 if `pid` has exited. */
pid_t proc_get_parent(pid_t pid);

/* Returns the disk writes of `ancestor` and its live descendants; for 0, of all processes. */
uint64_t proc_get_written_bytes(pid_t ancestor);

/* How many times the container has reached each cgroup limit. */
typedef struct {
    long memory, processes;
} LimitCounts;

LimitCounts proc_get_limit_counts(void);
