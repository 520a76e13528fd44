#pragma once

#include "fs/clock.h"

static inline int64_t get_monotonic_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return timespec_to_ns(now) / 1'000'000;
}
