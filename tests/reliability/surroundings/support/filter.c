#include "filter.h"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "cases.h"

/* Holds if the argument, counted from 0, has that value in the bits of `mask`. Zeros always do. */
typedef struct condition {
    unsigned argument;
    uint32_t mask;
    uint32_t value;
} condition;

#define LOAD(offset) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)
#define SKIP_UNLESS(met, steps)                                                    \
    LOAD(offsetof(struct seccomp_data, args) + (met).argument * sizeof(uint64_t)), \
        BPF_STMT(BPF_ALU | BPF_AND | BPF_K, (met).mask),                           \
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (met).value, 0, steps)

static void refuse_if(int number, condition first, condition second, int error) {
    struct sock_filter steps[] = {
        LOAD(offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 7),
        SKIP_UNLESS(first, 4),
        SKIP_UNLESS(second, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {COUNT_OF(steps), steps};
    ALLOWED(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L));
    ALLOWED(prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &program));
}

void refuse_call(int number, int error) {
    refuse_if(number, (condition){0}, (condition){0}, error);
}

void refuse_io_uring(int error) {
    refuse_call(SYS_io_uring_setup, error);
    refuse_call(SYS_io_uring_enter, error);
    refuse_call(SYS_io_uring_register, error);
}

void refuse_libaio(int error) {
    refuse_call(SYS_io_setup, error);
}

void refuse_direct_io(void) {
    condition direct = {2, O_DIRECT, O_DIRECT};
    refuse_if(SYS_openat, direct, (condition){0}, EINVAL);
    refuse_if(SYS_fcntl, (condition){1, UINT32_MAX, F_SETFL}, direct, EINVAL);
}

void refuse_nameless_files(void) {
    refuse_if(SYS_openat, (condition){2, O_TMPFILE, O_TMPFILE}, (condition){0}, EOPNOTSUPP);
}
