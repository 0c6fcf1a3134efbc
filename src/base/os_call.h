/* What the os_*.c files share. */
#ifndef SW_BASE_OS_CALL_H
#define SW_BASE_OS_CALL_H

#include <errno.h>
#include <fcntl.h>

/* 0, or the errno behind a system call's negative result. */
static inline int sw_os_error_of(int result) {
    return result < 0 ? errno : 0;
}

static inline int sw_os_open(const char *path, int flags, mode_t mode, int *descriptor) {
    int error;
    do {
        *descriptor = open(path, flags | O_CLOEXEC, mode);
        error = sw_os_error_of(*descriptor);
    } while (error == EINTR);
    return error;
}

#endif
