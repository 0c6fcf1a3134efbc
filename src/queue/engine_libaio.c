/* Linux native AIO. Every completion signals an event, and so does a wake-up, so the thread sleeps
 * on that one descriptor. Without direct I/O the kernel does the work while it is submitted. */
#include <errno.h>
#include <libaio.h>

#include "base/numbers.h"
#include "base/os_file.h"
#include "base/os_memory.h"
#include "base/os_thread.h"
#include "queue/engine.h"

enum {
    BATCH = 64
};

typedef struct native_aio {
    io_context_t context;
    int event;
} native_aio;

/* The kernel doubles the depth, and adds a header and a spare entry. With many CPUs it maps more,
 * which the process never touches. */
static size_t aio_mapped_bytes(uint32_t depth) {
    return sw_round_up((2 * (size_t)depth + 3) * sizeof(struct io_event), sw_os_page_bytes());
}

static void describe(const native_aio *self, sw_request *request, struct iocb *block) {
    long long offset = (long long)request->offset;
    if (request->direction == SW_FILE_READ)
        io_prep_pread(block, request->descriptor, request->buffer, request->size, offset);
    else
        io_prep_pwrite(block, request->descriptor, request->buffer, request->size, offset);
    io_set_eventfd(block, self->event);
    block->data = request;
}

/* The kernel copies the control blocks, so they need not outlive the call. It stops at the first
 * that it refuses, and says why only when that one comes first. */
static void submit_batch(native_aio *self, sw_requests *fresh, sw_requests *finished) {
    struct iocb blocks[BATCH];
    struct iocb *batch[BATCH];
    int count = 0;
    for (; count < BATCH && fresh->first; count++) {
        batch[count] = &blocks[count];
        describe(self, sw_requests_pop(fresh), batch[count]);
    }
    for (int next = 0; next < count;) {
        int taken = io_submit(self->context, count - next, batch + next);
        if (taken > 0)
            next += taken;
        else
            sw_requests_finish(finished, blocks[next++].data, taken < 0 ? taken : -EAGAIN);
    }
}

static void reap(native_aio *self, sw_requests *finished) {
    struct io_event events[BATCH];
    int count;
    do {
        count = io_getevents(self->context, 0, BATCH, events, &(struct timespec){0});
        for (int i = 0; i < count; i++)
            sw_requests_finish(finished, events[i].data, (int32_t)events[i].res);
    } while (count == BATCH);
    if (count < 0) {
        /* What could not be reaped has spent its signal. */
        sw_os_back_off();
        sw_os_event_signal(self->event);
    }
}

static sw_requests aio_exchange(void *state, sw_requests fresh) {
    native_aio *self = state;
    sw_requests finished = {0};
    while (fresh.first)
        submit_batch(self, &fresh, &finished);
    if (!finished.first)
        sw_os_event_wait(self->event);
    reap(self, &finished);
    return finished;
}

static void aio_wake(void *state) {
    native_aio *self = state;
    sw_os_event_signal(self->event);
}

static void aio_close(void *state) {
    native_aio *self = state;
    io_destroy(self->context);
    sw_os_file_close(self->event);
}

static int aio_open(void *state, const sw_engine_setup *setup) {
    native_aio *self = state;
    int error = sw_os_event_create(&self->event);
    if (error)
        return error;
    error = -io_setup((int)setup->depth, &self->context);
    if (error) {
        sw_os_file_close(self->event);
        return error;
    }
    /* A sandbox may allow a context and yet refuse to run it. */
    error = -io_submit(self->context, 0, NULL);
    if (error)
        aio_close(self);
    return error;
}

const sw_engine sw_engine_libaio = {
    .name = "libaio",
    .advice = "the kernel must allow native AIO, with room for aio_queue_depth under fs.aio-max-nr",
    .state_bytes = sizeof(native_aio),
    .mapped_bytes = aio_mapped_bytes,
    .open = aio_open,
    .close = aio_close,
    .exchange = aio_exchange,
    .wake = aio_wake,
};
