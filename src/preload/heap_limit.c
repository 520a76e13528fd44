/*
 * Gives every Node process a heap of three quarters of the container's memory, where V8 would take
 * half. The option is added when Node loads, so it also survives a command that sets NODE_OPTIONS.
 * Uses no libc string function, for the reason given in write_log_append.c.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HEAP_OPTION "--max-old-space-size"

/* cgroup v1 reports a value near INT64_MAX if there is no limit. */
constexpr uint64_t MAX_MEMORY_BYTES = 1ULL << 50;
constexpr size_t MAX_OPTIONS_BYTES = 8192;

/* Returns the rest of `text`, or null if it does not start with `prefix`. */
static const char *skip_prefix(const char *text, const char *prefix)
{
    while (*prefix && *text == *prefix)
        text++, prefix++;
    return *prefix ? nullptr : text;
}

static bool has_heap_option(const char *options)
{
    for (; *options; options++) {
        if (skip_prefix(options, HEAP_OPTION))
            return true;
    }
    return false;
}

/* Returns 0 if the file is missing or holds no limit. */
static uint64_t read_memory_limit(const char *path)
{
    long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    char digits[20];
    long length = syscall(SYS_read, fd, digits, sizeof digits - 1);
    syscall(SYS_close, fd);
    uint64_t bytes = 0;
    for (long i = 0; i < length && digits[i] >= '0' && digits[i] <= '9'; i++)
        bytes = bytes * 10 + (uint64_t)(digits[i] - '0');
    return bytes < MAX_MEMORY_BYTES ? bytes : 0;
}

/* The inherited options go last, so that they take precedence. */
static void prepend_heap_option(uint64_t heap_mib, const char *inherited)
{
    static char options[MAX_OPTIONS_BYTES] = HEAP_OPTION "=";
    char *end = options + sizeof HEAP_OPTION;
    uint64_t divisor = 1;
    while (heap_mib / divisor >= 10)
        divisor *= 10;
    for (; divisor; divisor /= 10)
        *end++ = (char)('0' + heap_mib / divisor % 10);
    if (*inherited)
        *end++ = ' ';
    while (*inherited && end < options + sizeof options - 1)
        *end++ = *inherited++;
    if (!*inherited)
        setenv("NODE_OPTIONS", options, true);
}

[[gnu::constructor]] static void set_heap_limit(void)
{
    const char *suffix = skip_prefix(program_invocation_short_name ?: "", "node");
    if (!suffix || (*suffix && !skip_prefix(suffix, "js")))
        return;
    const char *inherited = getenv("NODE_OPTIONS") ?: "";
    if (has_heap_option(inherited))
        return;
    uint64_t memory_bytes = read_memory_limit("/sys/fs/cgroup/memory.max")
                                ?: read_memory_limit("/sys/fs/cgroup/memory/memory.limit_in_bytes");
    if (memory_bytes)
        prepend_heap_option((memory_bytes / 4 * 3 + (1 << 20) - 1) >> 20, inherited);
}
