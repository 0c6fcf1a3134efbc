/* What the os_*.c files share. */
#ifndef SW_BASE_OS_CALL_H
#define SW_BASE_OS_CALL_H

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* 0, or the errno behind a system call's negative result. */
static inline int sw_os_error_of(long result) {
    return result < 0 ? errno : 0;
}

/* The same, for a call that is made again as long as a signal interrupts it. */
#define SW_OS_RETRY(call) sw_os_error_of(TEMP_FAILURE_RETRY(call))

/* A file that took the place of a closed standard descriptor would get what the program prints. So
 * the place goes to one that fails each read and write, as a closed one does. */
static inline void sw_os_fill_standard_descriptors(void) {
    for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; standard++) {
        int filler = fcntl(standard, F_GETFD) < 0 ? open("/", O_PATH | O_CLOEXEC) : -1;
        if (filler > STDERR_FILENO)
            close(filler);
    }
}

static inline int sw_os_open(const char *path, int flags, mode_t mode, int *descriptor) {
    sw_os_fill_standard_descriptors();
    *descriptor = (int)TEMP_FAILURE_RETRY(open(path, flags | O_CLOEXEC, mode));
    return sw_os_error_of(*descriptor);
}

#endif
