/* io_uring: one system call submits a batch and waits for completions. A poll on an event stays in
 * the ring, so that a wake-up arrives as one more completion. */
#include <errno.h>
#include <liburing.h>
#include <poll.h>

#include "base/numbers.h"
#include "base/os_file.h"
#include "base/os_memory.h"
#include "base/os_thread.h"
#include "queue/engine.h"

/* Linux 5.19 to 6.1; older headers lack the names and older kernels refuse the flags. */
#ifndef IORING_SETUP_COOP_TASKRUN
#define IORING_SETUP_COOP_TASKRUN (1U << 8)
#endif
#ifndef IORING_SETUP_SINGLE_ISSUER
#define IORING_SETUP_SINGLE_ISSUER (1U << 12)
#endif
#ifndef IORING_SETUP_DEFER_TASKRUN
#define IORING_SETUP_DEFER_TASKRUN (1U << 13)
#endif

enum {
    /* The submission ring holds only one system call's worth, however deep the queue is. */
    BATCH = 64,
    /* The kernel holds a call's requests back until it has prepared them all. So a disk with little
     * to do gets short calls, and works while the next is prepared. */
    SHORTEST_BATCH = 4,
    RING_HEADER_BYTES = 1024,
};

typedef struct uring {
    struct io_uring ring;
    int event;
    bool polling;       /* Whether the poll on `event` is in the ring. */
    unsigned in_flight; /* With those that are staged. */
    unsigned staged_count;
    sw_request *staged[BATCH]; /* The submission ring's entries. NULL is the poll. */
} uring;

static unsigned completion_entries(uint32_t depth) {
    return 1U << sw_ceil_log2(sw_max(depth + 1, BATCH));
}

static size_t uring_mapped_bytes(uint32_t depth) {
    size_t page = sw_os_page_bytes();
    size_t rings = RING_HEADER_BYTES + BATCH * sizeof(unsigned) +
                   completion_entries(depth) * sizeof(struct io_uring_cqe);
    return sw_round_up(rings, page) + sw_round_up(BATCH * sizeof(struct io_uring_sqe), page);
}

/* The first mode has completions processed in batches, and only when the thread asks for them. The
 * second at least spares it an interrupt for each. */
static int create_ring(struct io_uring *ring, uint32_t depth) {
    static const unsigned modes[] = {
        IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN,
        IORING_SETUP_COOP_TASKRUN,
        0,
    };
    int error = EINVAL;
    for (size_t i = 0; i < SW_COUNT_OF(modes) && error == EINVAL; i++) {
        /* Plain reads and writes came with CLAMP in Linux 5.6, so an older kernel fails here. */
        struct io_uring_params parameters = {
            .flags = modes[i] | IORING_SETUP_CQSIZE | IORING_SETUP_CLAMP,
            .cq_entries = completion_entries(depth),
        };
        error = -io_uring_queue_init_params(BATCH, ring, &parameters);
    }
    return error;
}

static struct io_uring_sqe *stage(uring *self, sw_request *request) {
    self->staged[self->staged_count++] = request;
    return io_uring_get_sqe(&self->ring);
}

static void stage_poll(uring *self) {
    struct io_uring_sqe *entry = stage(self, NULL);
    io_uring_prep_poll_add(entry, self->event, POLLIN);
    io_uring_sqe_set_data(entry, NULL);
    self->polling = true;
}

static void stage_request(uring *self, sw_request *request) {
    struct io_uring_sqe *entry = stage(self, request);
    self->in_flight++;
    int operation = request->direction == SW_FILE_READ ? IORING_OP_READ : IORING_OP_WRITE;
    io_uring_prep_rw(operation, entry, request->descriptor, request->buffer, request->size,
                     request->offset);
    io_uring_sqe_set_data(entry, request);
}

static void finish(uring *self, sw_request *request, int result, sw_requests *finished) {
    sw_requests_finish(finished, request, result);
    self->in_flight--;
}

/* Takes back the entries that the kernel left in the ring, and finishes them with `result`. Left
 * there, they would run at the next call, after their buffers have been given up. The kernel reads
 * the tail only within a call, so moving it back is safe. */
static void withdraw(uring *self, int result, sw_requests *finished) {
    unsigned left = io_uring_sq_ready(&self->ring);
    struct io_uring_sq *submissions = &self->ring.sq;
    submissions->sqe_tail -= left;
    submissions->sqe_head = submissions->sqe_tail;
    *submissions->ktail = submissions->sqe_tail;
    for (unsigned i = self->staged_count - left; i < self->staged_count; i++) {
        if (self->staged[i])
            finish(self, self->staged[i], result, finished);
        else
            self->polling = false;
    }
}

/* Hands over what is staged, and waits for `completions`. Returns 0 or an errno. */
static int enter(uring *self, unsigned completions, sw_requests *finished) {
    int result = io_uring_submit_and_wait(&self->ring, completions);
    if (io_uring_sq_ready(&self->ring) > 0)
        withdraw(self, result >= 0 || result == -EBUSY ? -EAGAIN : result, finished);
    self->staged_count = 0;
    return result < 0 ? -result : 0;
}

/* The kernel cancels a request that needs one of its worker threads, if it may start none. */
static int outcome_of(sw_request *request, int result) {
    if (result != -ECANCELED)
        return result;
    sw_request_perform(request);
    return request->result;
}

static void reap(uring *self, sw_requests *finished) {
    unsigned head;
    unsigned count = 0;
    struct io_uring_cqe *completion;
    io_uring_for_each_cqe(&self->ring, head, completion) {
        sw_request *request = io_uring_cqe_get_data(completion);
        if (request) {
            finish(self, request, outcome_of(request, completion->res), finished);
        } else {
            self->polling = false;
            if (completion->res > 0)
                sw_os_event_wait(self->event);
        }
        count++;
    }
    io_uring_cq_advance(&self->ring, count);
}

static sw_requests uring_exchange(void *state, sw_requests fresh) {
    uring *self = state;
    sw_requests finished = {0};
    while (fresh.first) {
        stage_request(self, sw_requests_pop(&fresh));
        unsigned batch = sw_clamp(self->in_flight / 3, SHORTEST_BATCH, BATCH);
        if (self->staged_count == BATCH || (self->staged_count >= batch && fresh.first))
            enter(self, 0, &finished);
    }
    if (!self->polling)
        stage_poll(self);
    int error = enter(self, finished.first ? 0 : 1, &finished);
    reap(self, &finished);
    if (error && error != EINTR && !finished.first)
        sw_os_back_off();
    return finished;
}

static void uring_wake(void *state) {
    uring *self = state;
    sw_os_event_signal(self->event);
}

static void uring_close(void *state) {
    uring *self = state;
    io_uring_queue_exit(&self->ring);
    sw_os_file_close(self->event);
}

static int uring_open(void *state, const sw_engine_setup *setup) {
    uring *self = state;
    int error = sw_os_event_create(&self->event);
    if (error)
        return error;
    error = create_ring(&self->ring, setup->depth);
    if (error) {
        sw_os_file_close(self->event);
        return error;
    }
    error = -io_uring_ring_dontfork(&self->ring);
    if (!error) {
        /* A sandbox may allow a ring and yet refuse to run it. */
        stage_poll(self);
        error = enter(self, 0, &(sw_requests){0});
    }
    if (error)
        uring_close(self);
    return error;
}

const sw_engine sw_engine_io_uring = {
    .name = "io_uring",
    .advice = "it needs Linux 5.6, and neither kernel.io_uring_disabled nor a container's seccomp "
              "profile may forbid it",
    .state_bytes = sizeof(uring),
    .mapped_bytes = uring_mapped_bytes,
    .open = uring_open,
    .close = uring_close,
    .exchange = uring_exchange,
    .wake = uring_wake,
};
