#include "base/os_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

#include "base/numbers.h"
#include "base/os_call.h"
#include "base/os_thread.h"

static int open_private(const char *path, int flags, int *descriptor) {
    return sw_os_open(path, flags | O_RDWR, 0600, descriptor);
}

static int create_and_unlink(const char *folder, int flags, int *descriptor) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/.stepwell-%016" PRIx64, folder, sw_os_entropy());
    if (length >= (int)sizeof path)
        return ENAMETOOLONG;
    int error = open_private(path, flags | O_CREAT | O_EXCL, descriptor);
    /* The kernel refuses O_DIRECT only after it has made the file. */
    if (error == EINVAL)
        unlink(path);
    if (error)
        return error;
    error = sw_os_error_of(unlink(path));
    if (error)
        close(*descriptor);
    return error;
}

int sw_os_file_create_nameless(const char *folder, bool direct, int *descriptor) {
    int flags = direct ? O_DIRECT : 0;
    if (open_private(folder, flags | O_TMPFILE | O_EXCL, descriptor) == 0)
        return 0;
    /* Systems refuse O_TMPFILE with various errors. One that has another cause comes again. */
    return create_and_unlink(folder, flags, descriptor);
}

int sw_os_file_create_new(const char *path, int *descriptor) {
    return sw_os_open(path, O_RDWR | O_CREAT | O_EXCL, 0666, descriptor);
}

static int describe_regular(const struct stat *found, sw_os_file_facts *facts) {
    if (!S_ISREG(found->st_mode))
        return S_ISDIR(found->st_mode) ? EISDIR : ENXIO;
    *facts = (sw_os_file_facts){found->st_dev, found->st_ino, (uint64_t)found->st_size,
                                (uint64_t)found->st_blksize};
    return 0;
}

int sw_os_file_examine(const char *path, sw_os_file_facts *facts) {
    struct stat found;
    int error = sw_os_error_of(stat(path, &found));
    return error ? error : describe_regular(&found, facts);
}

/* Opening a pipe would block until it has another end. Only a regular file gives EWOULDBLOCK: a
 * file server has a lease on it, which a blocking call makes it give up. */
int sw_os_file_open_regular(const char *path, bool writing, int *descriptor,
                            sw_os_file_facts *facts) {
    int flags = (writing ? O_WRONLY | O_CREAT : O_RDONLY) | O_NOCTTY;
    int error = sw_os_open(path, flags | O_NONBLOCK, 0666, descriptor);
    if (error == EWOULDBLOCK)
        error = sw_os_open(path, flags, 0666, descriptor);
    if (error)
        return error;
    struct stat found;
    error = sw_os_error_of(fstat(*descriptor, &found));
    if (!error)
        error = describe_regular(&found, facts);
    if (!error)
        error = sw_os_error_of(fcntl(*descriptor, F_SETFL, 0));
    if (error)
        close(*descriptor);
    return error;
}

int sw_os_file_open(const char *path, int *descriptor, uint64_t *bytes) {
    sw_os_file_facts facts;
    int error = sw_os_file_open_regular(path, false, descriptor, &facts);
    if (!error)
        *bytes = facts.bytes;
    return error;
}

void sw_os_file_close(int descriptor) {
    close(descriptor);
}

bool sw_os_file_is_in_memory(int descriptor) {
    struct statfs system;
    return fstatfs(descriptor, &system) == 0 &&
           (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

size_t sw_os_file_direct_alignment(int descriptor, size_t otherwise) {
#ifdef STATX_DIOALIGN
    struct statx file;
    if (statx(descriptor, "", AT_EMPTY_PATH, STATX_DIOALIGN, &file) == 0 &&
        (file.stx_mask & STATX_DIOALIGN))
        return sw_max(file.stx_dio_mem_align, file.stx_dio_offset_align);
#else
    (void)descriptor;
#endif
    return otherwise;
}

int sw_os_file_use_page_cache(int descriptor) {
    posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM);
    int flags = fcntl(descriptor, F_GETFL);
    return sw_os_error_of(flags < 0 ? flags : fcntl(descriptor, F_SETFL, flags & ~O_DIRECT));
}

int sw_os_file_bypass_page_cache(int descriptor) {
    int flags = fcntl(descriptor, F_GETFL);
    return sw_os_error_of(flags < 0 ? flags : fcntl(descriptor, F_SETFL, flags | O_DIRECT));
}

uint64_t sw_os_file_size_limit(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? limit.rlim_cur : UINT64_MAX;
}

/* A call that passes RLIMIT_FSIZE sends its own thread SIGXFSZ, which ends the process. Checking
 * the limit first would race with a change to it, so the signal is held back and discarded. */
typedef struct size_signal_guard {
    sigset_t held;
    sigset_t callers;
} size_signal_guard;

static void hold_size_signal(size_signal_guard *guard) {
    sigemptyset(&guard->held);
    sigaddset(&guard->held, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &guard->held, &guard->callers);
}

static void discard_size_signal(const size_signal_guard *guard, int error) {
    if (error == EFBIG)
        sigtimedwait(&guard->held, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &guard->callers, NULL);
}

static int change_space(int descriptor, int mode, uint64_t offset, uint64_t size) {
    int error = SW_OS_RETRY(fallocate(descriptor, mode, (off_t)offset, (off_t)size));
    return error == ENOSYS ? EOPNOTSUPP : error;
}

int sw_os_file_allocate(int descriptor, uint64_t offset, uint64_t size) {
    size_signal_guard guard;
    hold_size_signal(&guard);
    int error = change_space(descriptor, 0, offset, size);
    discard_size_signal(&guard, error);
    return error;
}

int sw_os_file_punch_hole(int descriptor, uint64_t offset, uint64_t size) {
    return change_space(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

int sw_os_file_truncate(int descriptor, uint64_t bytes) {
    size_signal_guard guard;
    hold_size_signal(&guard);
    int error = SW_OS_RETRY(ftruncate(descriptor, (off_t)bytes));
    discard_size_signal(&guard, error);
    return error;
}

int sw_os_file_sync(int descriptor) {
    return SW_OS_RETRY(fsync(descriptor));
}

/* Each close of a descriptor flushes, and not only the last. */
int sw_os_file_flush(int descriptor) {
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    int error = copy < 0 ? EINTR : sw_os_error_of(close(copy));
    return error == EINTR ? sw_os_file_sync(descriptor) : error;
}

int64_t sw_os_file_read(int descriptor, void *buffer, size_t size, uint64_t offset) {
    ssize_t moved = pread(descriptor, buffer, size, (off_t)offset);
    return moved < 0 ? -errno : moved;
}

int64_t sw_os_file_write(int descriptor, const void *buffer, size_t size, uint64_t offset) {
    size_signal_guard guard;
    hold_size_signal(&guard);
    ssize_t moved = pwrite(descriptor, buffer, size, (off_t)offset);
    int error = moved < 0 ? errno : 0;
    discard_size_signal(&guard, error);
    return error ? -error : moved;
}

void sw_os_file_start_writeback(int descriptor) {
    sync_file_range(descriptor, 0, 0, SYNC_FILE_RANGE_WRITE);
}

int sw_os_event_create(int *descriptor) {
    sw_os_fill_standard_descriptors();
    *descriptor = eventfd(0, EFD_CLOEXEC);
    return sw_os_error_of(*descriptor);
}

void sw_os_event_signal(int descriptor) {
    eventfd_write(descriptor, 1);
}

void sw_os_event_wait(int descriptor) {
    eventfd_t signals;
    eventfd_read(descriptor, &signals);
}
