#include "spy.h"

#include <pthread.h>

#include "base/error.h"
#include "context/context.h"

device_spy spy;

static const sw_device_ops *real;
static sw_device_ops watched;
static pthread_t caller;
static sw_context *watched_context;

static sw_status strike(fault *cause) {
    return strikes(cause) ? sw_fail(SW_ERROR_DEVICE, "the device has a fault") : SW_OK;
}

/* The ledger has been charged for it already. */
static sw_status allocate_memory(sw_device *on, size_t bytes, void **memory) {
    SW_TRY(strike(&spy.anything));
    if (watched_context->device_memory.used > spy.free_bytes)
        return sw_fail(SW_ERROR_SYSTEM, "the device is full");
    spy.allocations++;
    SW_TRY(real->allocate(on, bytes + spy.misalignment, memory));
    *memory = (char *)*memory + spy.misalignment;
    return SW_OK;
}

static sw_status free_bytes(sw_device *on, uint64_t *bytes) {
    SW_TRY(real->free_bytes(on, bytes));
    *bytes = smaller(*bytes, spy.free_bytes - watched_context->device_memory.used);
    return SW_OK;
}

static sw_status free_memory(sw_device *on, void *memory) {
    spy.frees++;
    return real->free(on, (char *)memory - spy.misalignment);
}

static sw_status allocate_pinned(sw_device *on, size_t bytes, void **host) {
    SW_TRY(strike(&spy.anything));
    spy.pinnings++;
    SW_TRY(real->allocate_pinned(on, bytes, host));
    memset(*host, 0xff, bytes); /* NaN, in every floating type. */
    return SW_OK;
}

static sw_status copy(sw_device *on, sw_device_stream *stream, sw_device_direction direction,
                      void *to, const void *from, size_t bytes) {
    SW_TRY(strike(&spy.anything));
    SW_TRY(strike(&spy.copying));
    spy.held_up_copies += direction == SW_HOST_TO_DEVICE && spy.holds_copies_up;
    while (direction == SW_HOST_TO_DEVICE && spy.holds_copies_up)
        usleep(100);
    return real->copy(on, stream, direction, to, from, bytes);
}

/* As on a real device, a wait that fails has still seen the end of the work. */
static sw_status after_wait(sw_status status) {
    spy.callers_waits += pthread_equal(pthread_self(), caller) != 0;
    return status == SW_OK ? strike(&spy.anything) : status;
}

static sw_status stream_wait(sw_device *on, sw_device_stream *stream) {
    spy.spinning_waits++;
    return after_wait(real->stream_wait(on, stream));
}

static sw_status event_wait(sw_device *on, sw_device_event *event) {
    spy.held_waits += spy.holds_waits;
    while (spy.holds_waits)
        usleep(100);
    return after_wait(real->event_wait(on, event));
}

static sw_status stream_create(sw_device *on, sw_device_stream **stream) {
    SW_TRY(strike(&spy.anything));
    return real->stream_create(on, stream);
}

/* Likewise nothing runs out of order after a fault. */
static sw_status stream_follow(sw_device *on, sw_device_stream *stream, sw_device_event *event) {
    SW_TRY(real->stream_follow(on, stream, event));
    return strike(&spy.anything);
}

static sw_status event_record(sw_device *on, sw_device_stream *stream, sw_device_event *event) {
    SW_TRY(strike(&spy.anything));
    return real->event_record(on, stream, event);
}

sw_context *spy_on(sw_context *context) {
    spy = (device_spy){.free_bytes = UINT64_MAX};
    caller = pthread_self();
    watched_context = context;
    real = context->device->ops;
    watched = *real;
    watched.free_bytes = free_bytes;
    watched.allocate = allocate_memory;
    watched.free = free_memory;
    watched.allocate_pinned = allocate_pinned;
    watched.copy = copy;
    watched.stream_create = stream_create;
    watched.stream_wait = stream_wait;
    watched.stream_follow = stream_follow;
    watched.event_record = event_record;
    watched.event_wait = event_wait;
    context->device->ops = &watched;
    return context;
}
