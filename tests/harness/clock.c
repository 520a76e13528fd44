/*
 * Preloaded into a manager. Advances its monotonic clock by one second for each byte in the file
 * $CLOCK_OFFSET_FILE.
 */
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static const char *offset_path;

__attribute__((constructor)) static void read_environment(void)
{
    offset_path = getenv("CLOCK_OFFSET_FILE");
    unsetenv("LD_PRELOAD"); /* child processes use the real clock */
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): reserved in libc */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (syscall(SYS_clock_gettime, clock, now) != 0)
        return -1;
    struct stat offset;
    if ((clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE) && offset_path &&
        stat(offset_path, &offset) == 0)
        now->tv_sec += offset.st_size;
    return 0;
}
