#include "spy.h"

#include <errno.h>
#include <fcntl.h>
#include <libaio.h>
#include <liburing.h>
#include <pthread.h>
#include <stdarg.h>
#include <unistd.h>

#include "base/numbers.h"

WRAPPED(open);
WRAPPED(pread);
WRAPPED(pwrite);
WRAPPED(fallocate);
WRAPPED(io_submit);
WRAPPED(io_getevents);
WRAPPED(io_uring_submit_and_wait);

static atomic_bool watching;
static atomic_int last_descriptor;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static spy_plan plan;
static spy_report seen;
static size_t in_flight;

void spy_on(spy_plan next) {
    pthread_mutex_lock(&lock);
    plan = next;
    seen = (spy_report){0};
    in_flight = 0;
    watching = true;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

void spy_off(void) {
    spy_on((spy_plan){0});
    watching = false;
}

void spy_await_in_flight(size_t count) {
    pthread_mutex_lock(&lock);
    while (seen.most_in_flight < count)
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

void spy_release(void) {
    pthread_mutex_lock(&lock);
    plan.hold = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

spy_report spy_seen(void) {
    pthread_mutex_lock(&lock);
    spy_report report = seen;
    pthread_mutex_unlock(&lock);
    return report;
}

int spy_last_descriptor(void) {
    return last_descriptor;
}

static bool is_watching(void) {
    return atomic_load_explicit(&watching, memory_order_relaxed);
}

static spy_plan current_plan(void) {
    pthread_mutex_lock(&lock);
    spy_plan copy = plan;
    pthread_mutex_unlock(&lock);
    return copy;
}

static int inspect(sw_file_direction direction, sw_file_span *request) {
    pthread_mutex_lock(&lock);
    seen.requests++;
    seen.largest = sw_max(seen.largest, request->size);
    int error = plan.fault ? plan.fault(direction, request) : 0;
    pthread_mutex_unlock(&lock);
    return error;
}

static void depart(size_t count, bool may_hold) {
    pthread_mutex_lock(&lock);
    in_flight += count;
    seen.most_in_flight = sw_max(seen.most_in_flight, in_flight);
    pthread_cond_broadcast(&changed);
    while (plan.hold && may_hold && count > 0) /* An idle ring enters the kernel too. */
        pthread_cond_wait(&changed, &lock);
    pthread_mutex_unlock(&lock);
}

static void arrive(size_t count) {
    pthread_mutex_lock(&lock);
    in_flight -= count;
    pthread_mutex_unlock(&lock);
}

static int fail_with(int error) {
    errno = error;
    return -1;
}

/* Like the kernel, it refuses O_DIRECT only after it has made the file. */
int __wrap_open(const char *path, int flags, ...) {
    bool nameless = (flags & O_TMPFILE) == O_TMPFILE;
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = nameless || (flags & O_CREAT) ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);

    spy_plan now = current_plan();
    int error = now.open_fault ? now.open_fault(flags) : 0;
    if (error)
        return fail_with(error);
    int refused = flags & now.refused_flags;
    if ((refused & O_TMPFILE) == O_TMPFILE)
        return fail_with(EOPNOTSUPP);
    int descriptor = __real_open(path, flags, mode);
    if (descriptor < 0)
        return descriptor;
    if (refused & O_DIRECT) {
        close(descriptor);
        return fail_with(EINVAL);
    }
    atomic_store_explicit(&last_descriptor, descriptor, memory_order_relaxed);
    return descriptor;
}

int __wrap_fallocate(int descriptor, int mode, off_t offset, off_t size) {
    spy_plan now = is_watching() ? current_plan() : (spy_plan){0};
    int error = now.allocate_fault ? now.allocate_fault(mode) : now.allocate_error;
    return error ? fail_with(error) : __real_fallocate(descriptor, mode, offset, size);
}

static ssize_t transfer_blocking(int descriptor, sw_file_direction direction,
                                 sw_file_span request) {
    bool watched = is_watching();
    if (watched) {
        int error = inspect(direction, &request);
        if (error)
            return fail_with(error);
        depart(1, true);
    }
    ssize_t moved = direction == SW_FILE_READ
                        ? __real_pread(descriptor, request.buffer, request.size, request.offset)
                        : __real_pwrite(descriptor, request.buffer, request.size, request.offset);
    if (watched)
        arrive(1);
    return moved;
}

ssize_t __wrap_pread(int descriptor, void *buffer, size_t size, off_t offset) {
    return transfer_blocking(descriptor, SW_FILE_READ, (sw_file_span){buffer, offset, size});
}

ssize_t __wrap_pwrite(int descriptor, const void *buffer, size_t size, off_t offset) {
    return transfer_blocking(descriptor, SW_FILE_WRITE,
                             (sw_file_span){(void *)buffer, offset, size});
}

/* The kernel can name an error only for the first of a batch, so faults come one at a time. */
int __wrap_io_submit(io_context_t context, long count, struct iocb *blocks[]) {
    if (!is_watching() || count == 0)
        return __real_io_submit(context, count, blocks);
    spy_plan now = current_plan();
    if (now.fault || now.one_at_a_time)
        count = 1;
    for (long i = 0; i < count; i++) {
        struct io_iocb_common *block = &blocks[i]->u.c;
        sw_file_span request = {block->buf, block->offset, block->nbytes};
        bool reading = blocks[i]->aio_lio_opcode == IO_CMD_PREAD;
        int error = inspect(reading ? SW_FILE_READ : SW_FILE_WRITE, &request);
        if (error)
            return -error;
        block->nbytes = request.size;
    }
    depart(count, true);
    int taken = __real_io_submit(context, count, blocks);
    arrive(taken < 0 ? count : count - taken);
    return taken;
}

int __wrap_io_getevents(io_context_t context, long least, long most, struct io_event *events,
                        struct timespec *timeout) {
    int count = __real_io_getevents(context, least, most, events, timeout);
    if (count > 0 && is_watching())
        arrive(count);
    return count;
}

/* A request that is to fail goes through the ring as a no-op, which completes within the call, and
 * then has its result replaced. */
typedef struct doomed {
    uint64_t user_data;
    int error;
} doomed;

static doomed inspect_entry(struct io_uring_sqe *entry) {
    if (entry->opcode != IORING_OP_READ && entry->opcode != IORING_OP_WRITE)
        return (doomed){0};
    sw_file_span request = {(void *)entry->addr, entry->off, entry->len};
    doomed fate = {
        .user_data = entry->user_data,
        .error = inspect(entry->opcode == IORING_OP_READ ? SW_FILE_READ : SW_FILE_WRITE, &request),
    };
    entry->len = request.size;
    if (fate.error)
        *entry = (struct io_uring_sqe){.opcode = IORING_OP_NOP, .user_data = fate.user_data};
    return fate;
}

static void replace_result(struct io_uring *ring, doomed fate) {
    unsigned head;
    struct io_uring_cqe *completion;
    io_uring_for_each_cqe(ring, head, completion) {
        if (completion->user_data == fate.user_data)
            completion->res = -fate.error;
    }
}

/* What is in flight follows from the ring's own counters. One entry is the engine's poll. Only a
 * call that waits is held, since the engine may hand its requests over in several. */
static void depart_by_ring(const struct io_uring *ring, bool waits) {
    size_t count = sw_excess(ring->sq.sqe_tail - *ring->cq.khead, 1);
    depart(count, waits);
    arrive(count);
}

int __wrap_io_uring_submit_and_wait(struct io_uring *ring, unsigned completions) {
    if (!is_watching())
        return __real_io_uring_submit_and_wait(ring, completions);
    struct io_uring_sq *submissions = &ring->sq;
    unsigned staged = submissions->sqe_tail - submissions->sqe_head;
    unsigned left = current_plan().one_at_a_time ? sw_excess(staged, 1) : 0;
    unsigned taken = staged - left;

    doomed fates[taken + 1];
    for (unsigned i = 0; i < taken; i++)
        fates[i] = inspect_entry(
            &submissions->sqes[(submissions->sqe_head + i) & *submissions->kring_mask]);
    depart_by_ring(ring, completions > 0);
    submissions->sqe_tail -= left;
    int result = __real_io_uring_submit_and_wait(ring, left ? 0 : completions);
    submissions->sqe_tail += left;
    for (unsigned i = 0; i < taken; i++)
        if (fates[i].error)
            replace_result(ring, fates[i]);
    return result;
}
