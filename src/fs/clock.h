/* File timestamps, and the coarse clock from which the kernel takes them. */
#pragma once

#include <stdint.h>
#include <time.h>

static inline int64_t timespec_to_ns(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1'000'000'000 + (uint64_t)time.tv_nsec);
}

static inline struct timespec timespec_from_ns(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / 1'000'000'000, .tv_nsec = ns % 1'000'000'000};
}

static inline bool timespec_is_after(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

/* Returns a lower bound for the timestamp of any later file change. */
static inline struct timespec get_file_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now;
}

static inline int64_t get_file_time_ns(void)
{
    return timespec_to_ns(get_file_time());
}

static inline struct timespec get_real_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now;
}

/* Blocks until get_file_time_ns() exceeds `time`, at most two clock ticks, and returns it. */
int64_t wait_for_file_time_after(struct timespec time);
