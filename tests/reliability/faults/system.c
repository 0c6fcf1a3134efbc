#include "system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <jansson.h>
#include <libaio.h>
#include <liburing.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os_memory.h"
#include "fuse.h"
#include "queue/spy.h"
#include "table/support/process.h"

#define PAGE (4 * KIB)

static atomic_size_t allocations;
static atomic_size_t mapped_bytes;
static atomic_size_t threads;
static atomic_size_t aio_contexts;

holdings system_holdings(void) {
    return (holdings){allocations, mapped_bytes, threads, count_entries("/proc/self/fd"),
                      aio_contexts};
}

static bool sets_errno(unsigned call) {
    int error = fuse_blows(call);
    if (error)
        errno = error;
    return error;
}

/* Wraps a function that reports through errno, and returns `failure`. */
#define FAILING(name, call, failure, parameters, arguments)                         \
    WRAPPED(name);                                                                  \
    __typeof__(failure) __wrap_##name parameters {                                  \
        return sets_errno(call) ? (failure) : __real_##name arguments; /* NOLINT */ \
    }

/* Memory */

WRAPPED(sw_os_allocate);
WRAPPED(sw_os_free);
WRAPPED(calloc);
WRAPPED(mmap);
WRAPPED(munmap);
WRAPPED(mremap);

/* The tests call calloc too. */
static _Thread_local bool library_is_allocating;

void *__wrap_sw_os_allocate(size_t bytes) {
    library_is_allocating = true;
    void *memory = __real_sw_os_allocate(bytes);
    library_is_allocating = false;
    allocations += memory != NULL;
    return memory;
}

void __wrap_sw_os_free(void *memory) {
    allocations -= memory != NULL;
    __real_sw_os_free(memory);
}

void *__wrap_calloc(size_t count, size_t size) {
    return library_is_allocating && sets_errno(TAKES_MEMORY) ? NULL : __real_calloc(count, size);
}

static void *allocate_json(size_t bytes) {
    void *memory = sets_errno(TAKES_JSON_MEMORY) ? NULL : malloc(bytes);
    allocations += memory != NULL;
    return memory;
}

static void free_json(void *memory) {
    allocations -= memory != NULL;
    free(memory);
}

void *__wrap_mmap(void *at, size_t bytes, int protection, int flags, int file, off_t offset) {
    if (sets_errno(TAKES_MEMORY))
        return MAP_FAILED;
    void *mapping = __real_mmap(at, bytes, protection, flags, file, offset);
    mapped_bytes += mapping == MAP_FAILED ? 0 : bytes;
    return mapping;
}

int __wrap_munmap(void *at, size_t bytes) {
    mapped_bytes -= bytes;
    return __real_munmap(at, bytes);
}

/* The library always names a target, which it has mapped. */
void *__wrap_mremap(void *from, size_t old_bytes, size_t new_bytes, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    void *to = va_arg(arguments, void *);
    va_end(arguments);
    if (sets_errno(TAKES_MEMORY))
        return MAP_FAILED;
    void *mapping = __real_mremap(from, old_bytes, new_bytes, flags, to);
    if (mapping != MAP_FAILED && !(flags & MREMAP_DONTUNMAP))
        mapped_bytes -= old_bytes;
    return mapping;
}

FAILING(mprotect, TAKES_MEMORY, -1, (void *at, size_t bytes, int how), (at, bytes, how))
FAILING(iconv_open, TAKES_MEMORY, (iconv_t)-1, (const char *to, const char *from), (to, from))

/* Threads */

WRAPPED(pthread_create);
WRAPPED(pthread_join);

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument) {
    int error = fuse_blows(STARTS_THREAD);
    if (!error)
        error = __real_pthread_create(thread, attributes, run, argument);
    threads += !error;
    return error;
}

int __wrap_pthread_join(pthread_t thread, void **result) {
    threads--;
    return __real_pthread_join(thread, result);
}

/* Descriptors */

WRAPPED(io_uring_queue_init_params);
WRAPPED(io_setup);
WRAPPED(io_destroy);
WRAPPED(fcntl);

int __wrap_io_uring_queue_init_params(unsigned entries, struct io_uring *ring,
                                      struct io_uring_params *parameters) {
    int error = fuse_blows(OPENS | TAKES_MEMORY);
    return error ? -error : __real_io_uring_queue_init_params(entries, ring, parameters);
}

int __wrap_io_setup(int depth, io_context_t *context) {
    int error = fuse_blows(TAKES_MEMORY);
    int result = error ? -error : __real_io_setup(depth, context);
    aio_contexts += result == 0;
    return result;
}

int __wrap_io_destroy(io_context_t context) {
    aio_contexts--;
    return __real_io_destroy(context);
}

int __wrap_fcntl(int descriptor, int command, ...) {
    va_list arguments;
    va_start(arguments, command);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    return command != F_GETFD && sets_errno(LOOKS) ? -1
                                                   : __real_fcntl(descriptor, command, argument);
}

FAILING(eventfd, OPENS, -1, (unsigned count, int flags), (count, flags))
FAILING(fopen, OPENS, (FILE *)NULL, (const char *path, const char *mode), (path, mode))
FAILING(opendir, OPENS, (DIR *)NULL, (const char *path), (path))

static int open_fault(int flags) {
    return fuse_blows(OPENS | IS_INTERRUPTIBLE | (flags & O_CREAT ? TAKES_SPACE : 0));
}

/* Files and folders */

FAILING(stat, LOOKS, -1, (const char *path, struct stat *facts), (path, facts))
FAILING(fstat, LOOKS, -1, (int descriptor, struct stat *facts), (descriptor, facts))
FAILING(readdir, LOOKS, (struct dirent *)NULL, (DIR * opened), (opened))
FAILING(flock, LOOKS, -1, (int descriptor, int operation), (descriptor, operation))
FAILING(ftruncate, RESIZES | IS_INTERRUPTIBLE, -1, (int descriptor, off_t size), (descriptor, size))
FAILING(mkdir, CHANGES_NAMES | TAKES_SPACE, -1, (const char *path, mode_t mode), (path, mode))
FAILING(rename, CHANGES_NAMES | TAKES_SPACE, -1, (const char *from, const char *to), (from, to))
FAILING(fchmod, LOOKS, -1, (int descriptor, mode_t mode), (descriptor, mode))
FAILING(unlink, CHANGES_NAMES, -1, (const char *path), (path))

WRAPPED(fsync);

/* No test here loses power, so a sync would only take time. */
int __wrap_fsync(int descriptor) {
    (void)descriptor;
    return sets_errno(SYNCS | TAKES_SPACE | IS_INTERRUPTIBLE) ? -1 : 0;
}

static int allocate_fault(int mode) {
    return fuse_blows(RESIZES | IS_INTERRUPTIBLE | (mode == 0 ? TAKES_SPACE : 0));
}

/* Direct I/O moves whole sectors, so what may be direct stays a multiple of them. */
static size_t shortened(size_t size) {
    return size % PAGE == 0 ? (size / PAGE + 1) / 2 * PAGE : size % 512 == 0 ? size : size / 2 + 1;
}

static int transfer_fault(sw_file_direction direction, sw_file_span *request) {
    bool reading = direction == SW_FILE_READ;
    int error = fuse_blows(IS_INTERRUPTIBLE | (reading ? READS : WRITES | TAKES_SPACE));
    if (error && reading)
        memset(request->buffer, 0xee, request->size);
    if (error != SHORT_TRANSFER)
        return error;
    request->size = shortened(request->size);
    return 0;
}

void intercept_system(void) {
    json_set_alloc_funcs(allocate_json, free_json);
    spy_on((spy_plan){
        .fault = transfer_fault, .open_fault = open_fault, .allocate_fault = allocate_fault});
}
