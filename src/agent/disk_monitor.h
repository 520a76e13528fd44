#pragma once

#include <signal.h>
#include <stdint.h>

/* Process 1 sends this to every process when the limit is exceeded. Only supervisors act on it. */
constexpr int DISK_SIGNAL = SIGURG;

/* Sets the container's disk limit. In process 1, also starts the thread that enforces it. */
void disk_monitor_init(uint64_t limit_bytes);

/* Sets RLIMIT_FSIZE to the disk limit, for this process and its future children. */
void disk_monitor_limit_file_size(void);
