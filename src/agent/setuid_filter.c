/*
 * A seccomp filter, which adds to the engine's. The set-group-ID bit needs no rule: the kernel
 * clears it unless the file has the container's own GID, and again when that GID is restored.
 */
#include "agent/setuid_filter.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
constexpr unsigned NATIVE_ARCH = AUDIT_ARCH_X86_64;
#elif defined(__aarch64__)
constexpr unsigned NATIVE_ARCH = AUDIT_ARCH_AARCH64;
#else
#error "define NATIVE_ARCH for this architecture, and check the byte order in LOAD_ARGUMENT()"
#endif

constexpr unsigned FCHMODAT2_NUMBER = 452; /* missing from the headers of Linux before 6.6 */
constexpr unsigned FIRST_X32_NUMBER = 0x40000000;
constexpr unsigned CREATE_FLAGS = O_CREAT | (O_TMPFILE & ~O_DIRECTORY);

#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define LOAD_ARGUMENT(index) LOAD(args[index]) /* its low 32 bits */
#define RETURN_ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define RETURN_ERRNO(number) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (number))
#define SKIP_UNLESS(test, value, count) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, count)

/* Four instructions, which always return. */
#define CHECK_MODE(index) \
    LOAD_ARGUMENT(index), SKIP_UNLESS(BPF_JSET, S_ISUID, 1), RETURN_ERRNO(EPERM), RETURN_ALLOW

#define MODE_RULE(number, mode_index) SKIP_UNLESS(BPF_JEQ, number, 4), CHECK_MODE(mode_index)

/* The mode follows the flags, and is undefined unless they create a file. */
#define OPEN_RULE(number, flags_index)                           \
    SKIP_UNLESS(BPF_JEQ, number, 6), LOAD_ARGUMENT(flags_index), \
        SKIP_UNLESS(BPF_JSET, CREATE_FLAGS, 3), CHECK_MODE((flags_index) + 1)

/* For a call that passes the mode in memory, which seccomp cannot read. Callers fall back. */
#define UNSUPPORTED_RULE(number) SKIP_UNLESS(BPF_JEQ, number, 1), RETURN_ERRNO(ENOSYS)

bool setuid_filter_install(void)
{
    struct sock_filter instructions[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, NATIVE_ARCH, 1, 0),
        RETURN_ERRNO(ENOSYS),
        LOAD(nr),
        SKIP_UNLESS(BPF_JGE, FIRST_X32_NUMBER, 1),
        RETURN_ERRNO(ENOSYS),
#ifdef SYS_open
        OPEN_RULE(SYS_open, 1),
        MODE_RULE(SYS_creat, 1),
        MODE_RULE(SYS_chmod, 1),
        MODE_RULE(SYS_mknod, 1),
#endif
        OPEN_RULE(SYS_openat, 2),
        MODE_RULE(SYS_fchmod, 1),
        MODE_RULE(SYS_fchmodat, 2),
        MODE_RULE(FCHMODAT2_NUMBER, 2),
        MODE_RULE(SYS_mknodat, 2),
        UNSUPPORTED_RULE(SYS_openat2),
        UNSUPPORTED_RULE(SYS_io_uring_setup),
        RETURN_ALLOW,
    };
    const struct sock_fprog program = {.len = sizeof instructions / sizeof *instructions,
                                       .filter = instructions};
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}
