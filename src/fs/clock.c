#include "fs/clock.h"

#include <unistd.h>

int64_t wait_for_file_time_after(struct timespec time)
{
    constexpr int MAX_ATTEMPTS = 100; /* the clock may have been set back */
    constexpr useconds_t RETRY_US = 500;
    for (int i = 0; i < MAX_ATTEMPTS && get_file_time_ns() <= timespec_to_ns(time); i++)
        usleep(RETRY_US);
    return get_file_time_ns();
}
