/*
 * The state that the disk monitor in process 1 shares with other agents and with supervisors. It is
 * a shared memory page that user code cannot map.
 */
#pragma once

#include <stdint.h>

/* Process 1 may be from an earlier release, so a new layout needs a new socket name. */
typedef struct {
    _Atomic uint64_t exempt_bytes;  /* copied in by a manager; added to the disk limit */
    _Atomic uint64_t written_bytes; /* by processes that have exited */
    _Atomic bool kill_all_calls;    /* killing only the known writers has not stopped the growth */
} DiskCounters;
static_assert(sizeof(DiskCounters) == 24);

extern DiskCounters *disk_counters;

/* Process 1 creates the page. Any other agent requests its descriptor from process 1. */
void disk_counters_open(void);

/* Starts the thread in process 1 that serves those requests. */
void disk_counters_start_server(void);
